"""Read files in the way that suits their disk: in turn from a fast one, and many at once from a slow one."""

import os
import stat
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from stoker.errors import BadImageError
from stoker.kernels.reading import WHOLE_FILE, read_files
from stoker.stores.bundles import BUNDLE_BYTES, CAN_READ_NATIVELY, Bundle, room_for

Place = tuple[str, int, int | None]  # a path, the offset in it, and the size if that is not all of it

MAX_FILE_BYTES = 2**30
NO_WAITING = getattr(os, "O_NONBLOCK", 0)  # opening a named pipe would wait for a writer; Windows has none
SLOW_SECONDS = 500e-6  # of waiting for each file, which is about as long as decoding it takes
LEAST_WAIT = 0.01
READERS = 256
BUNDLES_BETWEEN_PROBES, PROBED_FILES = 32, 4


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
    """Reads bundles of files. While reading waits long it uses many threads, and looks again now and then."""

    def __init__(self) -> None:
        self._is_slow, self._bundles_to_probe, self._mean_bytes = False, 0, float(BUNDLE_BYTES // PROBED_FILES)

    def read(self, places: Sequence[Place]) -> Bundle:
        """As many of the first of these as fit a bundle."""
        if (self._is_slow and self._bundles_to_probe > 0) or not CAN_READ_NATIVELY:
            self._bundles_to_probe -= 1
            count = max(1, int(BUNDLE_BYTES / self._mean_bytes))
            bundle = Bundle.of(list(_readers(os.getpid()).map(_contents_or_none, places[:count])))
        else:
            off_cpu_before = time.perf_counter() - time.thread_time()
            bundle = _read_in_turn(places[:PROBED_FILES] if self._is_slow else places)
            waited = time.perf_counter() - time.thread_time() - off_cpu_before
            # Winning the GIL back or waiting for a core can take milliseconds too, but only once for all the files.
            self._is_slow = waited > LEAST_WAIT + SLOW_SECONDS * len(bundle.sizes)
            self._bundles_to_probe = BUNDLES_BETWEEN_PROBES
        self._mean_bytes = max(bundle.sizes.mean(), 1.0)
        return bundle


def _read_in_turn(places: Sequence[Place]) -> Bundle:
    """In one call without the GIL. A path with a zero byte is left for `read_file` to refuse."""
    paths = os.fsencode("".join("\0" if "\0" in path else f"{path}\0" for path, _, _ in places))
    extents = np.array([(offset, WHOLE_FILE if size is None else size) for _, offset, size in places])
    data, sizes = room_for(BUNDLE_BYTES), np.empty(len(places), np.int64)
    flags = os.O_RDONLY | os.O_CLOEXEC | NO_WAITING
    return Bundle(data, sizes[: read_files(np.frombuffer(paths, np.uint8), flags, extents, data[:BUNDLE_BYTES], sizes)])


def _contents_or_none(place: Place) -> bytearray | None:
    try:
        contents = read_file(*place, BUNDLE_BYTES)
    except BadImageError:
        return None
    return contents if len(contents) < BUNDLE_BYTES else None


@cache
def _readers(_process: int) -> ThreadPoolExecutor:
    """A forked process needs a pool of its own. Threads start only as they are needed."""
    return ThreadPoolExecutor(READERS, "stoker-reader")
