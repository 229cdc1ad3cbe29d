"""JPEGs with an index, from which any box can be decoded alone. The coded coefficients stay as they were."""

import struct
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from stoker.images import jpeg
from stoker.kernels import jpeg_walk
from stoker.kernels.jpeg.frames import (
    ADOBE,
    BASELINE,
    EXTENDED,
    FRAME,
    HUFFMAN,
    JFIF,
    QUANTIZATION,
    RECORD_CODES,
    RECORD_FIELDS,
    RESTART_INTERVAL,
    START_OF_SCAN,
    read_frames,
)
from stoker.kernels.jpeg_walk import DC_SIZES
from stoker.stores.bundles import Bundle

FIELDS, CODE_BYTES = struct.Struct(">6H"), 3  # see docs/packs.md
LUMA_SAMPLINGS = (0x11, 0x21, 0x22, 0x12, 0x41)  # those that simplejpeg knows
TABLE_BYTES = 16 + 256
# What the checkpoints may add to a file, less the bytes of a record's other parts and of its place in the index.
CHECKPOINT_SHARE, OTHER_BYTES = 0.13, 300


def index_jpeg(contents: bytes | bytearray, *, always: bool = False) -> bytes | None:
    """The record for a JPEG, or None if it is progressive, unusual, damaged or, unless `always`, too small."""
    with suppress(ValueError, KeyError, struct.error):
        return _indexed(bytes(contents), always)
    return None


def decode_record(record: NDArray[np.uint8], height: int, width: int) -> NDArray[np.uint8]:
    """H x W x 3, by the library, from the JPEG that a record holds. It raises ValueError if that is not valid."""
    if len(record) < RECORD_FIELDS:
        raise ValueError("it is cut off")
    components, across, down, spacing, header_length, _ = FIELDS.unpack_from(record.data)
    if not (across and down and spacing):
        raise ValueError("its header is not valid")
    header_at = RECORD_FIELDS + components * RECORD_CODES
    checkpoints = -(-height // (8 * down)) * -(-width // (8 * across * spacing)) + 1
    header, stream_at = (
        record[header_at : header_at + header_length].tobytes(),
        header_at + header_length + 8 * checkpoints,
    )
    stated = jpeg.read_header(header, whole=False)
    if stated is None or (stated.height, stated.width) != (height, width) or stream_at + 8 > len(record):
        raise ValueError("its header is not valid")
    bits = int.from_bytes(record[stream_at - 8 : stream_at].tobytes()) >> 36
    stream = record[stream_at : stream_at + -(-bits // 8)].tobytes()
    return jpeg.decode(header + stream.replace(b"\xff", b"\xff\0") + jpeg.END_OF_IMAGE)


def _indexed(contents: bytes, always: bool) -> bytes | None:
    places = list(jpeg.segments_of(contents))
    segments, (_, _, scan_at) = [(marker, contents[start:end]) for marker, start, end in places], places[-1]
    ((frame_kind, frame),) = [segment for segment in segments if segment[0] in (BASELINE, EXTENDED)]
    _, height, width, components = struct.unpack_from(">BHHB", frame)
    scan_header, samplings = segments[-1][1], frame[7::3]
    whole = len(frame) == 6 + 3 * components and len(scan_header) == 4 + 2 * components
    in_order = whole and scan_header[1:-3:2] == frame[6::3]
    if not in_order or components not in (1, 3) or samplings[0] not in LUMA_SAMPLINGS or set(samplings[1:]) - {0x11}:
        return None
    across, down = divmod(samplings[0], 16) if components == 3 else (1, 1)
    rows, columns = -(-height // (8 * down)), -(-width // (8 * across))
    affordable = max(int(CHECKPOINT_SHARE * len(contents) - OTHER_BYTES) // (8 * max(rows, 1)), always)  # in a row
    if affordable < 1 or not rows * columns or len(contents) > jpeg_walk.MAX_STREAM_BYTES // 2:
        return None

    defined = _huffman_tables(segments)
    names = [(choice >> 4, 0x10 | choice & 15) for choice in scan_header[2:-3:2]]
    used = {name: _completed(defined[name], is_dc=name < 0x10) for pair in names for name in pair}
    tables = np.frombuffer(b"".join(used[name].ljust(TABLE_BYTES) for pair in names for name in pair), np.uint8)
    intervals = [struct.unpack(">H", body)[0] for marker, body in segments if marker == RESTART_INTERVAL]
    shape = rows, columns, -(-columns // affordable), intervals[-1] if intervals else 0
    scan = np.frombuffer(contents, np.uint8, offset=scan_at)
    codes, checkpoints, stream = _walked(scan, tables.reshape(components, 2, -1), across * down, shape)

    # JFIF's and Adobe's segments say how the colours are coded.
    kept = [segment for segment in segments if segment[0] in (JFIF, ADOBE, QUANTIZATION)]
    opening = b"\xff\xd8" + _joined([*kept, (HUFFMAN, b"".join(bytes([name]) + table for name, table in used.items()))])
    header = opening + _joined([(frame_kind, frame), (START_OF_SCAN, scan_header)])
    fields = FIELDS.pack(components, across, down, shape[2], len(header), len(opening) + 5)
    record = b"".join([fields, codes, header, checkpoints, stream, bytes(8)])
    if not _is_covered(record):
        decode_record(np.frombuffer(record, np.uint8), height, width)  # then the library must accept it
    return record


def _is_covered(record: bytes) -> bool:
    frames = np.zeros(1, FRAME)
    frames["end"], frames["is_indexed"] = len(record), True
    read_frames(Bundle.of([record]).data, frames)
    return bool(frames["is_covered"][0])


def _walked(scan: np.ndarray, tables: np.ndarray, luma_blocks: int, shape: tuple[int, ...]) -> tuple[bytes, ...]:
    """A record's codes, checkpoints and stream."""
    (rows, columns, spacing, interval), components = shape, len(tables)
    restarts = np.empty((rows * columns - 1) // interval if interval else 0, np.int64)
    stream = np.empty(len(scan) + jpeg_walk.BLOCK_BYTES + 8, np.uint8)
    rewritten = np.empty(2 * len(stream) if len(restarts) else 0, np.uint8)
    codes = np.zeros((components, DC_SIZES + 1), np.int64)
    checkpoints = np.empty(8 * (rows * -(-columns // spacing) + 1), np.uint8)
    quick, blocks = (
        np.empty((components, 2, 2**jpeg_walk.QUICK_BITS), np.uint16),
        np.array([luma_blocks, 1, 1][:components]),
    )
    length = jpeg_walk.walk(scan, tables, blocks, shape, quick, restarts, stream, rewritten, codes, checkpoints)
    if length < 0:
        raise ValueError("the stream is damaged")
    short_codes = codes.astype(">u4").view(np.uint8).reshape(-1, 4)[:, -CODE_BYTES:]
    return short_codes.tobytes(), checkpoints.tobytes(), (rewritten if len(restarts) else stream)[:length].tobytes()


def _joined(segments: list[tuple[int, bytes]]) -> bytes:
    return b"".join(struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body for marker, body in segments)


def _huffman_tables(segments: list[tuple[int, bytes]]) -> dict[int, bytes]:
    tables = {}
    for marker, body in segments:
        while marker == HUFFMAN and body:
            end = 17 + sum(body[1:17])
            if end > min(len(body), 1 + TABLE_BYTES):
                raise ValueError("a Huffman table is cut off")
            tables[body[0]], body = body[1:end], body[end:]
    return tables


def _completed(table: bytes, *, is_dc: bool) -> bytes:
    """With the symbols whose codes a record lists, as joining restart intervals may need any size of DC difference.

    An optimised table lacks some, but JPEG leaves its last code unused, and longer codes in that place change no other.
    """
    counts, symbols = list(table[:16]), table[16:]
    if missing := bytes(symbol for symbol in range(DC_SIZES if is_dc else 1) if symbol not in symbols):
        counts[15] += len(missing)
    if sum(count << 15 - place for place, count in enumerate(counts)) >= 2**16 or len(symbols + missing) > 256:
        raise ValueError("a Huffman table has too many codes")
    if is_dc and max(symbols + missing) >= DC_SIZES:
        raise ValueError("a DC difference is too large")
    return bytes(counts) + symbols + missing
