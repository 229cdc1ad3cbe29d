"""Append records to a pack so that a kill or a full disk loses only the last few."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
from xxhash import xxh3_64_intdigest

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
    shard_path,
)

SHARD_BYTES = 4 * 10**9  # FAT32 can hold one, and a raw ImageNet stays far below the limit on open files
JOURNAL, JOURNAL_VERSION = "records.part", 1


class PackWriter:
    """Use it in a `with` block, under a lock. It keeps the records of an earlier try that are still right.

    Args:
        source_of: a record's `source` as it would be now, or None if there is no such record or no telling.

    Attributes:
        count: the records so far.
    """

    def __init__(self, root: Path, settings: dict[str, Any], source_of: Callable[[int], int | None]) -> None:
        self.root, self._files = root, ExitStack()
        description = json.dumps({"version": JOURNAL_VERSION, **settings})
        resumes = (root / JOURNAL).exists() and (root / UNFINISHED).read_text() == description
        kept = self._still_right(source_of) if resumes else np.empty(0, RECORD)
        self.count = len(kept)
        self._shard, self._offset = (
            (int(kept[-1]["shard"]), int(kept[-1]["offset"] + kept[-1]["size"])) if len(kept) else (0, 0)
        )
        if not resumes:
            (root / JOURNAL).unlink(missing_ok=True)
            (root / UNFINISHED).write_text(description)
        for shard in root.glob(f"*{SHARD_SUFFIX}"):
            if shard.name > shard_path(root, self._shard).name:
                shard.unlink()

    def __enter__(self) -> Self:
        self._journal = self._append_to(self.root / JOURNAL, self.count * RECORD.itemsize)
        self._data = self._append_to(shard_path(self.root, self._shard), self._offset)
        return self

    def __exit__(self, *failure: Any) -> None:
        self._files.close()

    def add(self, image: Encoded, checksum: int, source: int) -> None:
        contents, *description = image
        if self._offset and self._offset + len(image.contents) > SHARD_BYTES:
            _make_durable(self._data)
            self._shard, self._offset = self._shard + 1, 0
            self._data = self._append_to(shard_path(self.root, self._shard), 0)
        self._data.write(contents)
        self._journal.write(
            np.array((self._shard, self._offset, len(image.contents), checksum, *description, source), RECORD).data
        )
        self._offset, self.count = self._offset + len(image.contents), self.count + 1

    def finish(self, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        _make_durable(self._data)
        self._journal.flush()
        about = about | {"shards": [shard_path(self.root, shard).stat().st_size for shard in range(self._shard + 1)]}
        with (self.root / RECORDS).open("wb") as records, (self.root / INDEX).open("wb") as index:
            np.save(records, np.fromfile(self.root / JOURNAL, RECORD))
            np.savez(index, allow_pickle=False, about=np.frombuffer(json.dumps(about).encode(), np.uint8), **arrays)
            _make_durable(records, index)
        checksums = {name: xxh3_64_intdigest((self.root / name).read_bytes()) for name in (RECORDS, INDEX)}
        with (self.root / MANIFEST).open("w") as manifest:
            json.dump({"format": FORMAT, "version": VERSION, "checksums": checksums}, manifest, indent=2)
            _make_durable(manifest)
        self._files.close()
        (self.root / UNFINISHED).unlink()  # which makes it a pack
        (self.root / JOURNAL).unlink()

    def _append_to(self, path: Path, length: int) -> Any:
        file = self._files.enter_context(path.open("ab"))
        file.truncate(length)
        return file

    def _still_right(self, source_of: Callable[[int], int | None]) -> np.ndarray:
        journal = (self.root / JOURNAL).read_bytes()
        records = np.frombuffer(journal, RECORD, len(journal) // RECORD.itemsize)
        sizes = {path.name: path.stat().st_size for path in self.root.glob(f"*{SHARD_SUFFIX}")}
        last_shard = int(records["shard"].max(initial=0))
        for number, (shard, offset, size, checksum, *_, source) in enumerate(map(np.void.item, records)):
            path = shard_path(self.root, shard)
            if source != source_of(number) or offset + size > sizes.get(path.name, 0):
                return records[:number]
            # Earlier shards were made durable before the next one began.
            if (
                shard == last_shard
                and xxh3_64_intdigest(np.fromfile(path, np.uint8, size, offset=offset).data) != checksum
            ):
                return records[:number]
        return records


def _make_durable(*files: Any) -> None:
    for file in files:
        file.flush()
        os.fsync(file.fileno())
