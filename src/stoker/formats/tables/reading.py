"""Read CSV, TSV, JSON Lines, Parquet or a DataFrame."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Protocol

from stoker.errors import DataError, StokerError
from stoker.extras import extra
from stoker.formats.tables.table import Table
from stoker.stores.locations import Location, for_pyarrow
from stoker.stores.scanning import is_image
from stoker.stores.texts import read_text
from stoker.targets.class_maps import normalised
from stoker.targets.reading import plain

ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
SEPARATORS = ("\t", ";", ",", "|")  # of those that fit equally well, the first is taken
SAMPLED_LINES, SAMPLED_CHARACTERS = 30, 2**18
FORMULA = re.compile(r'="(.*)"')  # how a spreadsheet is told to keep a cell as text


class DataFrame(Protocol):
    """That of pandas or of Polars."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, name: Any, /) -> Any: ...


def read_table(source: Location | DataFrame, names_image: Callable[[str], bool] = is_image) -> Table:
    """A text file has no header if a cell in its first row `names_image`. Its columns are then named 1, 2 and so on."""
    if not isinstance(source, Location):
        return _from_frame(source)
    ending = source.suffix.lower()
    if ending == ".parquet":
        with explained(source):
            return from_arrow(extra("pyarrow.parquet", str(source)).ParquetFile(for_pyarrow(source)).read(), source)
    if ending in (".xlsx", ".xls", ".ods"):
        raise DataError(f"{source} is a spreadsheet's own file.\nSave it as CSV in UTF-8.")
    text = read_text(source)
    return _from_json_lines(source, text) if ending in (".jsonl", ".ndjson") else _from_text(source, text, names_image)


@contextmanager
def explained(path: Location) -> Iterator[None]:
    """For the errors of reading a Parquet or an Arrow file."""
    try:
        yield
    except (OSError, ValueError, LookupError, NotImplementedError, RecursionError) as error:
        if isinstance(error, StokerError):
            raise
        raise DataError(f"Cannot read {path}: {error}.\nFetch it again, or save it anew with pyarrow.") from error


def from_arrow(table: Any, path: Location) -> Table:
    """A pyarrow table that was read from `path`."""
    columns = {name: list(map(_typed_cell, cells)) for name, cells in table.to_pydict().items()}
    names = {name: found for name, feature in features_of(table.schema).items() if (found := names_in(feature))}
    return Table(title=str(path), columns=columns, where=lambda row: f"row {row} of {path}", class_names=names)


def features_of(schema: Any) -> dict[str, Any]:
    """What Hugging Face has noted of each column in a pyarrow schema."""
    noted = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return noted.get("info", {}).get("features") or {}


def names_in(feature: Any) -> list[str] | None:
    """The classes of a feature that is a `ClassLabel` or a list of such. Repeated names get their labels added."""
    feature = inside_list(feature)
    if not isinstance(feature, dict) or not isinstance(feature.get("names"), list):
        return None
    names = [normalised(str(name)) for name in feature["names"]]
    counts = Counter(names)
    return [f"{name} (label {label})" if counts[name] > 1 else name for label, name in enumerate(names)]


def inside_list(feature: Any) -> Any:
    if isinstance(feature, list) and feature:
        return feature[0]
    return feature["feature"] if isinstance(feature, dict) and "feature" in feature else feature


def _typed_cell(value: Any) -> Any:
    if isinstance(value, str):
        return normalised(value.strip()) or None
    return None if isinstance(value, float) and value != value else value


def _from_frame(frame: Any) -> Table:
    frame = frame.astype(object).where(frame.notna(), None) if hasattr(frame, "notna") else frame
    columns = {str(name): [_typed_cell(plain(cell)) for cell in frame[name].to_list()] for name in frame.columns}
    return Table(title="the DataFrame", columns=columns, where=lambda row: f"row {row} of the DataFrame")


def _from_json_lines(path: Location, text: str) -> Table:
    numbers, records = [], []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            numbers.append(number)
            records.append(json_object(line, f"Line {number} of {path}"))
    return from_records(str(path), records, lambda row: f"line {numbers[row]} of {path}")


def json_object(text: str | bytes, origin: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{origin} is not JSON: {error}.\nCorrect it.") from error
    if not isinstance(record, dict):
        raise DataError(f"{origin} is not a JSON object.\nGive each image one, with a key for each value.")
    return record


def from_records(title: str, records: Sequence[dict[str, Any]], where: Callable[[int], str]) -> Table:
    keys = dict.fromkeys(key for record in records for key in record)
    columns = {key: [_typed_cell(record.get(key)) for record in records] for key in keys}
    return Table(title=title, columns=columns, where=where)


def _from_text(path: Location, text: str, names_image: Callable[[str], bool]) -> Table:
    text = normalised(text.removesuffix("\x1a"))
    try:
        separator, width = _separator_and_width(text[:SAMPLED_CHARACTERS], names_image)
        rows = list(_rows(text, separator))
    except csv.Error as error:
        raise DataError(f"Cannot read {path}: {error}.\nCheck its quotation marks.") from error
    # Titles and notes may stand above the header.
    first = next((place for place, (_, cells) in enumerate(rows) if _starts_table(cells, width, names_image)), None)
    if first is None:
        raise DataError(f"{path} has no rows.\nGive it a header, and a row for each image.")
    header, rows = rows[first][1], rows[first:]
    if any(map(names_image, header)):
        header = [str(place) for place in range(1, max(len(cells) for _, cells in rows) + 1)]
    else:
        rows = [row for row in rows[1:] if row[1] != header]  # files are joined with their headers
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise DataError(f"{path} has two columns named {repeated[0]!r}.\nRename one of them.")
    if long := next(((number, cells) for number, cells in rows if any(cells[len(header) :])), None):
        raise DataError(
            f"Line {long[0]} of {path} has {len(long[1])} cells, and the header has {len(header)}.\n"
            f"Put quotation marks around a cell that holds {separator!r}."
        )
    columns = {
        name: [cells[place] or None if place < len(cells) else None for _, cells in rows]
        for place, name in enumerate(header)
        if name and not re.fullmatch(r"Unnamed: \d+", name)  # which is a DataFrame's index
    }
    numbers = [number for number, _ in rows]
    return Table(
        title=str(path),
        columns=columns,
        where=lambda row: f"line {numbers[row]} of {path}",
        has_decimal_commas=separator == ";",
    )


def _starts_table(cells: list[str], width: int, names_image: Callable[[str], bool]) -> bool:
    filled = sum(map(bool, cells))
    is_note = cells[0].startswith(("# ", "sep=")) and len(cells) != width
    return any(map(names_image, cells)) or (not is_note and filled >= min(width, max(2, (width + 1) // 2)))


def _separator_and_width(sample: str, names_image: Callable[[str], bool]) -> tuple[str, int]:
    """The separator that most rows have, and the number of cells that they then have.

    Semicolons and tabs go before commas that are as common, as those may be in numbers and names.
    """

    def fit(separator: str) -> tuple[bool, bool, int, int]:
        rows = [cells for _, cells in islice(_rows(sample, separator, strict=False), SAMPLED_LINES)]
        width, count = Counter(map(len, reversed(rows))).most_common(1)[0] if rows else (1, 0)
        finds_images = any(names_image(cell) and not set(cell) & set(";\t") for cells in rows for cell in cells)
        return width > 1, finds_images, count, width

    fits = {separator: fit(separator) for separator in SEPARATORS}
    separator = max(fits, key=lambda each: fits[each][:3])
    is_split, finds_images, _, width = fits[separator]
    if not (is_split and finds_images) and all(fit(" ")[:2]):
        return " ", 2
    return separator, width


def _rows(text: str, separator: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty. After a space, the rest of the line is one cell."""
    lines = io.StringIO(text, newline="")
    if separator == " ":
        yield from ((number, line.strip().split(None, 1)) for number, line in enumerate(lines, 1) if line.strip())
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    has_formulas, number = '="' in text, 1
    for row in reader:
        cells = list(map(str.strip, row))
        if has_formulas:
            cells = [kept[1] if (kept := FORMULA.fullmatch(cell)) else cell for cell in cells]
        if (
            strict
            and reader.line_num > number
            and any(cell.count("\n") and _holds_rows(cell, separator) for cell in row)
        ):
            raise csv.Error(f"a quotation mark in line {number} is not closed")
        if any(cells):
            yield number, cells
        number = reader.line_num + 1


def _holds_rows(cell: str, separator: str) -> bool:
    """Whether a cell that runs over several lines has swallowed rows, as it has if each further line is divided."""
    return all(separator in line for line in cell.splitlines()[1:] if line.strip())
