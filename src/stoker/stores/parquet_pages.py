"""Find where each cell of a Parquet column of bytes lies in its file. Parquet's libraries only read whole columns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stoker.kernels.snappy import BLOCK, find_blocks
from stoker.stores.disks import MAX_FILE_BYTES
from stoker.stores.members import CODECS, PLAIN, SNAPPY, decompressed
from stoker.stores.tars import ReadAt
from stoker.stores.thrift import Cursor

# The numbers of parquet.thrift: a page header's fields, the kinds of page, and the encodings.
KIND, EXPANDED_SIZE, SIZE = 1, 2, 3
DATA, DICTIONARY, DATA_V2 = 0, 2, 3
DETAILS = {DATA: 5, DICTIONARY: 7, DATA_V2: 8}
COUNT, ENCODING, ENCODING_V2, DEFINITION_BYTES, IS_COMPRESSED = 1, 2, 4, 5, 7
PLAIN_VALUES, FROM_DICTIONARY = 0, (2, 8)
HEADER_BYTES = (256, 2**14, 2**25)  # a header may hold the least and the greatest cell
LENGTH_BYTES = 4


class Cell(NamedTuple):
    """The fields of an `EXTENT` and a `COMPRESSION`, but for the container."""

    offset: int
    size: int
    codec: int = PLAIN
    skip: int = 0
    length: int = 0
    expanded: int = 0


class _Page:
    """The part of a page that may be compressed. If it is not, only what is asked for is read."""

    def __init__(self, read_at: ReadAt, offset: int, size: int, expanded: int, codec: int) -> None:
        if not (0 <= size <= MAX_FILE_BYTES and 0 <= expanded <= MAX_FILE_BYTES):
            raise ValueError("a page is larger than 1 GiB")
        self._read_at, self._offset, self._size, self._codec = read_at, offset, size, codec if size else PLAIN
        self.expanded = expanded
        if self._codec != PLAIN:
            stored = read_at(offset, size)
            self._contents = decompressed(stored, CODECS[codec], expanded)
        if self._codec == SNAPPY:
            blocks = np.empty(expanded // BLOCK + 2, np.int64)
            self._stands_alone, self._blocks = find_blocks(np.frombuffer(stored, np.uint8), blocks), blocks.tolist()

    def read(self, at: int, size: int) -> bytes:
        if at + size > self.expanded:
            raise ValueError("a page ends too soon")
        return self._read_at(self._offset + at, size) if self._codec == PLAIN else self._contents[at : at + size]

    def length_at(self, at: int) -> int:
        return int.from_bytes(self.read(at, LENGTH_BYTES), "little")

    def cells(self, at: int, count: int) -> Iterator[Cell]:
        """`count` values from `at` on, each of which follows its length."""
        for _ in range(count):
            length, at = self.length_at(at), at + LENGTH_BYTES
            if at + length > self.expanded:
                raise ValueError("a cell leaves its page")
            yield self._cell(at, length)
            at += length

    def _cell(self, at: int, length: int) -> Cell:
        if self._codec == PLAIN:
            return Cell(self._offset + at, length)
        if self._codec != SNAPPY:
            return Cell(self._offset, self._size, self._codec, at, length, self.expanded)
        first = at // BLOCK if self._stands_alone else 0
        start, end = self._blocks[first], self._blocks[-(-(at + length) // BLOCK)] if self._stands_alone else self._size
        return Cell(self._offset + start, end - start, SNAPPY, at - first * BLOCK, length, self.expanded)


def cells_of(read_at: ReadAt, chunk: Any, depth: int) -> list[Cell | None]:
    """Each row's cell in one column chunk, or None for a null. It raises ValueError if they cannot be found.

    Args:
        chunk: pyarrow's `ColumnChunkMetaData`.
        depth: the definition level of a cell that is not null.
    """
    name = {"lz4": "lz4_raw"}.get(chunk.compression.lower(), chunk.compression.lower())
    if name not in CODECS:
        raise ValueError(f"its compression, {name}, is not supported")
    at = chunk.dictionary_page_offset or chunk.data_page_offset
    cells: list[Cell | None] = []
    dictionary: list[Cell] = []
    while len(cells) < chunk.num_values:
        header, at = _header(read_at, at)
        kind, details = header[KIND], header[DETAILS[header[KIND]]]
        levels = details[DEFINITION_BYTES] if kind == DATA_V2 else 0  # which then stand before the compressed part
        codec = CODECS.index(name) if details.get(IS_COMPRESSED, True) else PLAIN
        page = _Page(read_at, at + levels, header[SIZE] - levels, header[EXPANDED_SIZE] - levels, codec)
        if kind == DICTIONARY:
            dictionary = list(page.cells(0, details[COUNT]))
        elif not 0 <= details[COUNT] <= chunk.num_values - len(cells):
            raise ValueError("a page has too many rows")
        elif kind == DATA_V2:
            cells += _rows(page, 0, read_at(at, levels), details[COUNT], details[ENCODING_V2], depth, dictionary)
        else:
            definitions = page.read(LENGTH_BYTES, page.length_at(0)) if depth else b""
            start = LENGTH_BYTES + len(definitions) if depth else 0
            cells += _rows(page, start, definitions, details[COUNT], details[ENCODING], depth, dictionary)
        at += header[SIZE]
    return cells


def _header(read_at: ReadAt, at: int) -> tuple[dict[int, Any], int]:
    """A page's header, and where its body starts."""
    for size in HEADER_BYTES:
        cursor = Cursor(read_at(at, size))
        try:
            return cursor.struct(), at + cursor.at
        except IndexError:
            continue
    raise ValueError("a page's header has no end")


def _rows(
    page: _Page, start: int, definitions: bytes, count: int, encoding: int, depth: int, dictionary: list[Cell]
) -> list[Cell | None]:
    is_there = [level == depth for level in _runs(definitions, depth.bit_length(), count)]
    if encoding == PLAIN_VALUES:
        values = page.cells(start, sum(is_there))
    elif encoding in FROM_DICTIONARY:
        body = page.read(start, page.expanded - start) or b"\0"
        values = map(dictionary.__getitem__, _runs(body[1:], body[0], sum(is_there)))
    else:
        raise ValueError("its images have a delta encoding, which is not supported")
    return [next(values) if there else None for there in is_there]


def _runs(data: bytes, bits: int, count: int) -> list[int]:
    """`count` numbers from Parquet's mix of repeated values and bit-packed groups of eight."""
    cursor, numbers = Cursor(data), [0] * (0 if bits else count)
    while len(numbers) < count:
        length, is_packed = divmod(cursor.unsigned(), 2)
        if is_packed:
            flags = np.unpackbits(np.frombuffer(cursor.take(length * bits), np.uint8), bitorder="little")
            numbers += (flags.reshape(-1, bits) @ (1 << np.arange(bits))).tolist()
        else:
            numbers += [int.from_bytes(cursor.take(-(-bits // 8)), "little")] * min(length, count)
    return numbers[:count]
