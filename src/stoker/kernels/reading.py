"""Read many files or records in one call, through the C library of a POSIX system."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from stoker.kernels.bits import Bytes
from stoker.kernels.compiler import kernel, subroutine

Numbers = NDArray[np.int64]
UNREAD, NO_ROOM, WHOLE_FILE, SEEK_END = -1, -2, -1, 2
NEXT_FILE, BYTES_USED = range(2)  # the counters that readers share

FILE = np.dtype(
    [
        # The caller sets these: where its path starts, and the offset and the size, or WHOLE_FILE, of what is wanted.
        *((name, np.int64) for name in ("path", "offset", "wanted")),
        # Where it is in the output; its size there, UNREAD or NO_ROOM; and how long it took.
        *((name, np.int64) for name in ("start", "size", "nanoseconds")),
    ]
)

# Linux's `struct statx` as 32 words, which is the same on every processor, and the flags that ask for those used here.
STATUS_WORDS, SIZE_WORD, CHANGED_WORD, MODIFIED_WORD = 32, 5, 12, 14
WORKING_FOLDER, SIZE_AND_TIMES = -100, 0x2C0

_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
_close = types.ExternalFunction("close", types.intc(types.intc))
_seek = types.ExternalFunction("lseek", types.int64(types.intc, types.int64, types.intc))
_read_at = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.intp, types.int64))
_advise = types.ExternalFunction("posix_fadvise", types.intc(types.intc, types.int64, types.int64, types.intc))
_clock = types.ExternalFunction("clock_gettime", types.intc(types.intc, types.uintp))
_status = types.ExternalFunction("statx", types.intc(types.intc, types.uintp, types.intc, types.uintc, types.uintp))


@intrinsic
def _claim(_: Any, counters: Any, which: Any, amount: Any) -> Any:
    """Add to a counter that other threads add to as well, and give what it was."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        counter = builder.gep(context.make_array(counters)(context, builder, values[0]).data, [values[1]])
        return builder.atomic_rmw("add", counter, values[2], "monotonic")

    return types.int64(counters, types.int64, types.int64), generate


@subroutine
def _now(clock: int, scratch: Numbers) -> int:
    _clock(clock, scratch.ctypes.data)
    return scratch[0] * 10**9 + scratch[1]


@subroutine
def read_into(descriptor: int, offset: int, size: int, out: Bytes, at: int) -> bool:
    """Returns whether all `size` bytes have come."""
    fits = size > 0 and at + size <= len(out)
    return fits and _read_at(descriptor, out.ctypes.data + np.uintp(at), size, offset) == size


@kernel
def read_files(
    paths: Bytes, files: NDArray[np.void], flags: int, clock: int, counters: Numbers, scratch: Numbers, out: Bytes
) -> None:
    """Read `files` into `out` until it is full. Threads that are given the same `counters` share the work.

    Args:
        paths: each ends with a zero byte.
        scratch: two numbers of this thread's own.
    """
    while counters[BYTES_USED] <= len(out):
        number = _claim(counters, NEXT_FILE, 1)
        if number >= len(files):
            return
        file, started = files[number], _now(clock, scratch)
        descriptor = _open(paths.ctypes.data + np.uintp(file.path), flags)
        file.size = UNREAD
        if descriptor >= 0:
            size = _seek(descriptor, 0, SEEK_END) if file.wanted == WHOLE_FILE else file.wanted
            if 0 < size <= len(out):
                file.start = _claim(counters, BYTES_USED, size)
                if file.start + size > len(out):
                    file.size = NO_ROOM
                elif read_into(descriptor, file.offset, size, out, file.start):
                    file.size = size
            _close(descriptor)
        file.nanoseconds = _now(clock, scratch) - started


@kernel
def read_stamps(paths: Bytes, starts: Numbers, status: Numbers, out: Numbers) -> None:
    """On Linux, write each path's size and its times of modification and change to `out` (N x 3), if it has them."""
    for number in range(len(starts)):
        path = paths.ctypes.data + np.uintp(starts[number])
        has_failed = _status(WORKING_FOLDER, path, 0, SIZE_AND_TIMES, status.ctypes.data)
        if not has_failed and status[0] & SIZE_AND_TIMES == SIZE_AND_TIMES:
            out[number, 0] = status[SIZE_WORD]
            out[number, 1] = status[MODIFIED_WORD] * 10**9 + (status[MODIFIED_WORD + 1] & 0xFFFFFFFF)
            out[number, 2] = status[CHANGED_WORD] * 10**9 + (status[CHANGED_WORD + 1] & 0xFFFFFFFF)


@kernel
def read_extents(extents: Numbers, out: Bytes, sizes: Numbers) -> None:
    """Read from open files, one behind the other. Each extent is a descriptor, an offset and a size."""
    used = 0
    for number in range(len(extents)):
        sizes[number] = UNREAD
        if read_into(extents[number, 0], extents[number, 1], extents[number, 2], out, used):
            sizes[number], used = extents[number, 2], used + extents[number, 2]


@kernel
def advise(extents: Numbers, advice: int) -> None:
    """Call `posix_fadvise` on each such extent."""
    for extent in extents:
        _advise(extent[0], extent[1], extent[2], advice)


def c_paths(paths: Sequence[str]) -> tuple[Bytes, Numbers]:
    """The paths as the kernels take them, and where each starts. One with a zero byte becomes empty, and so fails."""
    text = np.frombuffer(os.fsencode("\0".join([*paths, ""])), np.uint8)
    ends = np.flatnonzero(text == 0)
    if len(ends) > len(paths):
        return c_paths(["" if "\0" in path else path for path in paths])
    return text, np.concatenate([[0], ends + 1])[:-1]
