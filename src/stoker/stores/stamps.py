"""The one test of whether a file or a folder has changed."""

import os
import sys
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stoker.kernels.reading import STATUS_WORDS, c_paths, read_stamps

Stamp = tuple[int, int, int]  # the size, and the times of modification and of change in nanoseconds

MISSING: Stamp = (-1, 0, 0)
FEW_PATHS, PATHS_AT_ONCE = 8, 4096
MIXERS = np.array(
    [0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64
)  # odd, so each keeps all bits


def stamp(path: str | os.PathLike[str] | int) -> Stamp:
    """What tells this state of a path or an open file from any other, or `MISSING`.

    The change time is part of it because tools that copy files set the modification time back.
    """
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each file is slow)
    except OSError:
        return MISSING
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stamps(paths: Iterable[str | Path]) -> NDArray[np.int64]:
    """The stamps of N paths, as N x 3."""
    texts, parts = map(str, paths), [np.empty((0, 3), np.int64)]
    while part := list(islice(texts, PATHS_AT_ONCE)):
        found = np.full((len(part), 3), MISSING)
        if sys.platform == "linux" and len(part) > FEW_PATHS:  # `os.stat` would give up the GIL for each
            read_stamps(*c_paths(part), np.empty(STATUS_WORDS, np.int64), found)
        for row in np.flatnonzero(found[:, 0] < 0).tolist():
            found[row] = stamp(part[row])
        parts.append(found)
    return np.concatenate(parts)


def wait_out_tick(latest: Stamp) -> None:
    """Wait until a further change would get another stamp, before reading what is to be cached under this one.

    A file system's clock moves in ticks, and two changes within one tick leave the same times.
    """
    _, _, changed_ns = latest
    tick = 0.02 if changed_ns % 10**9 else 2
    age = time.time() - changed_ns / 10**9
    if 0 <= age < tick:
        time.sleep(tick - age)


def digest(found: NDArray[np.int64]) -> int:
    """One number for N x 3 stamps, under which to cache what is read from their files next."""
    _wait_out_latest(found)
    return xxh3_64_intdigest(found.tobytes())


def digests(found: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Such a number for each stamp."""
    _wait_out_latest(found)
    return (found.astype(np.uint64) * MIXERS).sum(1)


def _wait_out_latest(found: NDArray[np.int64]) -> None:
    if len(found):
        wait_out_tick(found[found[:, 2].argmax()].tolist())
