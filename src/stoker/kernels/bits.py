"""Read and write JPEG's bit streams, highest bit first. A stream needs 8 spare bytes at its end."""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.compiler import subroutine

Bytes = NDArray[np.uint8]
Writer = tuple[np.uint64, int, int]  # up to 7 pending bits at the top of a word, their number, and the next byte
MAX_BITS = 56
U = np.uint64


@subroutine
def word_at(data: Bytes, at: int) -> np.uint64:
    """Big-endian. LLVM makes it one load."""
    word = U(0)
    for offset in range(8):
        word |= U(data[U(at + offset)]) << U(56 - 8 * offset)
    return word


@subroutine
def set_word(data: Bytes, at: int, word: np.uint64) -> None:
    for offset in range(8):
        data[U(at + offset)] = np.uint8(word >> U(56 - 8 * offset))


@subroutine
def peek(data: Bytes, position: int) -> np.uint64:
    """At least 57 bits from the bit `position` on, at the top of a word."""
    return word_at(data, position >> 3) << U(position & 7)


@subroutine
def put(out: Bytes, writer: Writer, bits: np.uint64, count: int) -> Writer:
    """Append the low `count` (1 to MAX_BITS) bits."""
    word, pending, at = writer
    pending += count
    word |= bits << U(64 - pending)
    whole = pending >> 3
    set_word(out, at, word)
    return word << U(8 * whole), pending & 7, at + whole


@subroutine
def copy_bits(data: Bytes, start: int, stop: int, out: Bytes, writer: Writer) -> Writer:
    for position in range(start, stop, MAX_BITS):
        count = min(stop - position, MAX_BITS)
        writer = put(out, writer, peek(data, position) >> U(64 - count), count)
    return writer


@subroutine
def put_difference(out: Bytes, writer: Writer, codes: NDArray[np.int64], difference: int) -> Writer:
    """Append a DC difference of at most 11 bits. `codes` has for each size its code times 32, plus its length."""
    size = 0
    while abs(difference) >> size:
        size += 1
    value = (difference - (difference < 0)) & ((1 << size) - 1)
    return put(out, writer, U((codes[size] >> 5) << size | value), (codes[size] & 31) + size)
