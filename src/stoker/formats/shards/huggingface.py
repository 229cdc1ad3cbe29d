"""Index a Parquet or an Arrow file of Hugging Face's. An image is a struct of its bytes and its path."""

from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.extras import extra
from stoker.formats.shards.shard import Shard, cell_array
from stoker.formats.tables import headers
from stoker.formats.tables.headers import TableOptions
from stoker.formats.tables.reading import explained, from_arrow
from stoker.formats.tables.table import Table
from stoker.stores.locations import Location, for_pyarrow, is_inside, relative
from stoker.stores.names import Names
from stoker.stores.parquet_pages import Cell, cells_of
from stoker.stores.tars import reading

ARROW_FILE_MAGIC = b"ARROW1"


def schema_of(path: Location) -> Any:
    with explained(path):
        if path.suffix == ".parquet":
            return extra("pyarrow.parquet", str(path)).read_schema(for_pyarrow(path))
        return _arrow_reader(_in_memory(path)).schema


def image_columns(schema: Any) -> list[str]:
    """Those that hold bytes, alone or in a struct."""
    return [field.name for field in schema if _is_binary(field.type) or _has_bytes(field.type)]


def index_shard(root: Location, file: str, options: TableOptions) -> Shard:
    """It reads no image, unless the file's pages are compressed."""
    path = root / file
    with explained(path):
        cells, paths, others = (_parquet if path.suffix == ".parquet" else _arrow)(path, options)
        table = from_arrow(others, path)
    outside = {row: _file_for(root, file, table, row, paths[row]) for row, cell in enumerate(cells) if cell is None}
    names = Names.of(Path(stated).name if stated else str(row) for row, stated in enumerate(paths))
    return Shard(file, names, cell_array(cells), outside, table)


def _file_for(root: Location, file: str, table: Table, row: int, stated: str | None) -> str:
    for home in (root / file).parent, root:
        path = home / (stated or "")
        if is_inside(path, root) and path.is_file():
            return relative(path, root)
    raise DataError(
        f"The image in {table.where(row)} has no bytes, and its path, {stated!r}, is no file under {root}.\n"
        "To follow paths that lead elsewhere, set table to this file."
    )


def _columns(path: Location, schema: Any, options: TableOptions) -> tuple[str, list[str]]:
    """The column of images, and the others that may be needed."""
    binary = image_columns(schema)
    found = [options.image_column] if options.image_column else headers.among(binary, {"image", "img"}) or binary
    if len(found) != 1 or found[0] not in binary:
        raise ConfigError(
            f"Which column holds the images in {path}? Those with bytes are: {', '.join(binary) or 'none'}.\n"
            "Set image_column to it."
        )
    others = [name for name in schema.names if name not in binary]
    wanted = options.named_targets or headers.among(others, headers.TARGET_HEADERS)
    is_known = wanted and {*wanted, *options.columns} <= set(others) and options.task != "detection"
    return found[0], list(dict.fromkeys([*wanted, *options.columns])) if is_known else others


def _parquet(path: Location, options: TableOptions) -> tuple[list[Cell | None], list[str | None], Any]:
    with (
        extra("pyarrow.parquet", str(path)).ParquetFile(for_pyarrow(path)) as parquet,
        reading(path) as (read_at, size),
    ):
        column, others = _columns(path, parquet.schema_arrow, options)
        leaves = [parquet.schema.column(place).path for place in range(parquet.metadata.num_columns)]
        leaf = leaves.index(column if column in leaves else f"{column}.bytes")
        cells, depth = [], parquet.schema.column(leaf).max_definition_level
        for group in range(parquet.num_row_groups):
            cells += cells_of(read_at, parquet.metadata.row_group(group).column(leaf), depth)
        if len(cells) != parquet.metadata.num_rows or any(cell and cell.offset + cell.size > size for cell in cells):
            raise ValueError("its pages do not match its footer")
        paths: list[str | None] = [None] * len(cells)
        if f"{column}.path" in leaves:
            paths = parquet.read([f"{column}.path"], use_threads=False).flatten().column(0).to_pylist()
        table = parquet.read(others, use_threads=False).replace_schema_metadata(parquet.schema_arrow.metadata)
    return cells, paths, table


def _arrow(path: Location, options: TableOptions) -> tuple[list[Cell | None], list[str | None], Any]:
    """Mapped arrays point into the file, so their addresses tell where the images are."""
    source = _in_memory(path)
    whole = source.read_buffer()
    table = _arrow_reader(source).read_all()
    column, others = _columns(path, table.schema, options)
    cells: list[Cell | None] = []
    paths: list[str | None] = []
    for chunk in table.column(column).chunks:
        parts = (
            {"bytes": chunk} if _is_binary(chunk.type) else dict(zip(chunk.type.names, chunk.flatten(), strict=True))
        )
        images = parts["bytes"]
        _, offsets, data = images.buffers()
        start = data.address - whole.address if data and data.size else 0
        if not 0 <= start <= whole.size - (data.size if data else 0):
            raise ValueError("it is compressed, and so cannot be read in place")
        ends = np.frombuffer(offsets, np.int32 if images.type == "binary" else np.int64)[images.offset :].tolist()
        is_there = images.is_valid().to_pylist()
        cells += (
            Cell(start + ends[row], ends[row + 1] - ends[row]) if there else None for row, there in enumerate(is_there)
        )
        paths += parts["path"].to_pylist() if "path" in parts else [None] * len(chunk)
    return cells, paths, table.select(others)


def _in_memory(path: Location) -> Any:
    pyarrow = extra("pyarrow", str(path))
    return pyarrow.memory_map(str(path)) if isinstance(path, Path) else pyarrow.BufferReader(path.read_bytes())


def _arrow_reader(source: Any) -> Any:
    ipc, is_file = extra("pyarrow.ipc", "Arrow"), source.read_at(len(ARROW_FILE_MAGIC), 0) == ARROW_FILE_MAGIC
    source.seek(0)
    return ipc.open_file(source) if is_file else ipc.open_stream(source)


def _is_binary(kind: Any) -> bool:
    return str(kind) in ("binary", "large_binary")


def _has_bytes(kind: Any) -> bool:
    return str(kind).startswith("struct") and any(field.name == "bytes" and _is_binary(field.type) for field in kind)
