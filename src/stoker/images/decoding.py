"""From a stored image, in whichever form and whatever its name says, to upright RGB."""

import io
import os
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from stoker.errors import BadImageError, ConversionError
from stoker.images import conversion, jpeg, png
from stoker.images.indexed_jpeg import decode_record
from stoker.images.rendering import Piece
from stoker.kernels.turns import Box, stored_box, turn_of
from stoker.stores.base import Stored
from stoker.stores.disks import read_file
from stoker.stores.files import Files
from stoker.stores.packs.format import Encoding, PackedImage

# Pillow knows more, some of which, such as EPS, it opens by running other programs.
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
ORIENTATION_TAG = 0x0112
HEADER_BYTES = (4096, 2**17)  # most headers end within the first; a camera's has a thumbnail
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

    exif_orientation: bool = True
    max_pixels: int = 250_000_000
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
    jpeg_contents: bytearray | None = None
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
        stored, (is_swapped, row_step, column_step) = (
            stored_box(box, *self.stored_size, self.orientation),
            turn_of(self.orientation),
        )
        view = self.stored_piece(stored).cut(stored)
        view = view.swapaxes(0, 1) if is_swapped else view
        return Piece(view[::row_step, ::column_step], box[0], box[1])

    def whole(self) -> NDArray[np.uint8]:
        """An H x W x 3 view."""
        return self.piece((0, 0, *self.size)).cut((0, 0, *self.size))


class ImageFile(OpenImage):
    """A plain JPEG stays encoded until its pixels are asked for; anything else is decoded at once."""

    def __init__(self, contents: bytearray, decoding: Decoding) -> None:
        self._contents, self._decoding = contents, decoding
        self._header = jpeg.read_header(contents)
        if self._header:
            height, width, exif = self._header.height, self._header.width, self._header.exif
            decoding.check_size(height, width)
            self.bytes_held, self.jpeg_contents = len(contents), contents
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
            return Piece(jpeg.decode(self._contents))
        except ValueError:  # Pillow decides: it gives the pixels or names the fault
            self.damage = jpeg.damage_in(self._contents)
            return Piece(_decode_with_pillow(self._contents, self._decoding)[0])


class _Pixels(OpenImage):
    """An image that came decoded."""

    def __init__(self, pixels: NDArray[np.uint8], exif: bytes, decoding: Decoding) -> None:
        super().__init__((pixels.shape[0], pixels.shape[1]), orientation_in(exif), decoding)
        self._pixels, self.bytes_held = pixels, pixels.size

    def stored_piece(self, box: Box) -> Piece:
        return Piece(self._pixels)


class _Packed(OpenImage):
    """An image in a pack, which is read only when its pixels are asked for."""

    def __init__(self, packed: PackedImage, decoding: Decoding) -> None:
        decoding.check_size(packed.height, packed.width)
        super().__init__((packed.height, packed.width), packed.orientation, decoding)
        self._packed = packed

    def stored_piece(self, box: Box) -> Piece:
        packed, (top, _, bottom, _) = self._packed, box
        if packed.encoding == Encoding.RAW:
            rows = packed.read(3 * packed.width * top, 3 * packed.width * bottom)
            return Piece(rows.reshape(-1, packed.width, 3), top)
        try:
            return Piece(decode_record(packed.read(), packed.height, packed.width))
        except ValueError as error:
            raise packed.damaged(error) from error


def open_image(stored: Stored, decoding: Decoding) -> OpenImage:
    """Learn an image's size, and decode no more of it than that takes. It raises an `ImageError` if it cannot."""
    if isinstance(stored, PackedImage):
        return _Packed(stored, decoding)
    if (contents := file_contents(stored)) is not None:
        return ImageFile(contents, decoding)
    if isinstance(stored, Image.Image):
        decoding.check_size(stored.height, stored.width)
        with _decoder_errors():
            stored.load()
            return _Pixels(_rgb(stored, None, decoding), stored.info.get("exif", b""), decoding)
    pixels = _interleaved(stored)
    decoding.check_size(*pixels.shape[:2])
    return _Pixels(
        conversion.array_to_rgb(pixels, decoding.bit_depth, decoding.alpha, decoding.dataset_is_deep), b"", decoding
    )


def file_contents(stored: Stored) -> bytearray | None:
    """The encoded bytes of an image that is stored as a file's, which the caller may change; otherwise None."""
    if isinstance(stored, bytes | bytearray | memoryview):
        return bytearray(stored)
    if isinstance(stored, str | os.PathLike):
        try:
            return read_file(stored)
        except BadImageError as error:
            raise BadImageError(f"{stored}: {error}") from error
    if isinstance(stored, np.ndarray | Tensor) and stored.ndim == 1 and stored.itemsize == 1:  # as HDF5 keeps files
        return bytearray(np.asarray(stored).data)
    return None


def _interleaved(stored: object) -> np.ndarray:
    """An array or a tensor as H x W x 1, 3 or 4. A shape that reads both ways is torch's in a tensor, else NumPy's."""
    pixels = stored.numpy(force=True) if isinstance(stored, Tensor) else stored
    if not isinstance(pixels, np.ndarray) or pixels.dtype not in (np.uint8, np.uint16) or not pixels.size:
        found = f"{pixels.dtype} {pixels.shape}" if isinstance(pixels, np.ndarray) else f"a {type(stored).__name__}"
        raise ConversionError(
            f"it is {found}",
            "Give a path, encoded bytes, a Pillow image or a uint8 array. Leave ToTensor and Normalize to Stoker.",
        )
    if pixels.ndim == 2:
        return pixels[:, :, None]
    first, last = (pixels.ndim == 3 and pixels.shape[axis] in (1, 3, 4) for axis in (0, -1))
    if not (first or last):
        raise ConversionError(f"it has the shape {pixels.shape}", "Give H x W, H x W x 3 or 3 x H x W.")
    return pixels.transpose(1, 2, 0) if first and (not last or isinstance(stored, Tensor)) else pixels


def _decode_whole(contents: bytearray, decoding: Decoding) -> tuple[NDArray[np.uint8], bytes]:
    """The stored pixels, and the EXIF block."""
    if shape := png.plain_shape(contents):
        decoding.check_size(*shape[:2])
        if (pixels := png.decode(contents, shape)) is not None:
            return conversion.array_to_rgb(pixels, None, decoding.alpha, bool), b""
    return _decode_with_pillow(contents, decoding)


def measure(files: Files, sample: int) -> tuple[int, int, int]:
    """The stored height, width and EXIF orientation in a file's header. The size is 0 if it cannot be read."""
    try:
        for limit in HEADER_BYTES:
            if header := jpeg.read_header(files.read(sample, limit), whole=False):
                return header.height, header.width, orientation_in(header.exif)
        return _size_by_pillow(files.read(sample))
    except BadImageError:
        return 0, 0, 1


def _size_by_pillow(contents: bytearray) -> tuple[int, int, int]:
    """The height and width as `ImageFile` decodes them, and the EXIF orientation that it would then apply."""
    with _opened_by_pillow(contents) as image:
        if image.format == "TIFF" or (image.format == "PNG" and b"eXIf" in contents):
            image.load()  # which turns a TIFF upright, and finds EXIF behind a PNG's pixels
        return image.height, image.width, orientation_in(image.info.get("exif", b""))


def highest_deep_level(stored: Stored, decoding: Decoding) -> int:
    """The highest value in an image of more than 8 bits, or 0 for any other."""
    contents = file_contents(stored)
    if contents is None:
        levels = np.asarray(stored) if isinstance(stored, Image.Image | np.ndarray | Tensor) else np.zeros(1)
        return int(levels.max(initial=0)) if levels.dtype.kind in "iu" and levels.itemsize > 1 else 0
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
    with _decoder_errors(), Image.open(io.BytesIO(contents), formats=_known_formats()) as image:
        yield image


@contextmanager
def _decoder_errors() -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError as error:
        raise BadImageError(f"it is damaged, or in none of the formats {', '.join(FORMATS)}") from error
    except DECODER_ERRORS as error:
        raise BadImageError(str(error)) from error


@cache
def _known_formats() -> list[str]:
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]  # a build may lack WebP or AVIF


def _rgb(image: Image.Image, contents: bytearray | None, decoding: Decoding) -> NDArray[np.uint8]:
    """H x W x 3. `contents` is the image's file, if that is at hand."""
    if image.mode == "F":
        raise BadImageError("its 32-bit values have no known range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # which `convert` would clip to white
        pixels = conversion.deep_levels(image, b"")
    elif image.has_transparency_data:
        pixels = np.asarray(image.convert("RGBA"))
    else:
        pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    # Pillow's high bytes are right for deep colours, unless they show that few of the bits are in use.
    has_low_bytes = contents and pixels.itemsize == 1 and conversion.has_deep_samples(image, contents)
    if contents and has_low_bytes and (decoding.bit_depth or pixels[:, :, :3].max() < 16):
        levels = conversion.deep_levels(image, contents)
        colours = conversion.to_eight_bits(levels, decoding.bit_depth, decoding.dataset_is_deep)
        pixels = np.dstack([colours, pixels[:, :, 3:]])
    return conversion.array_to_rgb(pixels, decoding.bit_depth, decoding.alpha, decoding.dataset_is_deep)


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
