"""Whole JPEGs through libjpeg-turbo, for the tools and for the files that Stoker's own decoder refuses."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from stoker.kernels.jpeg.frames import BASELINE, EXIF, EXTENDED, START_OF_SCAN

PROGRESSIVE = 0xC2
START, END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"

Segment = tuple[int, int, int]  # a marker, and where its body starts and ends


class Header(NamedTuple):
    height: int
    width: int
    exif: bytes


def segments_of(contents: bytes | bytearray) -> Iterator[Segment]:
    """The header's segments, up to and with the first scan's. It raises ValueError if they are not valid."""
    at, marker = len(START), 0
    while marker != START_OF_SCAN:
        if len(contents) < at + 4 or contents[at] != 0xFF:
            raise ValueError("there is no marker")
        marker, length = struct.unpack_from(">BH", contents, at + 1)
        yield marker, at + 4, at + 2 + length
        at += 2 + length


def read_header(contents: bytes | bytearray, *, whole: bool = True) -> Header | None:
    """None unless it is an 8-bit JPEG in grey or in three colours, and, if `whole`, goes on to its end."""
    if contents[:2] != START:
        return None
    frame_at, exif = 0, b""
    try:
        for marker, start, end in segments_of(contents):
            if marker in (BASELINE, EXTENDED, PROGRESSIVE):
                frame_at = start
            elif marker == EXIF and not exif and contents[start : start + 6] == b"Exif\0\0":
                exif = bytes(contents[start:end])
        bits, height, width, components = struct.unpack_from(">BHHB", contents, frame_at)
    except (ValueError, struct.error, IndexError):
        return None
    plain = frame_at and bits == 8 and components in (1, 3) and height and width
    # The decoder would fill a cut-off file with grey.
    if not plain or (whole and contents.rfind(END_OF_IMAGE, start) < 0):
        return None
    return Header(height, width, exif)


def decode(contents: bytes | bytearray) -> NDArray[np.uint8]:
    """H x W x 3. It raises ValueError if the decoder has any complaint.

    Told to overlook complaints, it would also overlook a fatal error that follows one, and leave rows unwritten.
    """
    return simplejpeg.decode_jpeg(contents)


def damage_in(contents: bytes | bytearray) -> str | None:
    """The decoder's complaint about a JPEG's coded pixels, which it guesses its way past, or None."""
    try:
        simplejpeg.decode_jpeg(contents, "GRAY", min_height=1, min_width=1)  # all of the stream, at the least size
    except ValueError as error:
        if str(error).startswith(("Corrupt JPEG data", "Premature end")):
            return str(error)
    return None
