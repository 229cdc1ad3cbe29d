"""Read JPEG headers. Every read is checked against the end of its segment, and that against the end of the file."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.bits import Bytes, U, word_at
from stoker.kernels.compiler import kernel, routine, subroutine

BASELINE, EXTENDED, HUFFMAN, START_OF_SCAN, QUANTIZATION, RESTART_INTERVAL = 0xC0, 0xC1, 0xC4, 0xDA, 0xDB, 0xDD
JFIF, EXIF, ADOBE, LAST_APPLICATION, COMMENT = 0xE0, 0xE1, 0xEE, 0xEF, 0xFE
GREY, FULL_COLOUR, HALF_WIDTH, HALF_SIZE = range(4)  # the layouts: grey, 4:4:4, 4:2:2 and 4:2:0
EXIF_NAME = int.from_bytes(b"Exif\0\0")
MAX_SIDE = 65500  # libjpeg's
MARGIN = 2**15  # bytes after the last file, which is more than the codes of one run can take
RECORD_FIELDS, RECORD_CODES = 12, 39  # bytes before an indexed JPEG's header, the second for each component

FRAME = np.dtype(
    [
        # The caller sets these. Places are offsets in the data.
        *((name, np.int64) for name in ("start", "end", "is_indexed")),
        *((name, np.int64) for name in ("is_covered", "height", "width", "layout", "exif_start", "exif_end")),
        *((name, np.int64) for name in ("across", "down", "rows", "columns")),  # an MCU's luma blocks, and the MCUs
        *((name, np.int64) for name in ("scan", "interval", "checkpoints", "spacing")),
        ("quantization", np.int64, 3),  # the places of each component's table
        ("huffman", np.int64, 4),  # and those of luma's DC and AC tables, and of chroma's
        ("defined", np.int64, 12),  # and those of the header's 4 quantization, 4 DC and 4 AC tables, or 0
    ]
)
Frames = NDArray[np.void]
Frame = np.record


@kernel
def read_frames(data: Bytes, frames: Frames) -> None:
    """Fill in each of the zeroed `frames`, and set `is_covered` if the decoder can take it."""
    for frame in frames:
        if 0 <= frame.start < frame.end <= len(data) - MARGIN:
            frame.is_covered = _read_record(data, frame) if frame.is_indexed else _read_header(data, frame.start, frame)


@subroutine
def _short(data: Bytes, at: int) -> Any:
    return np.int64(data[at]) * 256 + np.int64(data[at + 1])


@subroutine
def _read_record(data: Bytes, frame: Frame) -> bool:
    """An indexed JPEG, as docs/packs.md describes it."""
    if frame.start + RECORD_FIELDS > frame.end:
        return False
    components, frame.spacing = _short(data, frame.start), _short(data, frame.start + 6)
    if not (frame.spacing and _read_header(data, frame.start + RECORD_FIELDS + RECORD_CODES * components, frame)):
        return False
    frame.checkpoints = frame.scan
    frame.scan += 8 * (frame.rows * -(-frame.columns // frame.spacing) + 1)
    return frame.scan < frame.end and not frame.interval


@routine
def _read_header(data: Bytes, at: int, frame: Frame) -> bool:
    if at + 2 > frame.end or _short(data, at) != 0xFFD8:
        return False
    at, components_at, is_ycbcr = at + 2, 0, True
    while at + 4 <= frame.end and data[at] == 0xFF:
        marker, start, end = data[at + 1], at + 4, at + 2 + _short(data, at + 2)
        if not start <= end <= frame.end:
            return False
        is_valid = JFIF <= marker <= LAST_APPLICATION or marker == COMMENT
        if marker == START_OF_SCAN:
            is_valid = components_at > 0 and (is_ycbcr or frame.layout == GREY)
            return is_valid and _read_scan(data, start, end, components_at, frame)
        if marker in (BASELINE, EXTENDED):
            is_valid, components_at = components_at == 0 and _read_size(data, start, end, frame), start + 6
        elif marker in (QUANTIZATION, HUFFMAN):
            is_valid = _note_tables(data, start, end, marker == HUFFMAN, frame)
        elif marker == RESTART_INTERVAL and end - start == 2:
            is_valid, frame.interval = True, _short(data, start)
        elif marker == ADOBE and end - start >= 12:
            is_ycbcr = is_ycbcr and data[start + 11] == 1
        elif marker == EXIF and not frame.exif_end and _starts_as_exif(data, start, end):
            frame.exif_start, frame.exif_end = start, end
        if not is_valid:
            return False
        at = end
    return False


@subroutine
def _starts_as_exif(data: Bytes, start: int, end: int) -> bool:
    return end - start >= 6 and word_at(data, start) >> U(16) == U(EXIF_NAME)


@subroutine
def _read_size(data: Bytes, start: int, end: int, frame: Frame) -> bool:
    if end - start not in (9, 15) or data[start] != 8 or end - start != 6 + 3 * data[start + 5]:
        return False
    frame.height, frame.width = _short(data, start + 1), _short(data, start + 3)
    across, down = data[start + 7] >> 4, data[start + 7] & 15
    if end - start == 9:
        is_covered = 1 <= across <= 4 and 1 <= down <= 4
        frame.layout, frame.across, frame.down = GREY, 1, 1
    else:
        first, second, third = data[start + 6], data[start + 9], data[start + 12]
        is_covered = first < second < third and data[start + 10] == data[start + 13] == 0x11  # RGB's names do not rise
        # libjpeg does not interpolate the colours of the narrowest images.
        is_covered = is_covered and 1 <= down <= across <= 2 and (across == 1 or frame.width > 4)
        frame.layout, frame.across, frame.down = across + down - 1, across, down
    if not (is_covered and 1 <= frame.height <= MAX_SIDE and 1 <= frame.width <= MAX_SIDE):
        return False
    frame.rows, frame.columns = -(-frame.height // (8 * frame.down)), -(-frame.width // (8 * frame.across))
    return True


@subroutine
def _note_tables(data: Bytes, at: int, end: int, is_huffman: bool, frame: Frame) -> bool:
    while at < end:
        kind, number, length = data[at] >> 4, data[at] & 15, 16 if is_huffman else 64
        if kind > is_huffman or number > 3 or at + 1 + length > end:
            return False
        for place in range(16 if is_huffman else 0):
            length += data[at + 1 + place]
        if length > 16 + 256:
            return False
        frame.defined[4 * (is_huffman + np.int64(kind)) + np.int64(number)] = at + 1
        at += 1 + length
    return at == end


@subroutine
def _read_scan(data: Bytes, start: int, end: int, components_at: int, frame: Frame) -> bool:
    """One scan must hold all components in order, and both colour components must share their Huffman tables."""
    components = 1 if frame.layout == GREY else 3
    if end - start != 4 + 2 * components or data[start] != components:
        return False
    if _short(data, end - 3) != 63 or data[end - 1] or (components == 3 and data[start + 4] != data[start + 6]):
        return False
    for component in range(components):
        name, tables = data[start + 1 + 2 * component], np.int64(data[start + 2 + 2 * component])
        quantization = np.int64(data[components_at + 3 * component + 2])
        if name != data[components_at + 3 * component] or tables & 0xCC or quantization > 3:
            return False
        dc, ac = frame.defined[4 + (tables >> 4)], frame.defined[8 + (tables & 3)]
        if not (dc and ac and frame.defined[quantization]):
            return False
        frame.quantization[component] = frame.defined[quantization]
        frame.huffman[2 * min(component, 1)], frame.huffman[2 * min(component, 1) + 1] = dc, ac
    frame.scan = end
    return True
