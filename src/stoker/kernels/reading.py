"""Read many files or records in one call, through the C library of a POSIX system."""

import numpy as np
from numba import types
from numpy.typing import NDArray

from stoker.kernels.bits import Bytes
from stoker.kernels.compiler import kernel, subroutine

Numbers = NDArray[np.int64]
UNREAD, WHOLE_FILE, SEEK_END = -1, -1, 2

_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
_close = types.ExternalFunction("close", types.intc(types.intc))
_seek = types.ExternalFunction("lseek", types.int64(types.intc, types.int64, types.intc))
_read_at = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.intp, types.int64))
_advise = types.ExternalFunction("posix_fadvise", types.intc(types.intc, types.int64, types.int64, types.intc))


@subroutine
def read_into(descriptor: int, offset: int, size: int, out: Bytes, at: int) -> bool:
    """Returns whether all `size` bytes have come."""
    fits = size > 0 and at + size <= len(out)
    return fits and _read_at(descriptor, out.ctypes.data + np.uintp(at), size, offset) == size


@kernel
def read_files(paths: Bytes, flags: int, extents: Numbers, out: Bytes, sizes: Numbers) -> int:
    """Read files one behind the other into `out`, until the next would not fit. It returns how many it has done.

    Args:
        paths: each ends with a zero byte.
        extents: for each file an offset, and a size or WHOLE_FILE.
        sizes: gets each one's size, or UNREAD if it cannot be read or is larger than `out`.
    """
    path, used = 0, 0
    for number in range(len(extents)):
        offset, size = extents[number, 0], extents[number, 1]
        descriptor = _open(paths.ctypes.data + np.uintp(path), flags)
        sizes[number] = UNREAD
        if descriptor >= 0:
            size = _seek(descriptor, 0, SEEK_END) if size == WHOLE_FILE else size
            if read_into(descriptor, offset, size, out, used):
                sizes[number], used = size, used + size
            _close(descriptor)
            if sizes[number] == UNREAD and len(out) - used < size <= len(out):
                return number
        while paths[path]:
            path += 1
        path += 1
    return len(extents)


@kernel
def read_extents(extents: Numbers, out: Bytes, sizes: Numbers) -> None:
    """The same from open files, each given by its descriptor, an offset and a size."""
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
