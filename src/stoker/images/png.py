"""The fast path for plain PNGs. Pillow walks a PNG's chunks in Python, which on small images keeps threads waiting."""

import struct

import imagecodecs
import numpy as np
from numpy.typing import NDArray

START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
RGB, RGBA = 2, 6


def plain_size(contents: bytearray) -> tuple[int, int] | None:
    """The height and width of an 8-bit PNG in full colour with no EXIF or colour key; None for any other file."""
    if not contents.startswith(START) or len(contents) < 33 or b"eXIf" in contents or b"tRNS" in contents:
        return None
    width, height, bits, colours = struct.unpack_from(">IIBB", contents, len(START))
    return (height, width) if bits == 8 and colours in (RGB, RGBA) else None


def decode(contents: bytearray) -> NDArray[np.uint8] | None:
    """H x W x 3, or x 4 with alpha; None if the file is damaged."""
    try:
        return imagecodecs.spng_decode(contents)
    except imagecodecs.SpngError:
        return None
