"""Use the memory of a large batch, or of a large photo's decoding, again once nothing refers to it.

The system zeroes fresh pages, which takes as long as filling them, and giving them back would be the training thread's
work. `malloc` keeps smaller blocks by itself.
"""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike, NDArray

SMALLEST_BYTES, LARGEST_BYTES = 4 * 2**20, 256 * 2**20
SPARE_BLOCKS, SPARE_BYTES = 8, 3 * LARGEST_BYTES
MOST_WASTE = 3  # times its size that a batch's block may have, as some recipes draw a size for each batch

# A deque needs no lock, which a finalizer could not safely take.
_spare: deque[NDArray[np.uint8]] = deque(maxlen=SPARE_BLOCKS)


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """As `np.empty`."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not SMALLEST_BYTES <= size <= LARGEST_BYTES:
        return np.empty(shape, dtype)
    block = _block_of(size)
    # Through a memoryview, so that all views refer to this array and not to the block.
    array = np.frombuffer(block.data[:size], dtype)
    weakref.finalize(array, _keep, block).atexit = False
    return array.reshape(shape)


def _keep(block: NDArray[np.uint8]) -> None:
    _spare.append(block)
    with suppress(IndexError):
        while sum(map(len, _spare.copy())) > SPARE_BYTES:
            _spare.popleft()


def _block_of(size: int) -> NDArray[np.uint8]:
    with suppress(IndexError):
        for _ in range(len(_spare)):
            block = _spare.pop()  # the latest, which may still be in the processor's cache
            if size <= len(block) < MOST_WASTE * size:
                return block
            _spare.appendleft(block)
    return np.empty(1 << (size - 1).bit_length(), np.uint8)  # pages that are never written take no memory
