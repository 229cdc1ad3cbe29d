"""Images in any order, each a file of its own or a part of a larger one, such as a tar or a Parquet file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stoker.errors import BadImageError
from stoker.extras import extra
from stoker.kernels.snappy import expand_all
from stoker.stores.bundles import BUNDLE_BYTES, CAN_READ_NATIVELY, Bundle, room_for
from stoker.stores.disks import MAX_FILE_BYTES, Place
from stoker.stores.files import Files, Listing
from stoker.stores.locations import Location, Volume
from stoker.stores.names import Names
from stoker.stores.stamps import digests

OWN_FILE, WHOLE = -1, -1
CODECS = ("uncompressed", "snappy", "zstd", "gzip", "brotli", "lz4_raw")  # as pyarrow names them
PLAIN, SNAPPY = range(2)
KEPT_PAGES = 4

# A place among the containers, or OWN_FILE; and the bytes there, or WHOLE.
EXTENT = np.dtype([("container", np.int32), ("offset", np.int64), ("size", np.int32)])
# Those bytes expand to `expanded`, of which the image takes `length` from `skip` on.
COMPRESSION = np.dtype([("codec", np.uint8), ("skip", np.int32), ("length", np.int32), ("expanded", np.int32)])


@dataclass(kw_only=True, eq=False)
class Members(Files):
    """A store that an index describes.

    Attributes:
        containers: the paths from `root` of the files that hold images.
        extents: an `EXTENT` for each image.
        compression: a `COMPRESSION` for each, or empty if none is compressed.
    """

    root: Location
    names: Names = field()
    containers: NDArray[np.str_]
    extents: NDArray[np.void]
    compression: NDArray[np.void] = field(default_factory=lambda: np.empty(0, COMPRESSION))

    @classmethod
    def among(cls, listing: Listing, files: Sequence[int | str]) -> Self:
        """These of a listing's files. Text in place of a number is a path from its root."""
        numbers = np.array([-1 if isinstance(file, str) else file for file in files], np.int64)
        listed, extents = list(listing.names), np.zeros(len(files), EXTENT)
        extents["container"], extents["size"] = OWN_FILE, WHOLE
        containers = np.unique(listing.tars)
        if len(listing.extents):
            tars = listing.tars[listing.names.group_ends.searchsorted(numbers, "right")]
            rows = np.flatnonzero((tars != "") & (numbers >= 0))
            extents["container"][rows] = containers.searchsorted(tars[rows])
            extents["offset"][rows], extents["size"][rows] = listing.extents[numbers[rows]].T
        names = Names.of(file if isinstance(file, str) else listed[file] for file in files)
        return cls(root=listing.root, names=names, containers=containers, extents=extents)

    @classmethod
    def from_arrays(cls, root: Location, arrays: Mapping[str, np.ndarray]) -> Self:
        own = {name: arrays[name] for name in ("containers", "extents", "compression")}
        return cls(root=root, names=Names.from_arrays(arrays), **own)

    def to_arrays(self) -> dict[str, np.ndarray]:
        own = {"containers": self.containers, "extents": self.extents, "compression": self.compression}
        return self.names.to_arrays() | own

    def take(self, files: NDArray[np.int64]) -> Self:
        """The store of these images, which must be in rising order."""
        compression = self.compression[files] if len(self.compression) else self.compression
        return replace(self, names=self.names.take(files), extents=self.extents[files], compression=compression)

    def places(self, ids: NDArray[np.int64]) -> list[Place]:
        root, containers = str(self.root), self._container_paths
        return [
            (f"{root}/{self.name(sample)}", 0, None)
            if container == OWN_FILE
            else (containers[container], offset, None if size == WHOLE else size)
            for sample, (container, offset, size) in zip(ids.tolist(), self.extents[ids].tolist(), strict=True)
        ]

    def read(self, sample: int, limit: int = MAX_FILE_BYTES) -> bytearray:
        codec, skip, length, expanded = self.compression.item(sample) if len(self.compression) else (PLAIN, 0, 0, 0)
        if codec == PLAIN:
            return super().read(sample, limit)
        place, length = self.locate(sample), min(length, limit)
        if codec != SNAPPY:
            version = int(digests(self._volume.stamps([place[0]]))[0])
            page = _expanded_page(_Page(place, version, CODECS[codec], expanded, self._volume))
            return bytearray(page[skip : skip + length])
        bundle = _expanded(Bundle.of([self._volume.read_one(place)]), np.array([skip]), np.array([length]))
        if bundle.sizes[0] < 0:
            raise BadImageError("its compressed bytes are damaged")
        return bytearray(bundle.contents(0))

    def read_bundle(self, ids: NDArray[np.int64]) -> Bundle | None:
        if not CAN_READ_NATIVELY:
            return None
        if not len(self.compression):
            return self._volume.read(self.places(ids))
        rows = self.compression[ids]
        if (rows["codec"] != SNAPPY).any():
            return None
        skips, lengths = rows["skip"].astype(np.int64), rows["length"].astype(np.int64)
        count = max(1, int((skips + lengths).cumsum().searchsorted(BUNDLE_BYTES)))
        bundle = self._volume.read(self.places(ids[:count]))
        return _expanded(bundle, skips[: len(bundle.sizes)], lengths[: len(bundle.sizes)])

    @property
    def _reads_its_own_way(self) -> bool:
        return False

    def _paths_on_disk(self) -> Iterator[str]:
        yield from (self._container_paths[each] for each in np.unique(self.extents["container"]) if each != OWN_FILE)
        yield from (path for path, _, _ in self.places(np.flatnonzero(self.extents["container"] == OWN_FILE)))

    @cached_property
    def _container_paths(self) -> list[str]:
        return [str(self.root / container) for container in self.containers.tolist()]


def _expanded(tags: Bundle, skips: NDArray[np.int64], lengths: NDArray[np.int64]) -> Bundle:
    ends, done = (skips + lengths).cumsum(), np.empty(len(skips), np.bool_)
    data = room_for(max(int(ends[-1]), BUNDLE_BYTES))
    expand_all(tags.data, tags.starts.copy(), tags.sizes, ends, data, done)
    return Bundle(data, ends - lengths, np.where(done & (lengths > 0), lengths, -1))


def decompressed(contents: bytes | bytearray, codec: str, size: int) -> bytes:
    """It raises OSError for damaged bytes."""
    return extra("pyarrow", "Parquet").decompress(contents, size, codec, asbytes=True)


@dataclass(frozen=True)
class _Page:
    place: Place
    version: int
    codec: str
    size: int
    volume: Volume = field(compare=False)


@lru_cache(KEPT_PAGES)
def _expanded_page(page: _Page) -> bytes:
    try:
        return decompressed(page.volume.read_one(page.place), page.codec, page.size)
    except OSError as error:
        raise BadImageError(f"its compressed bytes are damaged ({error})") from error
