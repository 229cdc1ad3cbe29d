"""The image files under a folder or in a tar, as a few arrays. Millions of Python strings would cost far more."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Listing:
    """Files in groups, one for each folder, in the order of their paths. It is saved field by field.

    Attributes:
        folders: each group's path from `root`, as it would be with all tars unpacked. The top one is "".
        tars: for each group, the path from `root` of the tar that holds it, or "".
        group_ends: for each group, the number of files up to its end.
        names, name_ends: the files' names as one run of bytes, and where each ends in it.
        extents: for each file its offset and size in its tar, if there is any tar.
        watched, stamps: the paths whose change would change the listing, and their `stamp` when it was made.
    """

    root: Path
    folders: NDArray[np.str_]
    tars: NDArray[np.str_]
    group_ends: NDArray[np.int64]
    names: NDArray[np.uint8]
    name_ends: NDArray[np.int64]
    extents: NDArray[np.int64]
    watched: NDArray[np.str_]
    stamps: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.name_ends)

    @property
    def group_sizes(self) -> NDArray[np.int64]:
        return np.diff(self.group_ends, prepend=0)

    def name(self, file: int) -> str:
        return os.fsdecode(self.names[self.name_ends[file - 1] if file else 0 : self.name_ends[file]].tobytes())

    def relative_path(self, file: int) -> str:
        folder = self.folders[self._group(file)]
        return f"{folder}/{self.name(file)}" if folder else self.name(file)

    def locate(self, file: int) -> tuple[str, int, int | None]:
        """The path to open, the offset in it, and the size if that is not all of it."""
        group = self._group(file)
        if not self.tars[group]:
            return f"{self.root}/{self.folders[group] or '.'}/{self.name(file)}", 0, None
        offset, size = self.extents[file].tolist()
        return str(self.root / self.tars[group]), offset, size

    def describe(self, file: int) -> str:
        tar = self.tars[self._group(file)]
        return f"{self.relative_path(file)} in {self.root / tar}" if tar else str(self.root / self.relative_path(file))

    def _group(self, file: int) -> int:
        return int(self.group_ends.searchsorted(file, "right"))


def stamp(status: os.stat_result) -> tuple[int, int]:
    """The change time is there because tools that copy a folder set its modification time back."""
    return status.st_mtime_ns, status.st_ctime_ns
