"""What differs between a path on disk and one in a bucket, for the code that finds a dataset's files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stoker.stores.disks import Disk
from stoker.stores.objects.bucket import Bucket
from stoker.stores.objects.paths import Entry, ObjectPath

Location = Path | ObjectPath
Volume = Disk | Bucket


def volume_of(root: Location) -> Volume:
    return Disk() if isinstance(root, Path) else root.bucket


def location(path: str | Location) -> Location:
    """An entry's `path`, which on disk is text as a `Path` for each is slow."""
    return Path(path) if isinstance(path, str) else path


@contextmanager
def entries_in(folder: str | Location) -> Iterator[Iterator[os.DirEntry[str] | Entry]]:
    if isinstance(folder, ObjectPath):
        yield folder.entries()
    else:
        with os.scandir(folder) as entries:
            yield entries


def stamps_at(paths: list[Location]) -> NDArray[np.int64]:
    """N x 3, for a few paths that may be in different places."""
    return np.concatenate([np.empty((0, 3), np.int64), *(volume_of(path).stamps([str(path)]) for path in paths)])


def relative(path: Location, root: Location) -> str:
    """The way from `root` to `path`, with forward slashes."""
    return os.path.relpath(str(path), str(root)).replace(os.sep, "/")


def is_inside(path: Location, folder: Location) -> bool:
    """By their names. A folder is inside itself."""
    return relative(path, folder).partition("/")[0] != ".."


def for_pyarrow(path: Location) -> object:
    return path if isinstance(path, Path) else path.open()
