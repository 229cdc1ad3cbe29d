"""The fast path for plain JPEGs: read the header, then decode no further down than a window needs."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray

BASELINE, EXTENDED, PROGRESSIVE, APP1, RESTART_INTERVAL, START_OF_SCAN = 0xC0, 0xC1, 0xC2, 0xE1, 0xDD, 0xDA
START, END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
# What the decoder says when it has finished all the rows that it was told of, and finds that the stream goes on.
ROWS_LEFT = re.compile(r"Corrupt JPEG data: \d+ extraneous bytes before marker 0xd9")
CHROMA_REACH = 4  # rows; colour is interpolated from the row below, at up to a quarter of the resolution


Segment = tuple[int, int, int]  # a marker, and where its body starts and ends


class Header(NamedTuple):
    height: int
    width: int
    height_at: int | None  # its offset in the file, if one unbroken stream holds the image from top to bottom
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
    frame_at, frame_kind, exif, restarts = 0, 0, b"", False
    try:
        for marker, start, end in segments_of(contents):
            if marker in (BASELINE, EXTENDED, PROGRESSIVE):
                frame_at, frame_kind = start, marker
            elif marker == APP1 and not exif and contents[start : start + 6] == b"Exif\0\0":
                exif = bytes(contents[start:end])
            elif marker == RESTART_INTERVAL:
                restarts = any(contents[start:end])
        bits, height, width, components = struct.unpack_from(">BHHB", contents, frame_at)
        one_scan = frame_kind != PROGRESSIVE and contents[start] == components
    except (ValueError, struct.error, IndexError):
        return None
    plain = frame_at and bits == 8 and components in (1, 3) and height and width
    # The decoder would fill a cut-off file with grey.
    if not plain or (whole and contents.rfind(END_OF_IMAGE, start) < 0):
        return None
    return Header(height, width, frame_at + 1 if one_scan and not restarts else None, exif)


def decode_top(contents: bytearray, header: Header, rows: int) -> NDArray[np.uint8]:
    """H x W x 3, of which only the first `rows` rows are sure to be set.

    It raises ValueError if the decoder has any complaint. Told to overlook complaints, the decoder would also overlook
    a fatal error that follows one, and leave rows unwritten.
    """
    pixels = np.empty((header.height, header.width, 3), np.uint8)
    try:
        # Told that the image ends sooner, the decoder skips the rest, which spares a sixth of its work on random crops.
        _set_height(contents, header, min(max(rows, 1) + CHROMA_REACH, header.height))
        simplejpeg.decode_jpeg(contents, buffer=pixels.reshape(-1))
    except ValueError as error:
        if header.height_at is None or not ROWS_LEFT.fullmatch(str(error)):
            raise
    finally:
        _set_height(contents, header, header.height)
    return pixels


def damage_in(contents: bytes | bytearray) -> str | None:
    """The decoder's complaint about a JPEG's coded pixels, which it guesses its way past, or None."""
    try:
        simplejpeg.decode_jpeg(contents, "GRAY", min_height=1, min_width=1)  # all of the stream, at the least size
    except ValueError as error:
        if str(error).startswith(("Corrupt JPEG data", "Premature end")):
            return str(error)
    return None


def _set_height(contents: bytearray, header: Header, height: int) -> None:
    if header.height_at is not None:
        struct.pack_into(">H", contents, header.height_at, height)
