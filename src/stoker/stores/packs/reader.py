"""Open a pack, and read its images."""

import json
import os
import threading
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stoker.errors import BadImageError, DataError
from stoker.kernels.reading import advise, read_extents
from stoker.stores.array_files import arrays_under
from stoker.stores.base import Item, Store, Stored
from stoker.stores.bundles import BUNDLE_BYTES, CAN_READ_NATIVELY, Bundle, room_for, starts_in_turn
from stoker.stores.disks import Place
from stoker.stores.locations import Location
from stoker.stores.names import Names
from stoker.stores.objects.bucket import Bucket
from stoker.stores.objects.windows import Window
from stoker.stores.packs.format import Encoding, PackedImage, shard_name
from stoker.stores.packs.index import REMEDY, read_index, read_manifest
from stoker.stores.placed import PlacedStore
from stoker.stores.stamps import stamp


class Pack:
    """An open pack, which stays one consistent pack whatever happens to its files. On disk, its shards are held open.

    Args:
        expected: the checksums that the pack had when another process opened it.

    Attributes:
        version: of its format.
        about: the settings, the shards' sizes, each split's number of images, and what describes the targets.
        records: a `RECORD` for each image of each split in turn.
        ids: the numbers from 0, as many as its largest split has images.
    """

    def __init__(self, root: Location, expected: dict[str, int] | None = None) -> None:
        self.root = root
        self.version, self._checksums = read_manifest(root)
        if expected not in (None, self._checksums):
            raise DataError(f"The pack {root} was replaced while it was in use.\nStart the run again.")
        self._index = read_index(root, self._checksums)
        self.records, self.ids = self._index["records"], self._index["ids"]
        self.about: dict[str, Any] = json.loads(self._index["about"].tobytes())
        self._descriptors: list[int] = []
        weakref.finalize(self, _close_all, self._descriptors)
        if isinstance(root, Path):
            for shard in range(len(self.about["shards"])):
                self._open(root, shard)
        self._stamps = list(map(stamp, self._descriptors))
        self._verified = np.zeros(len(self.records), np.bool_)

    def __reduce__(self) -> tuple[type, tuple[Location, dict[str, int]]]:
        return Pack, (self.root, self._checksums)

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return arrays_under(self._index, prefix)

    def split(self, name: str) -> "PackedSplit":
        return (PackedSplit if isinstance(self.root, Path) else _RemoteSplit)(self, name)

    def contents(self, record: int, start: int = 0, stop: int | None = None) -> NDArray[np.uint8]:
        """A record's bytes, or a part of them.

        Only a part of a record that has been checked, from a shard that has not changed since, is read unchecked.
        """
        shard, offset, size, checksum, *_ = self.records.item(record)
        if shard >= len(self._descriptors) or offset + size > self.about["shards"][shard]:
            raise self.damaged(record, "its entry is not valid")
        descriptor, stop = self._descriptors[shard], size if stop is None else stop
        try:
            if self._verified[record] and stop - start < size:
                part = _read_at(descriptor, stop - start, offset + start)
                if stamp(descriptor) == self._stamps[shard]:
                    return np.frombuffer(part, np.uint8)
            whole = _read_at(descriptor, size, offset)
        except OSError as error:
            raise self.damaged(record, error.strerror) from error
        if len(whole) < size:
            raise self.damaged(record, "the file is cut off")
        if xxh3_64_intdigest(whole) != checksum:
            raise self.damaged(record, "it does not match its checksum")
        self._verified[record] = True
        return np.frombuffer(whole, np.uint8)[start:stop]

    def read_ahead(self, records: NDArray[np.int64]) -> None:
        """Have the system fetch all these at once."""
        if hasattr(os, "posix_fadvise"):  # macOS and Windows lack it
            advise(self._extents(self.records[records]), os.POSIX_FADV_WILLNEED)

    def read_bundle(self, records: NDArray[np.int64]) -> Bundle:
        """As many of the first as fit. One that cannot be read here is left for `contents`, which names the fault."""
        self.read_ahead(records)
        rows = self.records[records]
        extents = self._extents(rows)
        if self.about["settings"]["mode"] == "raw":
            extents[~self._verified[records], 0] = -1
            none = np.full(len(rows), -1)
            return Bundle(room_for(0), none, none, rows, extents, partial(self._are_unchanged, rows))
        extents[extents[:, 2] > BUNDLE_BYTES, 2] = 0
        ends = extents[:, 2].cumsum()
        count = ends.searchsorted(BUNDLE_BYTES, "right")
        data, sizes = room_for(ends[count - 1]), np.empty(count, np.int64)
        read_extents(extents[:count], data, sizes)
        bundle = Bundle(data, starts_in_turn(sizes), sizes, rows[:count])
        is_trusted = self._verified[records[:count]] & self._are_unchanged(rows[:count])
        for place in np.flatnonzero(~is_trusted & (bundle.sizes > 0)).tolist():
            if xxh3_64_intdigest(bundle.contents(place)) != rows["checksum"][place]:
                raise self.damaged(int(records[place]), "it does not match its checksum")
            self._verified[records[place]] = True
        return bundle

    def _are_unchanged(self, rows: NDArray[np.void]) -> bool:
        """Whether these records' shards are as they were when the pack was opened."""
        shards = set(rows["shard"].tolist()).intersection(range(len(self._descriptors)))
        return all(stamp(self._descriptors[shard]) == self._stamps[shard] for shard in shards)

    def _extents(self, rows: NDArray[np.void]) -> NDArray[np.int64]:
        """Each record's descriptor, or -1 if it has none, its offset and its size."""
        descriptors = np.array([*self._descriptors, -1])[np.minimum(rows["shard"], len(self._descriptors))]
        return np.column_stack([descriptors, rows["offset"].astype(np.int64), rows["size"]])

    def damaged(self, record: int, cause: object) -> DataError:
        shard = self.root / shard_name(int(self.records["shard"][record]))
        return DataError(f"Record {record} in {shard} is damaged: {cause}.\n{REMEDY}")

    def _open(self, root: Path, shard: int) -> None:
        try:
            self._descriptors.append(os.open(root / shard_name(shard), os.O_RDONLY | getattr(os, "O_BINARY", 0)))
        except OSError as error:
            raise self.damaged(int(self.records["shard"].searchsorted(shard)), error.strerror) from error
        length = os.fstat(self._descriptors[shard]).st_size
        if length < self.about["shards"][shard]:
            lost = (self.records["shard"] == shard) & (self.records["offset"] + self.records["size"] > length)
            raise self.damaged(int(lost.argmax()), f"the file is cut off after {length:,} bytes")


class PackedSplit(PlacedStore):
    """The images of one split of a pack."""

    def __init__(self, pack: Pack, split: str) -> None:
        self.root, self._pack = pack.root, pack
        self.names = Names.from_arrays(pack.arrays(f"{split}/files/"))
        counts = pack.about["splits"]
        self._first = sum(list(counts.values())[: list(counts).index(split)])

    def __len__(self) -> int:
        return len(self.names)

    def read(self, sample: int) -> Stored:
        pack, record = self._pack, self._first + sample
        _, _, size, _, encoding, height, width, orientation, _ = pack.records.item(record)
        if encoding == Encoding.BAD:
            raise BadImageError(self._contents(record).tobytes().decode(errors="replace"))
        if encoding == Encoding.FILE:
            return self._contents(record).data
        is_raw = encoding == Encoding.RAW and size == 3 * height * width
        if not (height and width and 1 <= orientation <= 8 and (is_raw or encoding == Encoding.CUTTABLE)):
            raise pack.damaged(record, "its entry is not valid")
        read, damaged = partial(self._contents, record), partial(pack.damaged, record)
        return PackedImage(encoding, height, width, orientation, read, damaged)

    def fetch(self, ids: NDArray[np.int64], keys: NDArray[np.uint64]) -> Iterator[Item]:
        self._pack.read_ahead(self._first + ids)
        return super().fetch(ids, keys)

    def read_bundle(self, ids: NDArray[np.int64]) -> Bundle | None:
        return self._pack.read_bundle(self._first + ids) if CAN_READ_NATIVELY else None

    def places(self, ids: NDArray[np.int64]) -> list[Place]:
        rows = self._pack.records[self._first + ids][["shard", "offset", "size"]].tolist()
        root = str(self.root)
        return [(f"{root}/{shard_name(shard)}", offset, size) for shard, offset, size in rows]

    def _contents(self, record: int, start: int = 0, stop: int | None = None) -> NDArray[np.uint8]:
        return self._pack.contents(record, start, stop)

    def name(self, sample: int) -> str:
        return self.names[sample]

    def describe(self, sample: int) -> str:
        return f"{self.name(sample)} in the pack {self.root}"

    def version(self, ids: NDArray[np.int64] | None = None) -> int:
        return 0  # an open pack gives the images that it had, or an error

    def versions(self, ids: NDArray[np.int64]) -> NDArray[np.uint64] | None:
        return None if self._pack.about["settings"]["mode"] == "raw" else np.zeros(len(ids), np.uint64)

    def suspects(self, max_pixels: int) -> NDArray[np.int64]:
        """The packer has tried them all."""
        rows = self._pack.records[self._first : self._first + len(self)]
        too_large = rows["height"].astype(np.float64) * rows["width"] > max_pixels
        return np.flatnonzero((rows["encoding"] == Encoding.BAD) | too_large)

    @property
    def faster_form(self) -> str | None:
        mode = {"exact": "jpeg", "jpeg": "raw"}.get(self._pack.about["settings"]["mode"])
        return mode and f"A pack with pack.mode={mode} pack.max_side=500 loads faster, at some loss of detail."


class _RemoteSplit(PackedSplit):
    """In a bucket, each record is checked against its checksum as it arrives."""

    def read_ahead(self, ids: NDArray[np.int64]) -> Window:
        window = self._volume.read_ahead(self.places(ids), self._pack.records["checksum"][self._first + ids].tolist())
        assert window is not None
        return window

    def fetch(self, ids: NDArray[np.int64], keys: NDArray[np.uint64]) -> Iterator[Item]:
        return Store.fetch(self._holding(ids), ids, keys)

    def read_bundle(self, ids: NDArray[np.int64]) -> Bundle | None:
        if self._pack.about["settings"]["mode"] == "raw":
            return None
        bundle = self._holding(ids)._volume.read(self.places(ids))
        return bundle._replace(packed=self._pack.records[self._first + ids[: len(bundle.sizes)]])

    def _contents(self, record: int, start: int = 0, stop: int | None = None) -> NDArray[np.uint8]:
        ids = np.array([record - self._first])
        return np.frombuffer(self._holding(ids)._volume.read_one(self.places(ids)[0]), np.uint8)[start:stop]

    def _holding(self, ids: NDArray[np.int64]) -> Self:
        assert isinstance(self._volume, Bucket)
        return self if self._volume.window.holds(self.places(ids)) else self.served_by(self.read_ahead(ids))


def _seek_and_read(descriptor: int, size: int, offset: int) -> bytes:
    with _SEEKING:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)


_SEEKING = threading.Lock()
_read_at = getattr(os, "pread", _seek_and_read)  # Windows lacks it


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
