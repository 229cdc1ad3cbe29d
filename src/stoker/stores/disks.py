"""Read files in the way that suits their disk: in turn from a fast one, and many at once from a slow one."""

import math
import os
import stat
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import numpy as np
from numpy.typing import NDArray

from stoker.errors import BadImageError
from stoker.kernels.reading import FILE, NO_ROOM, UNREAD, WHOLE_FILE, c_paths, read_files
from stoker.stores.bundles import BUNDLE_BYTES, Bundle, room_for
from stoker.stores.spans import Extent, spans_of
from stoker.stores.stamps import stamps

Place = tuple[str, int, int | None]  # a path, the offset in it, and the size if that is not all of it

MAX_FILE_BYTES = 2**30
NO_WAITING = getattr(os, "O_NONBLOCK", 0)  # opening a named pipe would wait for a writer; Windows has none
SLOW_SECONDS = 300e-6  # of waiting for a file, which is over half of what decoding it takes
SECONDS_PER_BYTE = 1e-9  # for copying, which is no waiting
BUNDLE_SECONDS = 0.02  # the wait for a bundle that the number of its readers aims at
MOST_READERS, THREADS = 64, 512  # for one bundle, and for all


def read_file(
    path: str | os.PathLike[str], offset: int = 0, size: int | None = None, limit: int = MAX_FILE_BYTES
) -> bytearray:
    """A whole file, or `size` bytes of it from `offset` on; in any case no more than `limit`."""
    try:
        with open(path, "rb", buffering=0, opener=_open_at_once) as stream:
            if size is None:
                status = os.fstat(stream.fileno())
                if not stat.S_ISREG(status.st_mode):
                    raise BadImageError("it is a pipe or a device, not a file")
                size = status.st_size
            if size > MAX_FILE_BYTES:
                raise BadImageError("the file is larger than 1 GiB")
            if offset:
                stream.seek(offset)
            contents = bytearray(min(size, limit))
            del contents[stream.readinto(contents) :]
    except OSError as error:
        raise BadImageError(error.strerror) from error
    return contents


def _open_at_once(path: str, flags: int) -> int:
    return os.open(path, flags | NO_WAITING)


class Disk:
    """Reads bundles of files without the GIL, each with as many threads as the waits of the last one call for."""

    def __init__(self) -> None:
        self._wait = self._mean_bytes = 0.0

    @property
    def is_slow(self) -> bool:
        return self._wait > SLOW_SECONDS

    def read(self, places: Sequence[Place]) -> Bundle:
        """As many of the first of these as fit a bundle."""
        readers = 1
        if self.is_slow:
            places = places[: math.ceil(BUNDLE_BYTES / self._mean_bytes)]
            readers = min(math.ceil(len(places) * self._wait / BUNDLE_SECONDS), len(places), MOST_READERS)
        names, offsets, sizes = zip(*places, strict=True)
        files = np.zeros(len(places), FILE)
        paths, files["path"] = c_paths(names)
        files["offset"], files["size"] = offsets, NO_ROOM
        files["wanted"] = [WHOLE_FILE if size is None else size for size in sizes]
        data, counters = room_for(BUNDLE_BYTES), np.zeros(2, np.int64)

        def read() -> None:
            flags, scratch = os.O_RDONLY | os.O_CLOEXEC | NO_WAITING, np.empty(2, np.int64)
            read_files(paths, files, flags, time.CLOCK_MONOTONIC, counters, scratch, data[:BUNDLE_BYTES])

        helpers = [threads("reader").submit(read) for _ in range(readers - 1)]
        read()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        is_left = files["size"] == NO_ROOM
        files = files[: max(1, is_left.argmax())] if is_left.any() else files
        self._note_waits(files)
        return Bundle(data, files["start"], np.maximum(files["size"], UNREAD))

    def read_one(self, place: Place, limit: int = MAX_FILE_BYTES) -> bytearray:
        return read_file(*place, limit)

    def stamps(self, paths: Iterable[str]) -> NDArray[np.int64]:
        return stamps(paths)

    def bytes_held(self, places: Sequence[Place]) -> int:
        """What is read ahead goes into the system's cache, and not into this process."""
        return 0

    def read_ahead(self, places: Sequence[Place], checksums: Sequence[int] | None = None) -> None:
        """Have the system fetch those that are parts of larger files, in a few long reads."""
        if not hasattr(os, "posix_fadvise"):  # macOS and Windows lack it
            return
        for span in spans_of(Extent(path, offset, offset + size) for path, offset, size in places if size):
            with suppress(OSError), open(span.path, "rb", buffering=0, opener=_open_at_once) as file:
                os.posix_fadvise(file.fileno(), span.start, span.stop - span.start, os.POSIX_FADV_WILLNEED)

    def _note_waits(self, files: NDArray[np.void]) -> None:
        """By the median, as a thread may lose its core during any one read."""
        waits = np.sort(files["nanoseconds"] * 1e-9 - files["size"] * SECONDS_PER_BYTE)
        self._mean_bytes = max(files["size"].sum() / len(files), 1.0)
        self._wait = waits[(len(waits) - 1) // 2]


def threads(job: str, most: int = THREADS) -> ThreadPoolExecutor:
    """This process's pool for one kind of waiting. Its threads start only as they are needed."""
    return _pool(job, most, os.getpid())


@cache
def _pool(job: str, most: int, _process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(most, f"stoker-{job}")
