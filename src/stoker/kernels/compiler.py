"""Compile kernels on first use, keep them in the cache folder, and say so when compiling."""

import logging
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from stoker.storage import cache_folder

log = logging.getLogger(__name__)

# Numba notices a change to a kernel's own file but not to the kernels that it calls, so key the folder on all of them.
_SOURCES_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
_FOLDER = cache_folder() / "kernels" / f"{_SOURCES_DIGEST:08x}"

# Kernels allocate nothing, so they can do without Numba's reference counts, which cost an atomic step for each view.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def kernel(function: Callable[..., Any], *, nogil: bool = True) -> Callable[..., Any]:
    """A function that Python calls, compiled and cached. It releases the GIL."""
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_FOLDER)  # read once, while decorating
    try:
        return numba.njit(nogil=nogil, cache=True, **_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = users_folder


def brief_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that takes microseconds. It keeps the GIL, which would take longer to win back."""
    return kernel(function, nogil=False)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that only kernels call. It is cached as a part of them, and compiles faster with no wrappers."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)(function)


@cache
def _announce() -> None:
    log.warning("Compiling Stoker's pixel kernels. This takes some seconds, once; they are kept in %s.", _FOLDER.parent)


class _CompileListener(event.Listener):
    def on_start(self, compilation: event.Event) -> None:
        if str(compilation.data["dispatcher"].py_func.__module__).startswith(__package__):
            _announce()

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompileListener())
