"""Splice the part of a walked JPEG that a box needs into a small JPEG, without decoding anything.

Each row's bits are copied as they are. Their DC values are differences, so a made-up MCU before each row, a bridge,
takes the decoder to the values that the row starts from. Bridges form a column outside the box. They never lie along
the image's own edge, where colour is interpolated differently.

A record may be damaged, so everything that is read from it is checked before it is used.
"""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.bits import Bytes, U, Writer, copy_bits, put, put_difference, word_at
from stoker.kernels.compiler import kernel, subroutine
from stoker.kernels.jpeg_walk import DC_SIZES

Numbers = NDArray[np.int64]
FIELDS = 6  # of two bytes each; see docs/packs.md
CODE_BYTES = 3
BRIDGE_BYTES = 128  # above the longest that one can be, stuffed
FAILED = (-1, 0, 0, 0, 0)


@subroutine
def _field(record: Bytes, number: int) -> int:
    return record[2 * number] * 256 + record[2 * number + 1]


@subroutine
def _bridge(
    out: Bytes, writer: Writer, codes: Numbers, components: int, luma_blocks: int, old: int, new: int
) -> Writer:
    for component in range(components):
        shift, end_of_block = 24 - 12 * component, codes[component, DC_SIZES]
        difference = (new >> shift & 0x7FF) - (old >> shift & 0x7FF)
        for block in range(1 if component else luma_blocks):
            writer = put_difference(out, writer, codes[component], 0 if block else difference, True)
            writer = put(out, writer, U(end_of_block >> 5), end_of_block & 31, True)
    return writer


@kernel
def cut(
    record: Bytes, height: int, width: int, box: tuple[int, int, int, int], codes: Numbers, out: Bytes
) -> tuple[int, int, int, int, int]:
    """Returns the new JPEG's length, or -1, and its top, left, height and width. `codes` is scratch, 3 x 13."""
    if len(record) < 2 * FIELDS or not (0 <= box[0] < box[2] <= height and 0 <= box[1] < box[3] <= width):
        return FAILED
    components, across, down = _field(record, 0), _field(record, 1), _field(record, 2)
    spacing, header_length, size_at = _field(record, 3), _field(record, 4), _field(record, 5)
    if not (components in (1, 3) and 1 <= across * down <= 4 and spacing and size_at + 4 <= header_length):
        return FAILED
    mcu_height, mcu_width = 8 * down, 8 * across
    rows, columns = -(-height // mcu_height), -(-width // mcu_width)
    per_row = -(-columns // spacing)
    header_at = 2 * FIELDS + components * (DC_SIZES + 1) * CODE_BYTES
    checkpoints_at = header_at + header_length
    stream_at = checkpoints_at + 8 * (rows * per_row + 1)
    if stream_at + 8 > len(record) or header_length > len(out):
        return FAILED
    for number in range(components * (DC_SIZES + 1)):
        code = np.int64(word_at(record, 2 * FIELDS + number * CODE_BYTES) >> U(64 - 8 * CODE_BYTES))
        codes[number // (DC_SIZES + 1), number % (DC_SIZES + 1)] = code
        if not 1 <= code & 31 <= 16:
            return FAILED

    # Subsampled colour is interpolated from the next sample.
    margin_y, margin_x = down if down > 1 else 0, across if across > 1 else 0
    first_row, last_row = max(box[0] - margin_y, 0) // mcu_height, min(-(-(box[2] + margin_y) // mcu_height), rows)
    span = spacing * mcu_width
    first, last = max(box[1] - margin_x, 0) // span, min(-(-(box[3] + margin_x) // span), per_row)
    leading, trailing = int(first > 0), int(first == 0 and last < per_row)
    above = int(first == 0 and first_row > 0)  # a row of bridges, as there is no column before the first row
    top, left = (first_row - above) * mcu_height, first * span - leading * mcu_width
    new_height = min(last_row * mcu_height, height) - top
    new_width = min(last * span, width) + trailing * mcu_width - left

    for at in range(header_length):
        out[at] = record[header_at + at]
    out[size_at], out[size_at + 1] = new_height >> 8, new_height & 255
    out[size_at + 2], out[size_at + 3] = new_width >> 8, new_width & 255
    stream, writer = record[stream_at:], (U(0), np.int64(0), header_length)
    values = np.int64(1024 << 24 | 1024 << 12 | 1024)
    bridges = -(-new_width // mcu_width) if above else leading
    for row in range(first_row, last_row + 1):
        begin = end = U(0)
        if row < last_row:
            begin = word_at(record, checkpoints_at + 8 * (row * per_row + first))
            end = word_at(record, checkpoints_at + 8 * (row * per_row + last))
        else:
            bridges = trailing
        start, stop = np.int64(begin >> U(36)), np.int64(end >> U(36))
        room = len(out) - writer[2] - 32
        if not start <= stop <= 8 * (len(stream) - 8) or (stop - start) // 4 + bridges * BRIDGE_BYTES > room:
            return FAILED
        for _ in range(bridges):
            writer = _bridge(out, writer, codes, components, across * down, values, np.int64(begin))
            values = np.int64(begin)
        writer = copy_bits(stream, start, stop, out, writer, True)
        values, bridges = np.int64(end), leading + trailing
    at = put(out, writer, U(0x7F), 7, True)[2]
    out[at], out[at + 1] = 0xFF, 0xD9
    return at + 2, top, left, new_height, new_width
