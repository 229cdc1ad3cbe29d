"""Copy and fill runs of bytes in blocks.

LLVM's own vector loops only start at 32 to 128 bytes, so a row of a small image would go byte by byte.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from stoker.kernels.compiler import subroutine
from stoker.kernels.vectors import BLOCK, address, shuffle


def _block_mover(lanes: list[int]) -> Callable[..., None]:
    """An instruction `move(source, start, target, at)` that sets target[at + i] = source[start + lanes[i]]."""
    block = ir.VectorType(ir.IntType(8), BLOCK)

    @intrinsic
    def move(_typing: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
            loaded = builder.load(address(context, builder, source, values[0], values[1], block), align=1)
            moved = shuffle(builder, loaded, loaded, lanes)
            builder.store(moved, address(context, builder, target, values[2], values[3], block), align=1)

        return types.void(source, types.int64, target, types.int64), generate

    return move


_move_block = _block_mover(list(range(BLOCK)))
_move_block_reversed = _block_mover(list(reversed(range(BLOCK))))


@intrinsic
def prefetch(_typing: Any, array: Any, offset: Any) -> Any:
    """Start to load the cache line of the byte at `offset` in a contiguous array."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        byte = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        number = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [byte.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [byte, number(0), number(2), number(1)])  # for reading, keep in L2, data

    return types.void(array, types.int64), generate


@subroutine
def copy_rows(
    source: NDArray[np.uint8],
    start: int,
    source_stride: int,
    target: NDArray[np.uint8],
    at: int,
    target_stride: int,
    rows: int,
    length: int,
    mirrored: bool,
) -> None:
    """Copy `rows` runs of `length` bytes between flat arrays that do not overlap, each backwards if `mirrored`."""
    last = length - BLOCK
    if last < 0:
        for row in range(rows):
            for x in range(length):
                column = length - 1 - x if mirrored else x
                target[np.uint64(at + row * target_stride + x)] = source[
                    np.uint64(start + row * source_stride + column)
                ]
        return
    for _ in range(rows):
        for step in range(0, length, BLOCK):
            x = min(step, last)  # the last block overlaps the one before it
            if mirrored:
                _move_block_reversed(source, start + last - x, target, at + x)
            else:
                _move_block(source, start + x, target, at + x)
        start += source_stride
        at += target_stride


@subroutine
def fill_run(target: NDArray[np.uint8], at: int, length: int, value: np.uint8) -> None:
    for x in range(length):
        target[np.uint64(at + x)] = value
