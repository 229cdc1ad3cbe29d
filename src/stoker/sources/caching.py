"""Indexes that are kept in the cache folder until what they describe changes."""

import hashlib
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from stoker.storage import CACHE_REMEDY, cache_folder, locked, replacing

Arrays = dict[str, np.ndarray]


def cache_path(kind: str, *key: object) -> Path:
    return cache_folder() / kind / f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:24]}.npz"


def cached_arrays(path: Path, is_fresh: Callable[[Arrays], bool], make: Callable[[], Arrays]) -> Arrays:
    """Of several processes that find them stale, one makes them and the others wait."""

    def load() -> Arrays | None:
        try:
            with np.load(path) as file:
                saved = dict(file)
            return saved if is_fresh(saved) else None
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):  # not made yet, a folder is gone, or it is damaged
            return None

    if (arrays := load()) is None:
        with locked(path, CACHE_REMEDY):
            if (arrays := load()) is None:
                arrays = make()
                with replacing(path) as draft:
                    np.savez(draft, allow_pickle=False, **arrays)
    return arrays
