"""Compile kernels on first use, keep them in the cache folder, and say so when compiling."""

import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numba
from llvmlite import binding
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features

from stoker.storage import cache_folder, warn_cache_is_unwritable

log = logging.getLogger(__name__)

# Numba notices a change to a kernel's own file but not to the kernels that it calls, so key the folder on all of them.
_SOURCES_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))
# Numba numbers the files of a folder without a lock, so two kinds of CPU that share one could load each other's code.
_CPU = (
    numba.config.CPU_NAME or binding.get_host_cpu_name(),
    numba.config.CPU_FEATURES or get_host_cpu_features(),
    numba.config.BOUNDSCHECK,
)
_FOLDER = cache_folder() / "kernels" / f"{_SOURCES_DIGEST:08x}-{zlib.crc32(repr(_CPU).encode()):08x}"

# Kernels allocate nothing, so they can do without Numba's reference counts, which cost an atomic step for each view.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


class _KernelCache(FunctionCache):
    """Numba's cache, except that a damaged entry is compiled again and a full disk does not stop a run."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # pickle documents no limit to what damaged input can raise
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception as error:  # saving reads the index first, which may still be damaged
            warn_cache_is_unwritable(error)


@cache
def _folder_is_writable() -> bool:
    """Numba would otherwise choose another folder, one that is not keyed on the sources and the CPU."""
    try:
        _FOLDER.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=_FOLDER).close()
    except OSError as error:
        warn_cache_is_unwritable(error)
        return False
    return True


def kernel(function: Callable[..., Any], *, nogil: bool = True) -> Callable[..., Any]:
    """A function that Python calls, compiled and cached. It releases the GIL."""
    dispatcher = numba.njit(nogil=nogil, **_OPTIONS)(function)
    if _folder_is_writable():
        users_folder = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(_FOLDER)  # read once, when the cache is made
        try:
            dispatcher._cache = _KernelCache(function)
        finally:
            numba.config.CACHE_DIR = users_folder
    return dispatcher


def brief_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that takes microseconds. It keeps the GIL, which would take longer to win back."""
    return kernel(function, nogil=False)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that only kernels call. It is cached as a part of them, and compiles faster with no wrappers."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)(function)


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A subroutine that is too long to gain from being inlined."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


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
