"""The relative paths of many files, as a few arrays. Millions of Python strings would cost far more."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Names:
    """Paths in groups, one for each folder.

    Attributes:
        folders: each group's path. The top one is "".
        group_ends: for each group, the number of files up to its end.
        text, name_ends: the files' own names as one run of bytes, and where each ends in it.
    """

    folders: NDArray[np.str_]
    group_ends: NDArray[np.int64]
    text: NDArray[np.uint8]
    name_ends: NDArray[np.int64]

    @classmethod
    def of(cls, names: Iterable[str]) -> Self:
        """All in one group."""
        encoded = list(map(os.fsencode, names))
        ends = np.cumsum(list(map(len, encoded)), dtype=np.int64)
        return cls(np.array([""]), np.array([len(encoded)]), np.frombuffer(b"".join(encoded), np.uint8), ends)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["folders"], arrays["group_ends"], arrays["names"], arrays["name_ends"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """These keys are part of the pack format."""
        return {"folders": self.folders, "group_ends": self.group_ends, "names": self.text, "name_ends": self.name_ends}

    def __len__(self) -> int:
        return len(self.name_ends)

    def __getitem__(self, file: int) -> str:
        folder = self.folders[self.group(file)]
        return f"{folder}/{self.base_name(file)}" if folder else self.base_name(file)

    def __iter__(self) -> Iterator[str]:
        """Several times faster than one by one."""
        for group, folder in enumerate(self.folders.tolist()):
            prefix = f"{folder}/" if folder else ""
            yield from (prefix + name for name in self.base_names(group))

    @property
    def group_sizes(self) -> NDArray[np.int64]:
        return np.diff(self.group_ends, prepend=0)

    def group(self, file: int) -> int:
        return bisect_right(self._group_ends, file)

    def base_name(self, file: int) -> str:
        return os.fsdecode(self.text[self.name_ends[file - 1] if file else 0 : self.name_ends[file]].tobytes())

    def base_names(self, group: int) -> list[str]:
        """The names of one group's files."""
        first, stop = self._group_ends[group - 1] if group else 0, self._group_ends[group]
        start = int(self.name_ends[first - 1]) if first else 0
        ends = (self.name_ends[first:stop] - start).tolist()
        text = self.text[start : start + max(ends, default=0)].tobytes()
        return [os.fsdecode(text[begin:end]) for begin, end in pairwise([0, *ends])]

    def base_names_of(self, files: NDArray[np.int64]) -> list[str]:
        """Several times faster than one by one."""
        ends, text = self.name_ends[files], self.text.data
        starts = np.where(files > 0, self.name_ends[files - 1], 0)
        encoded = [text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
        names = os.fsdecode(b"\0".join(encoded)).split("\0")
        return names if len(names) == len(files) else list(map(self.base_name, files.tolist()))

    def take(self, files: NDArray[np.int64]) -> Self:
        """The names of these files, which must be in rising order."""
        lengths = np.diff(self.name_ends, prepend=0)[files]
        ends = lengths.cumsum()
        text = self.text[np.repeat(self.name_ends[files] - ends, lengths) + np.arange(lengths.sum())]
        return type(self)(self.folders, files.searchsorted(self.group_ends), text, ends)

    @cached_property
    def _group_ends(self) -> list[int]:
        return self.group_ends.tolist()  # NumPy takes microseconds to give one item
