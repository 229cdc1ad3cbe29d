"""Decode Huffman codes into coefficients, on four lanes in turn, with no branch but for the rare long code.

A lane has a position, in bits of the data, and a cursor, which counts the coefficients of a run in the stream's order.
Two constant tables say for each cursor which Huffman table to use and where the coefficient goes.

Bounds: each symbol moves the cursor on by at least one and never past its block, so a run ends exactly at its end,
within ROUTES. A symbol takes at most 31 bits, so a run reads at most 16 * 6 * 64 * 4 bytes, less than `MARGIN`, past
its start. Lookups are indexed by masked bits, and whatever entries they hold keep to those two rules.
"""

from itertools import accumulate, product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from stoker.kernels.bits import Bytes, U, word_at
from stoker.kernels.compiler import routine, subroutine

LANES, RUN = 4, 16
BATCH = 64 * RUN  # the coefficients of RUN blocks side by side, position after position, for the inverse DCT
LANE_COEFFICIENTS = 6 * BATCH + 32  # the odd sizes keep the lanes apart in the cache
BLOCKS = (1, 3, 4, 6)  # in an MCU, by layout
ROUTE_STARTS = (0, *accumulate(blocks * BATCH for blocks in BLOCKS))

# A lookup is indexed by a code with the bit after it, which is its value's sign. Longer codes go on to a second part.
QUICK_BITS, LONG_BITS, LONG_ENTRIES = 11, 17, 4096
LOOKUP = 2**QUICK_BITS + LONG_ENTRIES + 80
LANE_LOOKUPS = 4 * LOOKUP
# An entry has the bits to take, as a negative byte; above that the coefficients to skip; and in its top half what
# turns the bits taken into the value when it is added to them.
IS_LONG, IS_INVALID, ENDS_BLOCK = 0, 1, 0xFF | 63 << 8

Lookups = NDArray[np.uint32]
Coefficients = NDArray[np.int16]
Lanes = NDArray[np.void]


def _routes() -> NDArray[np.uint16]:
    """For each cursor of each layout, the start of its lookup; and after all those, the place of its coefficient."""
    lookups, places = [], []
    for across, down, colours in ((1, 1, 0), (1, 1, 2), (2, 1, 2), (2, 2, 2)):
        for mcu in range(RUN):
            luma = [(y * across * RUN + mcu * across + x, 0) for y, x in product(range(down), range(across))]
            for block, table in luma + [((across * down + colour) * RUN + mcu, 2) for colour in range(colours)]:
                lookups.append((table + (np.arange(64) > 0)) * LOOKUP)
                places.append(block // RUN * BATCH + block % RUN + np.arange(64) * RUN)
    return np.concatenate([*lookups, *places]).astype(np.uint16)


ROUTES, PLACES = _routes(), ROUTE_STARTS[-1]


@routine
def build_lookup(data: Bytes, table: int, is_dc: bool, lookup: Lookups) -> bool:
    """From the Huffman table at `table`. It returns False if that is not valid, or has too many long codes."""
    spare_bits = LONG_BITS - QUICK_BITS
    prefix, first_long, symbol_at = 0, -1, table + 16  # prefixes are codes filled up to LONG_BITS
    for length in range(1, 17):
        half = 1 << (16 - length)
        for _ in range(data[table + length - 1]):
            zeros, size = np.int64(data[symbol_at] >> 4), np.int64(data[symbol_at] & 15)
            if prefix + 2 * half >= 1 << LONG_BITS or (is_dc and zeros):
                return False
            skipped = zeros if is_dc or size or zeros == 15 else 63
            code = prefix >> (LONG_BITS - length)
            for is_positive in range(2):
                addend = -(code << size) - (0 if is_positive else (1 << size) - 1)
                entry = -(length + size) & 0xFF | skipped << 8 | (addend & 0xFFFF) << 16
                if length < QUICK_BITS:
                    lookup[prefix >> spare_bits : (prefix + half) >> spare_bits] = entry
                else:
                    first_long = prefix if first_long < 0 else first_long
                    _fill_long(lookup, prefix, prefix + half, entry)
                prefix += half
            symbol_at += 1
    end = -(-prefix >> spare_bits)
    lookup[end : 2**QUICK_BITS] = IS_INVALID
    if first_long < 0:
        return True
    lookup[first_long >> spare_bits : end] = IS_LONG
    _fill_long(lookup, prefix, end << spare_bits, IS_INVALID)
    return (end << spare_bits) - first_long <= LONG_ENTRIES


@subroutine
def _fill_long(lookup: Lookups, start: int, stop: int, entry: int) -> None:
    """Callers' ranges are aligned to their length or lie within 64 entries, so none wraps around."""
    first = 2**QUICK_BITS + start % LONG_ENTRIES
    for place in range(first, first + stop - start):
        lookup[U(place)] = entry


@intrinsic
def _rarely(_: Any, condition: Any) -> Any:
    """Tells LLVM to keep what the condition guards out of the loop's way."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        bit = ir.IntType(1)
        expect = builder.module.declare_intrinsic("llvm.expect", [bit], ir.FunctionType(bit, [bit, bit]))
        return builder.call(expect, [values[0], bit(0)])

    return types.boolean(types.boolean), generate


@intrinsic
def _either(_: Any, condition: Any, first: Any, second: Any) -> Any:
    """`first if condition else second` with no branch, for a condition that the processor cannot guess."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.uint64(types.boolean, types.uint64, types.uint64), generate


@subroutine
def _symbol(
    data: Bytes, lookups: Lookups, coefficients: Coefficients, lane: int, position: U, cursor: U
) -> tuple[U, U]:
    """Decode one symbol. An invalid code sets the last of the lane's coefficients, which no block has."""
    bits = word_at(data, position >> U(3)) << (position & U(7))
    lookup = U(lane * LANE_LOOKUPS) + U(ROUTES[cursor])
    entry = U(lookups[lookup + (bits >> U(64 - QUICK_BITS))])
    if _rarely(entry <= U(IS_INVALID)):
        if entry == U(IS_LONG):
            entry = U(lookups[lookup + U(2**QUICK_BITS) + (bits >> U(64 - LONG_BITS) & U(LONG_ENTRIES - 1))])
        if entry <= U(IS_INVALID):
            entry, coefficients[U((lane + 1) * LANE_COEFFICIENTS - 1)] = U(ENDS_BLOCK), 1
    # This is `min`, which LLVM would make a branch of. libjpeg too puts an overrun in the block's last place.
    reached, last = cursor + (entry >> U(8) & U(255)), cursor | U(63)
    cursor = _either((reached ^ cursor) & U(64) != U(0), last, reached)
    value = (bits >> (entry & U(63))) + (entry >> U(16))
    coefficients[U(lane * LANE_COEFFICIENTS) + U(ROUTES[cursor + U(PLACES)])] = np.int16(value)
    return position - U(np.int8(entry)), cursor + U(1)


@routine
def decode_until_a_run_ends(data: Bytes, lookups: Lookups, coefficients: Coefficients, lanes: Lanes) -> None:
    """Move on all lanes whose `cursor` is short of their `end`. There must be one."""
    busy = (
        lanes[0].cursor < lanes[0].end,
        lanes[1].cursor < lanes[1].end,
        lanes[2].cursor < lanes[2].end,
        lanes[3].cursor < lanes[3].end,
    )
    if busy[0] and busy[1] and busy[2] and busy[3]:  # compiled apart, with no tests for idle lanes
        _decode_in_turn(data, lookups, coefficients, lanes, (True, True, True, True))
    else:
        _decode_in_turn(data, lookups, coefficients, lanes, busy)


@subroutine
def _decode_in_turn(
    data: Bytes, lookups: Lookups, coefficients: Coefficients, lanes: Lanes, busy: tuple[bool, bool, bool, bool]
) -> None:
    """The lanes are written out, so that their state stays in registers."""
    position0, cursor0, end0 = U(lanes[0].position), U(lanes[0].cursor), U(lanes[0].end)
    position1, cursor1, end1 = U(lanes[1].position), U(lanes[1].cursor), U(lanes[1].end)
    position2, cursor2, end2 = U(lanes[2].position), U(lanes[2].cursor), U(lanes[2].end)
    position3, cursor3, end3 = U(lanes[3].position), U(lanes[3].cursor), U(lanes[3].end)
    while True:
        if busy[0]:
            position0, cursor0 = _symbol(data, lookups, coefficients, 0, position0, cursor0)
            if _rarely(cursor0 == end0):
                break
        if busy[1]:
            position1, cursor1 = _symbol(data, lookups, coefficients, 1, position1, cursor1)
            if _rarely(cursor1 == end1):
                break
        if busy[2]:
            position2, cursor2 = _symbol(data, lookups, coefficients, 2, position2, cursor2)
            if _rarely(cursor2 == end2):
                break
        if busy[3]:
            position3, cursor3 = _symbol(data, lookups, coefficients, 3, position3, cursor3)
            if _rarely(cursor3 == end3):
                break
    lanes[0].position, lanes[0].cursor = position0, cursor0
    lanes[1].position, lanes[1].cursor = position1, cursor1
    lanes[2].position, lanes[2].cursor = position2, cursor2
    lanes[3].position, lanes[3].cursor = position3, cursor3
