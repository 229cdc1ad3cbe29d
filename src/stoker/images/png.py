"""The fast path for plain PNGs, which inflates with libdeflate. Pillow gets all others, and any that look wrong."""

import struct
import zlib

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from stoker.kernels.png import unfilter

SIGNATURE = b"\x89PNG\r\n\x1a\n"
START = SIGNATURE + b"\0\0\0\rIHDR"
HEADER, CHUNK = struct.Struct(">IIBBBBB"), struct.Struct(">I4s")
CHECKSUM_BYTES = 4
CHANNELS = {0: 1, 2: 3, 6: 4}  # by colour type
LEFT_TO_PILLOW = (b"eXIf", b"tRNS", b"acTL")  # a turn, a colour key, an animation
MOST_SHRINKAGE = 1032  # of deflate


def plain_shape(contents: bytearray) -> tuple[int, int, int] | None:
    """The height, width and channels of an 8-bit PNG that has no palette and is not interlaced; otherwise None."""
    if not contents.startswith(START) or len(contents) < len(START) + HEADER.size:
        return None
    width, height, bits, colours, *methods = HEADER.unpack_from(contents, len(START))
    is_plain = width and height and bits == 8 and colours in CHANNELS and not any(methods)
    return (height, width, CHANNELS[colours]) if is_plain else None


def decode(contents: bytearray, shape: tuple[int, int, int]) -> NDArray[np.uint8] | None:
    """The pixels, in the file's `plain_shape`, or None if Pillow should decide."""
    (height, width, channels), deflated = shape, _deflated(contents)
    size = height * (1 + width * channels)
    if size > MOST_SHRINKAGE * len(deflated):
        return None
    filtered, rows = np.empty(size, np.uint8), np.empty((1 + height, width * channels), np.uint8)
    try:
        is_whole = len(imagecodecs.deflate_decode(deflated, out=filtered.data)) == size
    except imagecodecs.DeflateError:
        return None
    return rows[1:].reshape(shape) if is_whole and unfilter(filtered.reshape(height, -1), channels, rows) else None


def _deflated(contents: bytearray) -> bytes:
    """The pixel chunks' bytes, which have a checksum of their own, or none if any other chunk stands in the way."""
    at, view, previous = len(SIGNATURE), memoryview(contents), b""
    parts: list[memoryview] = []
    while at + CHUNK.size <= len(contents):
        length, kind = CHUNK.unpack_from(contents, at)
        end = at + CHUNK.size + length
        if kind == b"IEND":
            return b"".join(parts)
        if kind == b"IDAT" and (not parts or previous == kind):
            parts.append(view[at + CHUNK.size : end])
        elif kind in (b"IDAT", *LEFT_TO_PILLOW) or zlib.crc32(view[at + 4 : end]) != int.from_bytes(view[end:][:4]):
            break
        at, previous = end + CHECKSUM_BYTES, kind
    return b""
