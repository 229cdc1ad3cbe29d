"""The objects under a prefix as they were listed, in arrays so that millions take little room."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stoker.stores.stamps import MISSING, Stamp

AFTER_SLASH = b"0"


def stamp_of(meta: Mapping[str, Any]) -> Stamp:
    """An object's size, and a number for its version. Azure's listings give a tag without its quotes."""
    version = (meta["e_tag"] or "").removeprefix("W/").strip('"') or str(int(meta["last_modified"].timestamp()))
    return meta["size"], xxh3_64_intdigest(version.encode()) >> 1, 0


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Sorted `keys` from the top of the bucket, and their `stamps` (N x 3)."""

    keys: NDArray[np.bytes_]
    stamps: NDArray[np.int64]

    @classmethod
    def of(cls, pages: Iterable[Sequence[Mapping[str, Any]]]) -> Self:
        keys, stamps = [np.empty(0, "S1")], [np.empty((0, 3), np.int64)]
        for page in filter(None, pages):
            keys.append(np.array([meta["path"].encode() for meta in page]))
            stamps.append(np.array(list(map(stamp_of, page)), np.int64))
        joined = np.concatenate(keys)
        order = joined.argsort()
        return cls(joined[order], np.concatenate(stamps)[order])

    def stamps_of(self, keys: Sequence[str]) -> NDArray[np.int64]:
        if not len(self.keys):
            return np.full((len(keys), 3), MISSING)
        wanted = np.array([key.encode() for key in keys], np.bytes_)
        rows = self.keys.searchsorted(wanted.astype(self.keys.dtype)).clip(max=len(self.keys) - 1)
        return np.where((self.keys[rows] == wanted)[:, None], self.stamps[rows], MISSING)

    def rows_under(self, folder: str) -> slice:
        if not folder:
            return slice(0, len(self.keys))
        return slice(self._row_of(folder.encode() + b"/"), self._row_of(folder.encode() + AFTER_SLASH))

    def digest(self, folder: str) -> int:
        """A number that changes with anything under a folder."""
        rows = self.rows_under(folder)
        return xxh3_64_intdigest(self.keys[rows].tobytes(), xxh3_64_intdigest(self.stamps[rows].data))

    def entries(self, folder: str) -> Iterator[tuple[str, bool]]:
        """The name of each thing in a folder, and whether it is a folder itself."""
        rows, prefix = self.rows_under(folder), f"{folder}/".encode() if folder else b""
        row = rows.start
        while row < rows.stop:
            name, slash, _ = self.keys[row][len(prefix) :].partition(b"/")
            yield name.decode(), bool(slash)
            row = self._row_of(prefix + name + AFTER_SLASH) if slash else row + 1

    def _row_of(self, key: bytes) -> int:
        return bisect_left(self.keys, key)  # type: ignore[arg-type, type-var]
