"""Walk a baseline JPEG's Huffman stream once, and note the places at which it can be entered.

A checkpoint is a word: the bit position, and then each component's DC value before it, in 12 bits from -1024 on.
"""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.bits import Bytes, U, copy_bits, peek, put, put_difference, set_word
from stoker.kernels.compiler import kernel, subroutine

Numbers = NDArray[np.int64]
MAX_STREAM_BYTES = 2**25 - 1  # a checkpoint has 28 bits for its position
QUICK_BITS = 11
DC_SIZES = 12  # a component's codes are one for each size of DC difference, and then its end of block
BLOCK_BYTES = 256  # above the longest that a block can be


@subroutine
def _entry(length: int, symbol: int, is_dc: bool) -> int:
    """The bits that a symbol takes in all, and above them how many coefficients it passes, or a DC value's size."""
    size, zeros = symbol & 15, symbol >> 4
    return length + size | (size if is_dc else zeros + 1 if size or zeros == 15 else 64) << 8


@subroutine
def _prepare(table: Bytes, is_dc: bool, quick: NDArray[np.uint16], codes: Numbers) -> None:
    """`table` is a valid one as JPEG stores it: 16 counts, and then the symbols."""
    for prefix in range(len(quick)):
        quick[prefix] = 0
    code, at = 0, 16
    for length in range(1, 17):
        for _ in range(table[length - 1]):
            symbol = np.int64(table[at])
            if is_dc or symbol == 0:
                codes[symbol if is_dc else DC_SIZES] = code << 5 | length
            if length <= QUICK_BITS:
                for prefix in range(code << QUICK_BITS - length, code + 1 << QUICK_BITS - length):
                    quick[prefix] = _entry(length, symbol, is_dc)
            code, at = code + 1, at + 1
        code *= 2


@subroutine
def _look_up(word: np.uint64, table: Bytes, is_dc: bool, quick: NDArray[np.uint16]) -> int:
    """0 if the word starts with no code."""
    entry = int(np.int64(quick[word >> U(64 - QUICK_BITS)]))
    if entry:
        return entry
    first, at = 0, 16
    for length in range(1, 17):
        rank = np.int64(word >> U(64 - length)) - first
        if rank < table[length - 1]:
            return _entry(length, np.int64(table[at + rank]), is_dc)
        first, at = 2 * (first + table[length - 1]), at + table[length - 1]
    return 0


@subroutine
def _unstuff(scan: Bytes, stream: Bytes, restarts: Numbers) -> int:
    """Copy up to the first marker that is no restart, and note where each restart was. Returns the length, or -1."""
    at, length, seen = 0, 0, 0
    while at < len(scan) - 1:
        byte = scan[U(at)]
        stream[U(length)] = byte
        at, length = at + 1, length + 1
        if byte == 0xFF:
            marker, at = scan[at], at + 1
            if marker == 0xD0 + seen % 8 and seen < len(restarts):
                length -= 1
                restarts[seen], seen = length, seen + 1
            elif marker:
                return length - 1 if seen == len(restarts) and marker == 0xD9 else -1
    return -1


@subroutine
def _end_of_block(stream: Bytes, position: int, table: Bytes, quick: NDArray[np.uint16]) -> int:
    """From a block's first AC coefficient. -1 if it has a code that does not exist."""
    coefficient = 1
    while coefficient < 64:
        word, used = peek(stream, position), 0
        while used <= 41 and coefficient < 64:  # 16 bits are left
            entry = _look_up(word << U(used), table, False, quick)
            if not entry:
                return -1
            used, coefficient = used + (entry & 255), coefficient + (entry >> 8)
        position += used
    return position


@kernel
def walk(
    scan: Bytes,
    tables: Bytes,
    blocks: Numbers,
    shape: tuple[int, int, int, int],
    quick: NDArray[np.uint16],
    restarts: Numbers,
    stream: Bytes,
    rewritten: Bytes,
    codes: Numbers,
    checkpoints: Bytes,
) -> int:
    """Returns the stream's length in bytes, or -1 if it is not valid. With restarts it is in `rewritten`, without them.

    Args:
        tables, quick: components x 2 (DC and AC) x 272, and scratch of components x 2 x 2**QUICK_BITS.
        blocks: each component's blocks in an MCU.
        shape: the rows and columns of MCUs, the columns from one checkpoint to the next, and the restart interval.
        restarts: scratch, one for each restart marker.
        stream: BLOCK_BYTES + 8 longer than `scan`.
        codes: components x (DC_SIZES + 1), filled in.
    """
    rows, columns, spacing, interval = shape
    for component in range(len(blocks)):
        for kind in range(2):
            _prepare(tables[component, kind], kind == 0, quick[component, kind], codes[component])
    end = 8 * _unstuff(scan, stream, restarts)
    position, noted, writer = 0, 0, (U(0), np.int64(0), np.int64(0))
    start = 1024 << 24 | 1024 << 12 | 1024
    values = previous = start  # the DC values, as in a checkpoint; `previous` forgets them at a restart
    for mcu in range(rows * columns + 1):
        if mcu % columns % spacing == 0:
            set_word(
                checkpoints, noted, U(8 * writer[2] + writer[1] if len(restarts) else position) << U(36) | U(values)
            )
            noted += 8
        if mcu == rows * columns:
            break
        if len(restarts) and mcu and mcu % interval == 0:
            position, previous = (position + 7) // 8 * 8, start
            if position != 8 * restarts[mcu // interval - 1]:
                return -1
        for component in range(len(blocks)):
            shift = 24 - 12 * component
            for _ in range(blocks[component]):
                word = peek(stream, position)
                entry = _look_up(word, tables[component, 0], True, quick[component, 0])
                taken, size = entry & 255, entry >> 8
                stop = _end_of_block(stream, position + taken, tables[component, 1], quick[component, 1])
                difference = np.int64(word >> U(64 - max(taken, 1))) & ((1 << size) - 1)
                difference -= (1 << size) - 1 if 2 * difference < 1 << size else 0
                value = (previous >> shift & 0xFFF) + difference
                if not (entry and 0 <= stop <= end and 0 <= value < 2048):
                    return -1
                change = value - (values >> shift & 0xFFF)
                if len(restarts):
                    if writer[2] + BLOCK_BYTES + 16 > len(rewritten):
                        return -1
                    writer = put_difference(rewritten, writer, codes[component], change)
                    writer = copy_bits(stream, position + taken, stop, rewritten, writer)
                position, previous, values = stop, previous + (difference << shift), values + (change << shift)
    return put(rewritten, writer, U(0), 7)[2] if len(restarts) else (position + 7) // 8
