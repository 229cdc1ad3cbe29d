"""Indexes that are kept in the cache folder until what they describe changes."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from stoker.errors import DataError
from stoker.storage import cache_folder, locked, remove_drafts, replacing, warn_cache_is_unwritable
from stoker.stores.array_files import MAPPED_BYTES, read_arrays, write_arrays

Arrays = dict[str, np.ndarray]


def cache_path(kind: str, *key: object) -> Path:
    return cache_folder() / kind / f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:24]}.npz"


def cached_arrays(path: Path, is_fresh: Callable[[Arrays], bool], make: Callable[[], Arrays]) -> Arrays:
    """The arrays saved at `path`, or new ones from `make` if those are missing, stale or damaged.

    Of several processes, one makes them and the others wait. If they cannot be saved, each makes its own.
    """
    if (arrays := _load(path, is_fresh)) is not None:
        return arrays
    with ExitStack() as held:
        try:
            held.enter_context(locked(path, remedy=""))
        except DataError as error:
            warn_cache_is_unwritable(error.__cause__)
            return make()
        if (arrays := _load(path, is_fresh)) is None:
            arrays = make()
            if _save(path, arrays) and any(array.nbytes >= MAPPED_BYTES for array in arrays.values()):
                return _load(path, lambda _: True) or arrays  # so that this process shares them too
        return arrays


def cached_for(path: Path, version: int, make: Callable[[], Arrays]) -> Arrays:
    """`cached_arrays` for what stays right as long as `version`, a 64-bit digest of its inputs, is the same."""
    return cached_arrays(
        path, lambda saved: saved["version"] == version, lambda: make() | {"version": np.array(version, np.uint64)}
    )


def _load(path: Path, is_fresh: Callable[[Arrays], bool]) -> Arrays | None:
    try:
        saved = read_arrays(path)
        return saved if is_fresh(saved) else None
    except Exception:  # zipfile and NumPy raise many kinds for a damaged file
        return None


def _save(path: Path, arrays: Arrays) -> bool:
    try:
        remove_drafts(path)
        with replacing(path) as draft:
            write_arrays(draft, arrays)
    except OSError as error:
        warn_cache_is_unwritable(error)
        return False
    return True
