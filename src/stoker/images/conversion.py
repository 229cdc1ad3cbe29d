"""Bring deep and transparent images to 8-bit RGB, or refuse where that would leave nothing of the picture."""

from collections.abc import Callable

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stoker.errors import BadImageError, ConversionError

SHALLOW_BITS = 12  # scanners and microscopes write this many bits, or fewer, into 16-bit files
PNG_DEPTH_AT = 24
TIFF_BITS_PER_SAMPLE = 258
BACKGROUNDS = {"white": 255, "black": 0}
ALPHA_RULES = ("drop", *BACKGROUNDS)

Pixels = NDArray[np.uint8]


def has_deep_samples(image: Image.Image, contents: bytes | bytearray) -> bool:
    """Whether the file holds whole numbers of more than 8 bits. It decodes nothing."""
    if image.mode.startswith("I"):
        return True
    if image.format == "PNG":
        return contents[PNG_DEPTH_AT] == 16
    return image.format == "TIFF" and 16 in np.atleast_1d(image.tag_v2.get(TIFF_BITS_PER_SAMPLE, 8))  # type: ignore[attr-defined]


def deep_levels(image: Image.Image, contents: bytes | bytearray) -> np.ndarray:
    """A deep image's values, as H x W x 1 or H x W x 3 whole numbers from 0 to 65,535."""
    if image.mode.startswith("I"):
        levels = np.asarray(image)[:, :, None]
        if levels.min() < 0 or levels.max() > 0xFFFF:
            raise BadImageError("its 32-bit values have no known range; save it with 8 or 16 bits")
        return levels
    # Of deep colours, Pillow keeps the high byte alone.
    levels = np.atleast_3d((imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode)(contents))
    levels = levels[:, :, : 3 if levels.shape[2] >= 3 else 1]
    high_bytes = np.asarray(image.convert("RGB"))[:, :, : levels.shape[2]]
    if not np.array_equal(levels >> 8, high_bytes):
        raise BadImageError("its 16-bit colours are stored in an unusual way; save it as a PNG")
    return levels


def array_to_rgb(
    pixels: np.ndarray, bit_depth: int | None, alpha: str | None, dataset_is_deep: Callable[[], bool]
) -> Pixels:
    """H x W x 3 from H x W x 1, 3 or 4 of 8 bits or more. The arguments are those of `Decoding`."""
    colours, is_deep = pixels[:, :, :3], pixels.itemsize > 1
    if is_deep:
        colours = to_eight_bits(colours, bit_depth, dataset_is_deep)
    if pixels.shape[2] == 4:
        return _without_alpha(colours, (pixels[:, :, 3] >> 8).astype(np.uint8) if is_deep else pixels[:, :, 3], alpha)
    return colours if colours.shape[2] == 3 else np.dstack([colours] * 3)  # `repeat` is slower


def to_eight_bits(levels: np.ndarray, bit_depth: int | None, dataset_is_deep: Callable[[], bool]) -> Pixels:
    """H x W x 3 from `deep_levels`.

    Args:
        bit_depth: the bits in use. None stands for all 16.
        dataset_is_deep: tells a dark image among truly deep ones from a dataset that uses few of its bits.
    """
    highest = int(levels.max())
    needed = max(highest.bit_length(), 8)
    if bit_depth is None and 0 < highest < 2**SHALLOW_BITS and not dataset_is_deep():
        raise ConversionError(
            f"its values end at {highest:,}, and no image of the dataset uses more than {SHALLOW_BITS} of its 16 bits, "
            "so they would come out nearly black",
            f"Set bit_depth to the bits that the images use, such as bit_depth={needed}, or to 16 to keep them dark.",
        )
    if needed > (bit_depth or 16):
        raise ConversionError(
            f"it has the value {highest:,}, which bit_depth={bit_depth} cannot hold", f"Raise bit_depth to {needed}."
        )
    scaled = (levels >> ((bit_depth or 16) - 8)).astype(np.uint8)
    return scaled if scaled.shape[2] == 3 else scaled.repeat(3, 2)


def _without_alpha(colours: Pixels, alpha: Pixels, rule: str | None) -> Pixels:
    """H x W x 3 `colours` with their H x W `alpha` dropped, as by torchvision's loader, or laid on a background."""
    if rule in BACKGROUNDS:
        background = Image.new("RGB", alpha.shape[::-1], (BACKGROUNDS[rule],) * 3)
        return np.asarray(Image.composite(Image.fromarray(colours), background, Image.fromarray(alpha)))
    if rule is None and _is_flat(colours) and not _is_flat(alpha):
        raise ConversionError(
            "its picture is in its transparency alone, and dropping that would leave one flat colour",
            "Set alpha=white or alpha=black to put such images on a background, or alpha=drop to accept it.",
        )
    return colours


def _is_flat(pixels: Pixels) -> bool:
    middle_row = pixels[len(pixels) // 2]  # which settles it at once for nearly all images
    return middle_row.tobytes() == middle_row[0].tobytes() * len(middle_row) and bool((pixels == middle_row).all())
