"""Append records to a pack so that a kill or a full disk loses only the last few."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from stoker.stores.locations import stamps_at
from stoker.stores.objects.paths import ObjectPath
from stoker.stores.packs.format import (
    FORMAT,
    INDEX,
    MANIFEST,
    RECORD,
    RECORDS,
    SHARD_SUFFIX,
    UNFINISHED,
    VERSION,
    Encoded,
    shard_name,
)

SHARD_BYTES = 4 * 10**9  # FAT32 can hold one, and a raw ImageNet stays far below the limit on open files
JOURNAL, JOURNAL_VERSION = "records.part", 1


class PackWriter:
    """Use it in a `with` block, under a lock. It keeps the records of an earlier try that are still right.

    Args:
        source_of: a record's `source` as it would be now, or None if there is no such record or no telling.
        bucket: where each file goes as soon as it is whole. `root` then holds only the shard that is being written.

    Attributes:
        count: the records so far.
    """

    def __init__(
        self,
        root: Path,
        settings: dict[str, Any],
        source_of: Callable[[int], int | None],
        bucket: ObjectPath | None = None,
    ) -> None:
        self.root, self._files, self._bucket = root, ExitStack(), bucket
        description = json.dumps({"version": JOURNAL_VERSION, **settings})
        resumes = (root / JOURNAL).exists() and (root / UNFINISHED).read_text() == description
        kept = self._still_right(source_of) if resumes else np.empty(0, RECORD)
        self.count = len(kept)
        self._shard, self._offset = (
            (int(kept[-1]["shard"]), int(kept[-1]["offset"] + kept[-1]["size"])) if len(kept) else (0, 0)
        )
        if self._offset and not (root / shard_name(self._shard)).exists():  # it has been sent, and cannot grow
            self._shard, self._offset = self._shard + 1, 0
        if not resumes:
            (root / JOURNAL).unlink(missing_ok=True)
            (root / UNFINISHED).write_text(description)
        for shard in root.glob(f"*{SHARD_SUFFIX}"):
            if shard.name > shard_name(self._shard):
                shard.unlink()

    def __enter__(self) -> Self:
        self._send(UNFINISHED, keep=True)
        self._journal = self._append_to(self.root / JOURNAL, self.count * RECORD.itemsize)
        self._data = self._append_to(self.root / shard_name(self._shard), self._offset)
        return self

    def __exit__(self, *failure: Any) -> None:
        self._files.close()

    def add(self, image: Encoded, checksum: int, source: int) -> None:
        contents, *description = image
        if self._offset and self._offset + len(image.contents) > SHARD_BYTES:
            self._close_shard()
            self._shard, self._offset = self._shard + 1, 0
            self._data = self._append_to(self.root / shard_name(self._shard), 0)
        self._data.write(contents)
        self._journal.write(
            np.array((self._shard, self._offset, len(image.contents), checksum, *description, source), RECORD).data
        )
        self._offset, self.count = self._offset + len(image.contents), self.count + 1

    def finish(self, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self._close_shard()
        rows, sizes = np.fromfile(self.root / JOURNAL, RECORD), np.zeros(self._shard + 1, np.uint64)
        np.maximum.at(sizes, rows["shard"], rows["offset"] + rows["size"])
        about = about | {"shards": sizes.tolist()}
        with (self.root / RECORDS).open("wb") as records, (self.root / INDEX).open("wb") as index:
            np.save(records, rows)
            np.savez(index, allow_pickle=False, about=np.frombuffer(json.dumps(about).encode(), np.uint8), **arrays)
            _make_durable(records, index)
        checksums = {name: xxh3_64_intdigest((self.root / name).read_bytes()) for name in (RECORDS, INDEX)}
        with (self.root / MANIFEST).open("w") as manifest:
            json.dump({"format": FORMAT, "version": VERSION, "checksums": checksums}, manifest, indent=2)
            _make_durable(manifest)
        self._files.close()
        for name in (RECORDS, INDEX, MANIFEST):
            self._send(name)
        if self._bucket:
            (self._bucket / UNFINISHED).unlink()
        (self.root / UNFINISHED).unlink()  # which makes it a pack
        (self.root / JOURNAL).unlink()

    def _close_shard(self) -> None:
        _make_durable(self._data)
        self._journal.flush()
        self._data.close()
        self._send(shard_name(self._shard))

    def _send(self, name: str, *, keep: bool = False) -> None:
        if self._bucket:
            (self._bucket / name).upload(self.root / name)
            if not keep:
                (self.root / name).unlink()

    def _append_to(self, path: Path, length: int) -> Any:
        file = self._files.enter_context(path.open("ab"))
        file.truncate(length)
        return file

    def _still_right(self, source_of: Callable[[int], int | None]) -> np.ndarray:
        journal = (self.root / JOURNAL).read_bytes()
        records = np.frombuffer(journal, RECORD, len(journal) // RECORD.itemsize)
        return records[: self._count_right(records, source_of)]

    def _count_right(self, records: np.ndarray, source_of: Callable[[int], int | None]) -> int:
        last_shard = int(records["shard"].max(initial=0))
        names = list(map(shard_name, range(last_shard + 1)))
        sizes = stamps_at([self.root / name for name in names])[:, 0]
        if self._bucket:
            sizes = np.where(sizes < 0, stamps_at([self._bucket / name for name in names])[:, 0], sizes)
        last = self.root / names[-1]
        is_here = last.exists()
        for number, (shard, offset, size, checksum, *_, source) in enumerate(map(np.void.item, records)):
            if source != source_of(number) or offset + size > sizes[shard]:
                return number
            # Earlier shards were made durable before the next one began.
            if (
                shard == last_shard
                and is_here
                and xxh3_64_intdigest(np.fromfile(last, np.uint8, size, offset=offset).data) != checksum
            ):
                return number
        return len(records)


def _make_durable(*files: Any) -> None:
    for file in files:
        file.flush()
        os.fsync(file.fileno())
