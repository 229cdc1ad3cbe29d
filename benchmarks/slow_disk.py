"""Stand in for a network disk: Stoker's kernels wait 5 ms, without the GIL, before they open a file in one folder."""

import ctypes
from functools import cache

import numpy as np
from llvmlite import binding
from numba import cfunc, types

FOLDER = "on-slow-disk"
MICROSECONDS = 5000


@cache
def install() -> object:
    """Call it before any kernel has run, as those look up `open` when they are loaded."""
    libc, marker = ctypes.CDLL(None), np.frombuffer(f"/{FOLDER}/\0".encode(), np.uint8)
    real_open = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("open", libc))
    sleep = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint)(("usleep", libc))
    find = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p, ctypes.c_void_p)(("strstr", libc))

    @cfunc(types.intc(types.voidptr, types.intc))
    def slow_open(path: int, flags: int) -> int:
        if find(path, marker.ctypes):
            sleep(MICROSECONDS)
        return real_open(path, flags)

    binding.add_symbol("open", slow_open.address)
    return slow_open
