"""The image files under a folder or in a tar, as a few arrays. Millions of Python strings would cost far more."""

import os
import stat
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stoker.errors import DataError
from stoker.sources import jpeg
from stoker.sources.decoding import Decoding, ImageFile, OpenImage, orientation_in, size_by_pillow
from stoker.sources.image_errors import BadImageError, ImageError
from stoker.sources.stamps import MISSING, stamps

MAX_FILE_BYTES = 2**30
NO_WAITING = getattr(os, "O_NONBLOCK", 0)  # opening a named pipe would wait for a writer; Windows has none
HEADER_BYTES = (4096, 2**17)  # most headers end within the first; a camera's has a thumbnail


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

    def relative_paths(self) -> list[str]:
        """Of all files, several times faster than one by one."""
        names, prefixes = self.names.tobytes(), [f"{folder}/" if folder else "" for folder in self.folders.tolist()]
        groups = np.repeat(np.arange(len(prefixes)), self.group_sizes).tolist()
        spans = pairwise([0, *self.name_ends.tolist()])
        return [
            prefixes[group] + os.fsdecode(names[start:end]) for group, (start, end) in zip(groups, spans, strict=True)
        ]

    def take(self, files: NDArray[np.int64]) -> Self:
        """The listing of these files, which must be in rising order."""
        lengths = np.diff(self.name_ends, prepend=0)[files]
        ends = lengths.cumsum()
        return replace(
            self,
            group_ends=files.searchsorted(self.group_ends),
            names=self.names[np.repeat(self.name_ends[files] - ends, lengths) + np.arange(lengths.sum())],
            name_ends=ends,
            extents=self.extents[files] if len(self.extents) else self.extents,
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "root"}

    def locate(self, file: int) -> tuple[str, int, int | None]:
        """The path to open, the offset in it, and the size if that is not all of it."""
        path, is_tar = self._homes[self._group(file)]
        if not is_tar:
            return path + self.name(file), 0, None
        offset, size = self.extents[file].tolist()
        return path, offset, size

    def broken_links(self) -> list[Path]:
        """The links that led nowhere when it was made, other than those named like images."""
        return [self.root / path for path in self.watched[(self.stamps == MISSING).all(1)].tolist()]

    def file_stamps(self, files: Iterable[int] | None = None) -> NDArray[np.int64]:
        """N x 3 stamps that change if any of these files does; by default of all.

        Overwriting a file leaves its folder's stamp, and so the listing, as it was.
        """
        if files is not None:
            return stamps(dict.fromkeys(self.locate(file)[0] for file in files))
        return stamps(self._paths_on_disk())

    def _paths_on_disk(self) -> Iterator[str]:
        names, name_ends = self.names.tobytes(), [0, *self.name_ends.tolist()]
        for (path, is_tar), (first, stop) in zip(self._homes, pairwise([0, *self._ends]), strict=True):
            if is_tar:
                yield path
            else:
                yield from (
                    path + os.fsdecode(names[start:end]) for start, end in pairwise(name_ends[first : stop + 1])
                )

    def describe(self, file: int) -> str:
        tar = self.tars[self._group(file)]
        return f"{self.relative_path(file)} in {self.root / tar}" if tar else str(self.root / self.relative_path(file))

    def error_for(self, file: int, fault: ImageError) -> DataError:
        """The message for the user, which names the file."""
        return DataError(f"Cannot read {self.describe(file)}: {fault}.\n{fault.remedy}")

    def faults(self, decoding: Decoding) -> dict[int, str] | None:
        """What is wrong with each bad image, if that is known without decoding them all."""
        return None

    def read_ahead(self, files: NDArray[np.int64]) -> None:
        """Told which files are about to be opened."""

    def open(self, file: int, decoding: Decoding) -> OpenImage:
        return ImageFile(self.read(file), decoding)

    def read(self, file: int, limit: int = MAX_FILE_BYTES) -> bytearray:
        path, offset, size = self.locate(file)
        try:
            with open(path, "rb", buffering=0, opener=_open_at_once) as stream:
                status = os.fstat(stream.fileno()) if size is None else None
                if status and not stat.S_ISREG(status.st_mode):
                    raise BadImageError("it is a pipe or a device, not a file")
                size = status.st_size if status else size or 0
                if size > MAX_FILE_BYTES:
                    raise BadImageError("the file is larger than 1 GiB")
                if offset:
                    stream.seek(offset)
                contents = bytearray(min(size, limit))
                del contents[stream.readinto(contents) :]
        except OSError as error:
            raise BadImageError(error.strerror) from error
        return contents

    def stored_size(self, file: int) -> tuple[int, int, int]:
        """The height, width and EXIF orientation in a file's header. The size is 0 if it cannot be read."""
        try:
            for limit in HEADER_BYTES:
                if header := jpeg.read_header(self.read(file, limit), whole=False):
                    return header.height, header.width, orientation_in(header.exif)
            return size_by_pillow(self.read(file))
        except BadImageError:
            return 0, 0, 1

    def _group(self, file: int) -> int:
        return bisect_right(self._ends, file)

    # Plain lists, as NumPy takes microseconds to give one item.

    @cached_property
    def _ends(self) -> list[int]:
        return self.group_ends.tolist()

    @cached_property
    def _homes(self) -> list[tuple[str, bool]]:
        """Each group's folder, with its slash, or else its tar."""
        groups = zip(self.folders.tolist(), self.tars.tolist(), strict=True)
        return [
            (str(self.root / tar), True) if tar else (f"{self.root}/{folder or '.'}/", False) for folder, tar in groups
        ]


def _open_at_once(path: str, flags: int) -> int:
    return os.open(path, flags | NO_WAITING)
