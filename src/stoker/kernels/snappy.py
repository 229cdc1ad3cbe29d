"""Enter a Snappy stream in the middle, which no library offers.

A stream is a series of tags, each of which gives literal bytes or copies earlier output. Compressors work in blocks of
64 KiB that do not refer to each other.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.bits import Bytes
from stoker.kernels.compiler import kernel, subroutine

Numbers = NDArray[np.int64]
BLOCK = 2**16
LITERAL, NEAR_COPY, COPY = range(3)
LONGEST_IN_TAG = 60


@subroutine
def _tag(data: Bytes, at: int) -> tuple[int, int, int]:
    """Where a tag ends, how many bytes it gives, and from how far back, or 0 for the literal bytes behind it.

    A tag that is not valid gives no bytes.
    """
    tag: Any = np.int64(data[at])
    kind, length = tag & 3, (tag >> 2) + 1
    extra = max(length - LONGEST_IN_TAG, 0) if kind == LITERAL else 1 << (kind - 1)
    end, number = at + 1 + extra, 0
    if end > len(data):
        return end, 0, 0
    for place in range(extra):
        number |= data[at + 1 + place] << 8 * place
    if kind == LITERAL:
        length = number + 1 if extra else length
        return end, length if end + length <= len(data) else 0, 0
    if kind == NEAR_COPY:
        length, number = ((length - 1) & 7) + 4, number | ((length - 1) >> 3) << 8
    return end, length if number else 0, number


@kernel
def find_blocks(data: Bytes, starts: Numbers) -> bool:
    """Write where each block of a stream starts, and where the last ends. It returns whether they stand alone."""
    at, made = 0, 0
    while at < len(data) and data[at] >= 128:  # the stream begins with its length
        at += 1
    at += 1
    starts[:] = len(data)
    starts[0] = at
    while at < len(data):
        if made % BLOCK == 0 and made // BLOCK < len(starts):
            starts[made // BLOCK] = at
        at, length, distance = _tag(data, at)
        if not length or distance > made % BLOCK or made % BLOCK + length > BLOCK:
            return False
        at, made = at + (0 if distance else length), made + length
    return True


@subroutine
def _expand(data: Bytes, out: Bytes) -> bool:
    at, made = 0, 0
    while made < len(out) and at < len(data):
        at, length, distance = _tag(data, at)
        if not length or distance > made:
            return False
        source, target = out[made - distance :] if distance else data[at:], out[made:]
        for place in range(min(length, len(target))):
            target[place] = source[place]
        at, made = at + (0 if distance else length), made + length
    return made >= len(out)


@kernel
def expand_all(data: Bytes, starts: Numbers, sizes: Numbers, ends: Numbers, out: Bytes, done: NDArray) -> None:
    """Expand runs of tags one behind the other, each until it has filled `out` up to its entry in `ends`."""
    for run in range(len(starts)):
        tags = data[starts[run] : starts[run] + max(sizes[run], 0)]
        done[run] = _expand(tags, out[ends[run - 1] if run else 0 : ends[run]])
