"""Open a pack, and read its images."""

import io
import json
import os
import threading
import weakref
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stoker.errors import ConfigError, DataError
from stoker.sources.decoding import Decoding, ImageFile, OpenImage
from stoker.sources.image_errors import BadImageError
from stoker.sources.listing import Listing
from stoker.sources.packs.cuttable import decode_box
from stoker.sources.packs.format import (
    FORMAT,
    INDEX,
    MANIFEST,
    RECORD,
    RECORDS,
    UNFINISHED,
    VERSION,
    Encoding,
    shard_path,
)
from stoker.sources.rendering import Box, Piece
from stoker.sources.stamps import stamp, stamps

REMEDY = "Copy the pack again, or make it anew."
KINDS = {"classes": "data=imagenet", "boxes": "data=coco"}


class Pack:
    """An open pack, which stays one consistent pack whatever happens to its files.

    The index is held in memory and the shards are held open. Nothing is memory-mapped, as reading a mapped file that
    has been cut off, which is the first thing that `cp` does, kills the process.

    Args:
        expected: the checksums that the pack had when another process opened it.

    Attributes:
        about: the kind, the settings, the shards' sizes, each split's number of images, and what the kind adds.
        records: a `RECORD` for each image of each split in turn.
    """

    def __init__(self, root: Path, expected: dict[str, int] | None = None) -> None:
        self.root = root
        self._checksums = _checksums_in_manifest(root)
        if expected not in (None, self._checksums):
            raise DataError(f"The pack {root} was replaced while it was in use.\nStart the run again.")
        try:
            self.records = np.load(io.BytesIO(self._checked_file(RECORDS)))
            self._index = self._checked_file(INDEX)
            self.about: dict[str, Any] = json.loads(self.arrays("about")[""].tobytes())
            if self.records.dtype != RECORD or self.records.shape != (sum(self.about["splits"].values()),):
                raise ValueError(f"{RECORDS} does not match {INDEX}")
        except (OSError, ValueError, EOFError, LookupError, TypeError, zipfile.BadZipFile) as error:
            raise DataError(f"The pack {root} is damaged or incomplete: {error}.\n{REMEDY}") from error
        self._descriptors: list[int] = []
        weakref.finalize(self, _close_all, self._descriptors)
        for shard in range(len(self.about["shards"])):
            self._open(shard)
        self._stamps = list(map(stamp, self._descriptors))
        self._verified = np.zeros(len(self.records), np.bool_)

    def __reduce__(self) -> tuple[type, tuple[Path, dict[str, int]]]:
        return Pack, (self.root, self._checksums)

    def check_kind(self, kind: str) -> None:
        if self.about["kind"] != kind:
            raise ConfigError(f"The pack {self.root} holds {self.about['kind']}. Use {KINDS[self.about['kind']]}.")

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        with np.load(io.BytesIO(self._index)) as index:
            return {name.removeprefix(prefix): index[name] for name in index if name.startswith(prefix)}

    def listing(self, split: str) -> "PackedListing":
        counts = self.about["splits"]
        first = sum(list(counts.values())[: list(counts).index(split)])
        nothing: Any = np.empty(0, np.int64)
        names = self.arrays(f"{split}/files/")
        unused = dict.fromkeys(("tars", "extents", "watched", "stamps"), nothing)
        return PackedListing(root=self.root, pack=self, first=first, **names, **unused)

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
        rows = self.records[records]
        rows = rows[rows["shard"] < len(self._descriptors)]
        if hasattr(os, "posix_fadvise"):  # macOS and Windows lack it
            for shard, offset, size in rows[["shard", "offset", "size"]].tolist():
                os.posix_fadvise(self._descriptors[shard], min(offset, 2**62), size, os.POSIX_FADV_WILLNEED)

    def damaged(self, record: int, cause: object) -> DataError:
        shard = shard_path(self.root, int(self.records["shard"][record]))
        return DataError(f"Record {record} in {shard} is damaged: {cause}.\n{REMEDY}")

    def _checked_file(self, name: str) -> bytes:
        contents = (self.root / name).read_bytes()
        if xxh3_64_intdigest(contents) != self._checksums[name]:
            raise ValueError(f"{name} does not match its checksum")
        return contents

    def _open(self, shard: int) -> None:
        try:
            self._descriptors.append(os.open(shard_path(self.root, shard), os.O_RDONLY | getattr(os, "O_BINARY", 0)))
        except OSError as error:
            raise self.damaged(int(self.records["shard"].searchsorted(shard)), error.strerror) from error
        length = os.fstat(self._descriptors[shard]).st_size
        if length < self.about["shards"][shard]:
            lost = (self.records["shard"] == shard) & (self.records["offset"] + self.records["size"] > length)
            raise self.damaged(int(lost.argmax()), f"the file is cut off after {length:,} bytes")


@dataclass(frozen=True, kw_only=True)
class PackedListing(Listing):
    """A split's images, which are the records of `pack` from `first` on."""

    pack: Pack
    first: int

    def describe(self, file: int) -> str:
        return f"{self.relative_path(file)} in the pack {self.root}"

    def read_ahead(self, files: NDArray[np.int64]) -> None:
        self.pack.read_ahead(self.first + files)

    def file_stamps(self, files: Iterable[int] | None = None) -> NDArray[np.int64]:
        return stamps([])  # an open pack gives the images that it had, or an error

    def read(self, file: int, limit: int = 0) -> bytearray:
        """The file as it was, or nothing if it was packed in another form."""
        record = self.first + file
        return bytearray(
            self.pack.contents(record).data if self.pack.records[record]["encoding"] == Encoding.FILE else 0
        )

    def open(self, file: int, decoding: Decoding) -> OpenImage:
        record = self.first + file
        _, _, size, _, encoding, height, width, orientation, _ = self.pack.records.item(record)
        if encoding == Encoding.BAD:
            raise BadImageError(self.pack.contents(record).tobytes().decode(errors="replace"))
        if encoding == Encoding.FILE:
            return ImageFile(self.read(file), decoding)
        is_raw = encoding == Encoding.RAW and size == 3 * height * width
        if not (height and width and 1 <= orientation <= 8 and (is_raw or encoding == Encoding.CUTTABLE)):
            raise self.pack.damaged(record, "its entry is not valid")
        decoding.check_size(height, width)
        return _PackedImage(self.pack, record, is_raw, (height, width), orientation, decoding)

    def faults(self, decoding: Decoding) -> dict[int, str]:
        """What is wrong with each bad image. The packer has tried them all."""
        rows, faults = self.pack.records[self.first : self.first + len(self)], {}
        too_large = rows["height"].astype(np.float64) * rows["width"] > decoding.max_pixels
        for file in np.flatnonzero((rows["encoding"] == Encoding.BAD) | too_large).tolist():
            try:
                self.open(file, decoding)
            except BadImageError as error:
                faults[file] = str(error)
        return faults


class _PackedImage(OpenImage):
    def __init__(
        self,
        pack: Pack,
        record: int,
        is_raw: bool,
        size: tuple[int, int],
        orientation: int,
        decoding: Decoding,
    ) -> None:
        super().__init__(size, orientation, decoding)
        self._pack, self._record, self._is_raw = pack, record, is_raw

    def stored_piece(self, box: Box) -> Piece:
        if self._is_raw:
            (top, _, bottom, _), (_, width) = box, self.stored_size
            rows = self._pack.contents(self._record, 3 * width * top, 3 * width * bottom)
            return Piece(rows.reshape(-1, width, 3), top)
        try:
            return decode_box(self._pack.contents(self._record), *self.stored_size, box)
        except ValueError as error:
            raise self._pack.damaged(self._record, error) from error


def _checksums_in_manifest(root: Path) -> dict[str, int]:
    if (root / UNFINISHED).exists():
        raise DataError(
            f"The pack {root} is not finished.\nRun the same `stoker pack` again; it goes on where it stopped."
        )
    try:
        manifest = json.loads((root / MANIFEST).read_bytes())
        version = manifest["version"] if manifest["format"] == FORMAT else None
        if version == VERSION:
            return manifest["checksums"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise DataError(f"The pack {root} is damaged or incomplete: {MANIFEST}: {error}.\n{REMEDY}") from error
    raise DataError(f"The pack {root} has version {version}, and this Stoker reads version {VERSION}.\nUpgrade Stoker.")


def _seek_and_read(descriptor: int, size: int, offset: int) -> bytes:
    with _SEEKING:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)


_SEEKING = threading.Lock()
_read_at = getattr(os, "pread", _seek_and_read)  # Windows lacks it


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
