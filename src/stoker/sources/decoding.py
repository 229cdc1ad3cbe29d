"""From the bytes of an image file, whatever its name says, to upright RGB."""

import io
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stoker.sources import conversion, jpeg, png
from stoker.sources.image_errors import BadImageError
from stoker.sources.rendering import Box, Piece

# Pillow knows more, some of which, such as EPS, it opens by running other programs.
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
ORIENTATION_TAG = 0x0112
DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error, Image.DecompressionBombError)


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How files become pixels.

    Attributes:
        exif_orientation: whether images are turned upright.
        max_pixels: the most that an image may have.
        bit_depth, alpha: the DataModule's options of these names.
        dataset_is_deep: whether any image of the dataset uses more than 12 bits. It is asked only in a doubt.
    """

    exif_orientation: bool
    max_pixels: int
    bit_depth: int | None = None
    alpha: str | None = None
    dataset_is_deep: Callable[[], bool] = bool

    def check_size(self, height: int, width: int) -> None:
        if height * width > self.max_pixels:
            raise BadImageError(f"it has {width:,} x {height:,} pixels, more than max_pixels={self.max_pixels:,}")


class OpenImage(ABC):
    """An image whose size is known, and whose pixels may not be decoded yet.

    Attributes:
        size, stored_size: the height and width as it is delivered, and before its EXIF `orientation` is applied.
        damage: once it is decoded, the decoder's complaint if it had to make up pixels.
    """

    bytes_held = 0
    damage: str | None = None

    def __init__(self, stored_size: tuple[int, int], orientation: int, decoding: Decoding) -> None:
        self.stored_size, self.orientation = stored_size, orientation if decoding.exif_orientation else 1
        self.size = stored_size[::-1] if self.orientation >= 5 else stored_size

    @abstractmethod
    def stored_piece(self, box: Box) -> Piece:
        """Only the pixels inside the box are sure to be right."""

    def piece(self, box: Box) -> Piece:
        """The same for the image as it is delivered."""
        if self.orientation == 1:
            return self.stored_piece(box)
        (top, left, bottom, right), (height, width) = box, self.size
        rows_reversed, columns_reversed = self.orientation in (3, 4, 7, 8), self.orientation in (2, 3, 6, 7)
        top, bottom = (height - bottom, height - top) if rows_reversed else (top, bottom)
        left, right = (width - right, width - left) if columns_reversed else (left, right)
        stored_box = (left, top, right, bottom) if self.orientation >= 5 else (top, left, bottom, right)
        view = self.stored_piece(stored_box).cut(stored_box)
        view = view.swapaxes(0, 1) if self.orientation >= 5 else view
        return Piece(view[:: -1 if rows_reversed else 1, :: -1 if columns_reversed else 1], box[0], box[1])

    def whole(self) -> NDArray[np.uint8]:
        """An H x W x 3 view."""
        return self.piece((0, 0, *self.size)).cut((0, 0, *self.size))


class ImageFile(OpenImage):
    """A plain JPEG stays encoded until its pixels are asked for; anything else is decoded at once."""

    def __init__(self, contents: bytearray, decoding: Decoding) -> None:
        self._contents, self._decoding = contents, decoding
        self._header = jpeg.read_header(contents)
        self.is_plain_jpeg = self._header is not None
        if self._header:
            height, width, exif = self._header.height, self._header.width, self._header.exif
            decoding.check_size(height, width)
            self.bytes_held = len(contents)
        else:
            self._pixels, exif = _decode_whole(contents, decoding)
            height, width, _ = self._pixels.shape
            self.bytes_held = self._pixels.size
            self.damage = jpeg.damage_in(contents) if contents.startswith(jpeg.START) else None
        super().__init__((height, width), orientation_in(exif), decoding)

    def stored_piece(self, box: Box) -> Piece:
        if self._header is None:
            return Piece(self._pixels)
        try:
            return Piece(jpeg.decode_top(self._contents, self._header, box[2]))
        except ValueError:  # Pillow decides: it gives the pixels or names the fault
            self.damage = jpeg.damage_in(self._contents)
            return Piece(_decode_with_pillow(self._contents, self._decoding)[0])


def _decode_whole(contents: bytearray, decoding: Decoding) -> tuple[NDArray[np.uint8], bytes]:
    """The stored pixels, and the EXIF block."""
    if size := png.plain_size(contents):
        decoding.check_size(*size)
        if (pixels := png.decode(contents)) is not None:
            if pixels.shape[2] == 4:
                pixels = conversion.without_alpha(pixels[:, :, :3], pixels[:, :, 3], decoding.alpha)
            return pixels, b""
    return _decode_with_pillow(contents, decoding)


def size_by_pillow(contents: bytearray) -> tuple[int, int, int]:
    """The height and width as `ImageFile` decodes them, and the EXIF orientation that it would then apply."""
    with _opened_by_pillow(contents) as image:
        if image.format == "TIFF" or (image.format == "PNG" and b"eXIf" in contents):
            image.load()  # which turns a TIFF upright, and finds EXIF behind a PNG's pixels
        return image.height, image.width, orientation_in(image.info.get("exif", b""))


def highest_deep_level(contents: bytearray, decoding: Decoding) -> int:
    """The highest value in an image of more than 8 bits, or 0 for any other."""
    with _opened_by_pillow(contents) as image:
        if not conversion.has_deep_samples(image, contents):
            return 0
        decoding.check_size(image.height, image.width)
        return int(conversion.deep_levels(image, contents).max())


def _decode_with_pillow(contents: bytearray, decoding: Decoding) -> tuple[NDArray[np.uint8], bytes]:
    with _opened_by_pillow(contents) as image:
        decoding.check_size(image.height, image.width)
        image.load()
        return _rgb(image, contents, decoding), image.info.get("exif", b"")


@contextmanager
def _opened_by_pillow(contents: bytearray) -> Iterator[Image.Image]:
    if not contents:
        raise BadImageError("the file is empty")
    try:
        with Image.open(io.BytesIO(contents), formats=_known_formats()) as image:
            yield image
    except Image.UnidentifiedImageError as error:
        raise BadImageError(f"it is damaged, or in none of the formats {', '.join(FORMATS)}") from error
    except DECODER_ERRORS as error:
        raise BadImageError(str(error)) from error


@cache
def _known_formats() -> list[str]:
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]  # a build may lack WebP or AVIF


def _rgb(image: Image.Image, contents: bytearray, decoding: Decoding) -> NDArray[np.uint8]:
    if image.mode == "F":
        raise BadImageError("its 32-bit values have no known range; save it with 8 or 16 bits")
    is_grey_and_deep = image.mode.startswith("I")  # which `convert` would clip to white
    alpha = None
    if is_grey_and_deep:
        colours = None
    elif image.has_transparency_data:
        both = np.asarray(image.convert("RGBA"))
        colours, alpha = both[:, :, :3], both[:, :, 3]
    else:
        colours = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    # Pillow's high bytes are right for deep colours, unless they show that few of the bits are in use.
    if colours is None or (conversion.has_deep_samples(image, contents) and (decoding.bit_depth or colours.max() < 16)):
        levels = conversion.deep_levels(image, contents)
        colours = conversion.to_eight_bits(levels, decoding.bit_depth, decoding.dataset_is_deep)
    return colours if alpha is None else conversion.without_alpha(colours, alpha, decoding.alpha)


def orientation_in(exif: bytes) -> int:
    """1 to 8; 1 if the tag is missing or damaged. Pillow's parser would warn about each damaged file."""
    if not exif:
        return 1
    tiff = exif.removeprefix(b"Exif\0\0")
    order = "<" if tiff[:2] == b"II" else ">"
    try:
        (first,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, first)
        for at in range(first + 2, first + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", tiff, at)
            if tag == ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + ("H" if kind == 3 else "I"), tiff, at + 8)
                return value if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1
