"""Open a pack, and read its images."""

import json
import mmap
import os
import weakref
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stoker.errors import ConfigError, DataError
from stoker.sources.decoding import BadImageError, Decoding, ImageFile, OpenImage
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

REMEDY = "Copy the pack again, or make it anew."
KINDS = {"classes": "data=imagenet", "boxes": "data=coco"}


class Pack:
    """
    Attributes:
        about: the kind, the settings, the shards' sizes, each split's number of images, and what the kind adds.
        records: a `RECORD` for each image of each split in turn.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        checksums = _checksums_in_manifest(root)
        try:
            for name in (RECORDS, INDEX):
                if xxh3_64_intdigest(np.memmap(root / name, mode="r").data) != checksums[name]:
                    raise ValueError(f"{name} does not match its checksum")
            self.records = np.asarray(np.load(root / RECORDS, mmap_mode="r"))
            with np.load(root / INDEX) as index:
                self.about: dict[str, Any] = json.loads(index["about"].tobytes())
            if self.records.dtype != RECORD or self.records.shape != (sum(self.about["splits"].values()),):
                raise ValueError(f"{RECORDS} does not match {INDEX}")
        except (OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile) as error:
            raise DataError(f"The pack {root} is damaged or incomplete: {error}.\n{REMEDY}") from error
        self._descriptors: list[int] = []
        weakref.finalize(self, _close_all, self._descriptors)
        self._shards = [self._map(number) for number in range(len(self.about["shards"]))]
        self._verified = np.zeros(len(self.records), np.bool_)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Pack, (self.root,)

    def check_kind(self, kind: str) -> None:
        if self.about["kind"] != kind:
            raise ConfigError(f"The pack {self.root} holds {self.about['kind']}. Use {KINDS[self.about['kind']]}.")

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        with np.load(self.root / INDEX) as index:
            return {name.removeprefix(prefix): index[name] for name in index if name.startswith(prefix)}

    def listing(self, split: str) -> "PackedListing":
        counts = self.about["splits"]
        first = sum(list(counts.values())[: list(counts).index(split)])
        nothing: Any = np.empty(0, np.int64)
        names = self.arrays(f"{split}/files/")
        unused = dict.fromkeys(("tars", "extents", "watched", "stamps"), nothing)
        return PackedListing(root=self.root, pack=self, first=first, **names, **unused)

    def contents(self, record: int, shard: int, offset: int, size: int, checksum: int) -> NDArray[np.uint8]:
        """A record's bytes. They are checked the first time that this process reads them."""
        contents = self._shards[shard][offset : offset + size] if shard < len(self._shards) else np.empty(0, np.uint8)
        if not self._verified[record]:
            if len(contents) != size or xxh3_64_intdigest(contents.data) != checksum:
                raise self.damaged(record, "it does not match its checksum")
            self._verified[record] = True
        return contents

    def read_ahead(self, records: NDArray[np.int64]) -> None:
        """Have the system fetch all these at once, as page faults would fetch them piece by piece."""
        rows = self.records[records]
        rows = rows[rows["shard"] < len(self._shards)]
        for shard in set(rows["shard"].tolist()):
            self._check_length(shard, os.fstat(self._descriptors[shard]).st_size)  # or reading would kill the process
        if hasattr(os, "posix_fadvise"):  # macOS and Windows lack it
            for shard, offset, size in rows[["shard", "offset", "size"]].tolist():
                os.posix_fadvise(self._descriptors[shard], min(offset, 2**62), size, os.POSIX_FADV_WILLNEED)

    def damaged(self, record: int, cause: object) -> DataError:
        shard = shard_path(self.root, int(self.records["shard"][record]))
        return DataError(f"Record {record} in {shard} is damaged: {cause}.\n{REMEDY}")

    def _map(self, shard: int) -> NDArray[np.uint8]:
        try:
            self._descriptors.append(os.open(shard_path(self.root, shard), os.O_RDONLY))
            self._check_length(shard, os.fstat(self._descriptors[-1]).st_size)
            return np.frombuffer(mmap.mmap(self._descriptors[-1], 0, access=mmap.ACCESS_READ), np.uint8)
        except OSError as error:
            raise self.damaged(int(self.records["shard"].searchsorted(shard)), error.strerror) from error

    def _check_length(self, shard: int, length: int) -> None:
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

    def open(self, file: int, decoding: Decoding) -> OpenImage:
        record = self.first + file
        shard, offset, size, checksum, encoding, height, width, orientation, _ = self.pack.records.item(record)
        contents = self.pack.contents(record, shard, offset, size, checksum)
        if encoding == Encoding.BAD:
            raise BadImageError(contents.tobytes().decode(errors="replace"))
        if encoding == Encoding.FILE:
            return ImageFile(bytearray(contents.data), decoding)
        is_raw = encoding == Encoding.RAW and size == 3 * height * width
        if not (height and width and 1 <= orientation <= 8 and (is_raw or encoding == Encoding.CUTTABLE)):
            raise self.pack.damaged(record, "its entry is not valid")
        decoding.check_size(height, width)
        return _PackedImage(self.pack, record, contents, is_raw, (height, width), orientation, decoding)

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
        contents: np.ndarray,
        is_raw: bool,
        size: tuple[int, int],
        orientation: int,
        decoding: Decoding,
    ) -> None:
        super().__init__(size, orientation, decoding)
        self._pack, self._record, self._contents, self._is_raw = pack, record, contents, is_raw

    def stored_piece(self, box: Box) -> Piece:
        if self._is_raw:
            return Piece(self._contents.reshape(*self.stored_size, 3))
        try:
            return decode_box(self._contents, *self.stored_size, box)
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


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
