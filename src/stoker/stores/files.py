"""Image files, read where they lie: named one by one, or listed under a folder or in tars."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stoker.stores.bundles import CAN_READ_NATIVELY, Bundle
from stoker.stores.disks import MAX_FILE_BYTES, Place
from stoker.stores.locations import Location
from stoker.stores.names import Names
from stoker.stores.placed import PlacedStore
from stoker.stores.stamps import MISSING, digest, digests


class Files(PlacedStore):
    """The image files at these paths, in this order. They are named from the folder that holds them all."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        full_paths = [os.path.abspath(path) for path in paths]  # noqa: PTH100 (a Path for each is slow)
        folder = os.path.commonpath({os.path.dirname(path) for path in full_paths} or {Path.cwd()})  # type: ignore[arg-type] # noqa: PTH120
        self.root = Path(folder)
        self.names = Names.of(path.removeprefix(folder).lstrip(os.sep) for path in full_paths)

    def __len__(self) -> int:
        return len(self.names)

    def read(self, sample: int, limit: int = MAX_FILE_BYTES) -> bytearray:
        return self._volume.read_one(self.locate(sample), limit)

    def read_bundle(self, ids: NDArray[np.int64]) -> Bundle | None:
        return self._volume.read(self.places(ids)) if CAN_READ_NATIVELY and not self._reads_its_own_way else None

    @property
    def is_slow(self) -> bool:
        return self._volume.is_slow

    @property
    def _reads_its_own_way(self) -> bool:
        """As a user's subclass may."""
        return type(self).read is not Files.read

    def name(self, sample: int) -> str:
        return self.names[sample]

    def describe(self, sample: int) -> str:
        return str(self.root / self.name(sample))

    def places(self, ids: NDArray[np.int64]) -> list[Place]:
        root = str(self.root)
        return [(f"{root}/{self.name(sample)}", 0, None) for sample in ids.tolist()]

    def version(self, ids: NDArray[np.int64] | None = None) -> int:
        if ids is None:
            return digest(self._volume.stamps(self._paths_on_disk()))
        return digest(self._volume.stamps(dict.fromkeys(path for path, _, _ in self.places(ids))))

    def versions(self, ids: NDArray[np.int64]) -> NDArray[np.uint64] | None:
        if self._reads_its_own_way:
            return None
        return digests(self._volume.stamps(path for path, _, _ in self.places(ids)))

    def source_of(self, sample: int) -> int:
        path, offset, _ = self.locate(sample)
        return xxh3_64_intdigest(ascii((path, offset, *self._volume.stamps([path])[0].tolist())).encode())

    def _paths_on_disk(self) -> Iterator[str]:
        return (f"{self.root}/{name}" for name in self.names)


@dataclass(kw_only=True, eq=False)
class Listing(Files):
    """The images under a folder or in a tar, in the order of their paths as those would be with all tars unpacked.

    Attributes:
        tars: for each group of `names`, the path from `root` of the tar that holds it, or "".
        extents: for each file its offset and size in its tar, if there is any tar.
        watched, stamps: the paths whose change would change the listing, and their stamps when it was made.
    """

    root: Location
    names: Names = field()
    tars: NDArray[np.str_]
    extents: NDArray[np.int64]
    watched: NDArray[np.str_]
    stamps: NDArray[np.int64]

    def take(self, files: NDArray[np.int64]) -> Self:
        """The listing of these files, which must be in rising order."""
        extents = self.extents[files] if len(self.extents) else self.extents
        return replace(self, names=self.names.take(files), extents=extents)

    def broken_links(self) -> list[Location]:
        """The links that led nowhere when it was made, other than those named like images."""
        return [self.root / path for path in self.watched[(self.stamps == MISSING).all(1)].tolist()]

    def describe(self, sample: int) -> str:
        tar = self.tars[self.names.group(sample)]
        return f"{self.name(sample)} in {self.root / tar}" if tar else super().describe(sample)

    def places(self, ids: NDArray[np.int64]) -> list[Place]:
        homes = [self._homes[group] for group in self.names.group_ends.searchsorted(ids, "right").tolist()]
        extents = self.extents[ids].tolist() if len(self.extents) else [(0, 0)] * len(ids)
        return [
            (path, offset, size) if is_tar else (path + name, 0, None)
            for (path, is_tar), name, (offset, size) in zip(homes, self.names.base_names_of(ids), extents, strict=True)
        ]

    def _paths_on_disk(self) -> Iterator[str]:
        for group, (path, is_tar) in enumerate(self._homes):
            yield from [path] if is_tar else (path + name for name in self.names.base_names(group))

    @cached_property
    def _homes(self) -> list[tuple[str, bool]]:
        """Each group's folder, with its slash, or else its tar."""
        groups = zip(self.names.folders.tolist(), self.tars.tolist(), strict=True)
        return [
            (str(self.root / tar), True) if tar else (f"{self.root}/{folder or '.'}/", False) for folder, tar in groups
        ]
