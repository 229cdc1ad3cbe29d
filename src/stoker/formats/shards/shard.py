"""What indexing gives for one shard, and the store of several."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoker.formats.tables.table import Table
from stoker.stores.locations import Location
from stoker.stores.members import COMPRESSION, EXTENT, WHOLE, Members
from stoker.stores.names import Names
from stoker.stores.parquet_pages import Cell


class Shard(NamedTuple):
    """A shard's samples, in arrays so that millions take little room.

    Attributes:
        file: its path from the root.
        names: its samples' own.
        cells: N x 6, the fields of each image's `Cell`.
        outside: by row, the path from the root of an image that is a file of its own.
        table: the other values.
        missing: the samples that have no image. They are not among the N.
    """

    file: str
    names: Names
    cells: np.ndarray
    outside: dict[int, str]
    table: Table
    missing: Sequence[str] = ()


def cell_array(cells: Sequence[Cell | None]) -> np.ndarray:
    return np.array([cell or Cell(0, WHOLE) for cell in cells], np.int64).reshape(-1, len(Cell._fields))


def store_of(root: Location, shards: Sequence[Shard]) -> Members:
    counts = np.array([len(shard.cells) for shard in shards])
    starts, containers = counts.cumsum() - counts, [shard.file for shard in shards]
    is_compressed = any(shard.cells[:, Cell._fields.index("codec")].any() for shard in shards)
    extents, compression = np.zeros(counts.sum(), EXTENT), np.zeros(counts.sum() * is_compressed, COMPRESSION)
    for number, (shard, start) in enumerate(zip(shards, starts.tolist(), strict=True)):
        rows = slice(start, start + len(shard.cells))
        extents["container"][rows] = number
        for name, values in zip(Cell._fields, shard.cells.T, strict=True):
            if name in ("offset", "size"):
                extents[name][rows] = values
            elif is_compressed:
                compression[name][rows] = values
        for row, path in shard.outside.items():
            extents["container"][start + row] = len(containers)
            containers.append(path)
    lengths = np.concatenate([np.diff(shard.names.name_ends, prepend=0) for shard in shards])
    text = np.concatenate([shard.names.text for shard in shards])
    names = Names(np.array([shard.file for shard in shards]), counts.cumsum(), text, lengths.cumsum())
    return Members(root=root, names=names, containers=np.array(containers), extents=extents, compression=compression)
