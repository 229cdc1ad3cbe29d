"""From a table's cells to fields. Names are taken as they are written, and an error names the cell that is wrong."""

import ast
import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from stoker.errors import ConfigError
from stoker.formats.tables.headers import names_classes, simplified
from stoker.formats.tables.table import ABSENT, Table, is_empty
from stoker.targets.base import NO_CLASS, Field
from stoker.targets.classes import Classes, ClassSets, NoTargets
from stoker.targets.reading import reading_of
from stoker.targets.values import Column, Numbers

log = logging.getLogger(__name__)

WHOLE_WITH_POINT = re.compile(r"(-?\d+)[.,]0+")
LABEL = re.compile(r"0|[1-9][0-9]*")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
SCIENTIFIC = re.compile(r"\d\.\d+[eE]\+0\d")  # as NumPy and spreadsheets write small whole numbers
NO_NUMBER = re.compile(r"nan|n/?a|null|none|-?inf(inity)?|[-?]+|#.+", re.IGNORECASE)
WITH_UNIT = re.compile(r"-?[$€£¥]\s?-?[\d.,]+|-?[\d.,]+\s?\D{1,3}")
FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1}
SEPARATORS = ("|", ";", ",", " ")  # between the classes in one cell
MOSTLY, DENSE_LABELS, FEW_ROWS = 0.9, 1000, 5


def text_of(cell: object) -> str:
    """A cell as a name. A spreadsheet's 2.0 is 2."""
    text = str(cell)
    if SCIENTIFIC.fullmatch(text):
        text = str(float(text))
    return whole[1] if (whole := WHOLE_WITH_POINT.fullmatch(text)) else text


def number_in(table: Table, cell: object) -> float | None:
    if isinstance(cell, str):
        text = cell.replace("\N{MINUS SIGN}", "-")
        text = text.replace(",", ".") if table.has_decimal_commas else text
        cell = float(text) if NUMBER.fullmatch(text) else None
    return float(cell) if isinstance(cell, int | float) and math.isfinite(cell) else None


def numbers_in(table: Table, column: str) -> list[float]:
    numbers = [number_in(table, cell) for cell in table.columns[column]]
    if None in numbers:
        raise table.fault(numbers.index(None), column, "it must be a number, such as 1234.5")
    return numbers  # type: ignore[return-value]


def column_field(table: Table, column: str) -> Column:
    """Numbers if all cells are, unless zeros in front show that they are codes."""
    cells = table.columns[table.named("columns or group_by", column)]
    if (row := next((row for row, cell in enumerate(cells) if is_empty(cell)), None)) is not None:
        raise table.fault(row, column, "every image needs a value")
    if not any(isinstance(cell, str) for cell in cells):
        return Column(cells)
    distinct = set(map(str, cells))
    if any(number_in(table, cell) is None or re.match(r"0\d|\d{16}", cell) for cell in distinct):
        return Column(list(map(str, cells)))
    numbers = np.array(numbers_in(table, column))
    return Column(numbers if (numbers % 1).any() else numbers.astype(np.int64))


def target_field(table: Table, target: str | Sequence[str], task: str | None) -> Field:
    """The targets in one column, or in a list of columns whose cells form a row."""
    columns = [target] if isinstance(target, str) else list(target)
    if not columns:
        return NoTargets(len(table))
    if task == "regression" and not _has_lists(table, columns[0]):
        return _numbers(table, columns)
    if len(columns) > 1:
        return _from_several(table, columns, task)
    [column] = columns
    if _has_lists(table, column):
        return _from_lists(table, column, task)
    task = task or _task_of(table, column, is_row=not isinstance(target, str))
    if task == "regression":
        return _numbers(table, columns)
    if task == "multilabel" and not isinstance(target, str):
        return _from_several(table, columns, task)
    return class_sets(table, column) if task == "multilabel" else classes(table, column)


def classes(table: Table, column: str) -> Classes:
    cells, stated = table.columns[column], table.class_names.get(column)
    if stated is not None:
        if (row := next((row for row, cell in enumerate(cells) if not _is_label(cell, stated)), None)) is not None:
            raise table.fault(row, column, f"the file has {len(stated):,} classes, which count from 0")
        return Classes([NO_CLASS if is_empty(cell) else cell for cell in cells], stated)
    name_of = {cell: text_of(cell) for cell in set(cells)}
    if empty := [cells.index(cell) for cell in name_of if is_empty(cell)]:
        raise table.fault(min(empty), column, "the image has no class", "Fill it in, or remove the row.")
    label_of = _labels_by_name(set(name_of.values()))
    _check_names_differ(table, column, label_of)
    return Classes(np.array([label_of[name_of[cell]] for cell in cells], np.int64), label_of)


def _check_names_differ(table: Table, column: str, names: Iterable[str]) -> None:
    """Names that look the same are an error. Others may be meant, as `a` and `A` are in handwriting."""
    by_look: dict[str, str] = {}
    by_letters: dict[str, str] = {}
    for name in names:
        look = " ".join(unicodedata.normalize("NFKC", name).replace("\0", "").split())
        if (twin := by_look.setdefault(look, name)) != name:
            odd, usual = (twin, name) if name == look else (name, twin)
            row = list(map(text_of, table.columns[column])).index(odd)
            raise table.fault(row, column, f"it looks like {usual!r}, but has other characters")
        if len(name) > 2 and (twin := by_letters.setdefault(look.casefold().rstrip("."), name)) != name:
            log.warning("%r and %r in %s are two classes.", twin, name, table.title)


def class_sets(table: Table, column: str) -> ClassSets:
    """Several classes in each cell. Spaces part them only if no cell has another separator."""
    cells = table.columns[column]
    texts = {cell: text_of(cell) for cell in set(cells) if not is_empty(cell)}
    separator = next((each for each in SEPARATORS if any(each in text for text in texts.values())), " ")
    names = {cell: _parts(text, separator) for cell, text in texts.items()}
    return _sets_by_name([names.get(cell, []) for cell in cells])


def _parts(text: str, separator: str) -> list[str]:
    if text.startswith("["):  # a list, as pandas writes one
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return list(map(text_of, ast.literal_eval(text)))
    return [part for part in map(str.strip, text.split(separator)) if part]


def _sets_by_name(rows: list[list[str]]) -> ClassSets:
    label_of = _labels_by_name({name for row in rows for name in row})
    return ClassSets(([label_of[name] for name in row] for row in rows), label_of)


def _labels_by_name(names: set[str]) -> dict[str, int]:
    """Whole numbers are their own labels, unless they are so sparse that they must be codes."""
    if names and all(map(LABEL.fullmatch, names)):
        numbers = sorted(map(int, names))
        ordered = map(str, range(numbers[-1] + 1) if numbers[-1] < max(DENSE_LABELS, 2 * len(names)) else numbers)
        return {name: label for label, name in enumerate(ordered)}
    return {name: label for label, name in enumerate(sorted(names))}


def _is_label(cell: object, names: Sequence[str]) -> bool:
    return is_empty(cell) or (isinstance(cell, int) and NO_CLASS <= cell < len(names))


def _numbers(table: Table, columns: Sequence[str]) -> Numbers:
    return Numbers(np.array([numbers_in(table, column) for column in columns]).T, columns)


def _has_lists(table: Table, column: str) -> bool:
    for row, cell in enumerate(table.columns[column]):
        if not isinstance(cell, Hashable):
            if not isinstance(cell, list):
                raise table.fault(row, column, "that is no class or number", "For boxes, use data=detection.")
            return True
    return False


def _from_lists(table: Table, column: str, task: str | None) -> Field:
    cells, stated = table.columns[column], table.class_names.get(column)
    rows: list[Any] = [[] if is_empty(cell) else cell if isinstance(cell, list) else [cell] for cell in cells]
    try:
        if stated is not None and task in (None, "multilabel"):
            return ClassSets(rows, stated)
        return reading_of(rows, task, stated).field(rows)
    except ConfigError as error:
        raise ConfigError(f"Cannot use {column} in {table.title}. {error}") from error


def _from_several(table: Table, columns: Sequence[str], task: str | None) -> Field:
    """A 0 or a 1 for each class, or else numbers."""
    flag_of = {cell: FLAGS.get(text_of(cell).lower()) for name in columns for cell in set(table.columns[name])}
    flags = np.array([[flag_of[cell] if cell is not ABSENT else 0 for cell in table.columns[name]] for name in columns])
    wrong = np.argwhere(np.equal(flags, None).T)  # type: ignore[call-overload]
    if task is None and len(wrong) > (1 - MOSTLY) * flags.size:
        return _numbers(table, columns)
    if len(wrong):
        remedy = "Correct that cell, or set task=regression for measures."
        raise table.fault(wrong[0, 0], columns[wrong[0, 1]], "a column for a class holds 0 or 1", remedy)
    flags = flags.T.astype(np.int64)
    counts = flags.sum(1)
    if task == "multilabel" or (task is None and (counts != 1).any()):
        return ClassSets.from_flags(flags, columns)
    if (counts != 1).any():
        row = int((counts != 1).argmax())
        raise table.fault(row, columns[0], f"the row has {counts[row]} classes", "Correct it, or set task=multilabel.")
    return Classes(flags.argmax(1), columns)


def _task_of(table: Table, column: str, *, is_row: bool) -> str:
    """For one column of plain cells. `is_row` is whether the user has named it in a list, as a row of numbers is."""
    cells = table.columns[column]
    if column in table.class_names:
        return "classification"
    counts = Counter(cell for cell in cells if not is_empty(cell))
    numbers = {cell: number_in(table, cell) for cell in counts}
    words = [cell for cell, number in numbers.items() if number is None]
    if not words:
        if any(number % 1 for number in numbers.values()):  # type: ignore[operator]
            return "regression"
        if names_classes(column) or (set(numbers.values()) <= {0, 1} and not is_row):
            return "classification"
        if is_row:
            return "regression"
        raise ConfigError(
            f"The whole numbers under {column} in {table.title} could be classes or measures.\n"
            "Set task=classification or task=regression."
        )
    if several := _cell_of_several(column, list(map(str, words)), set(map(text_of, counts))):
        remedy = "Set task=multilabel if it does, or task=classification if that is one name."
        raise table.fault(cells.index(several), column, "it may hold several classes", remedy)
    has_numbers = sum(map(counts.__getitem__, words)) <= (1 - MOSTLY) * counts.total()
    has_gaps = len(words) < len(counts) and all(NO_NUMBER.fullmatch(str(word)) for word in words)
    has_fractions = any(number % 1 for number in numbers.values() if number)
    remedy = "Correct that cell, or set task=classification if the cells are names."
    if has_numbers or has_gaps or has_fractions or (is_row and len(words) < len(counts)):
        raise table.fault(min(map(cells.index, words)), column, "the other cells are numbers", remedy)
    if not names_classes(column):
        if all(WITH_UNIT.fullmatch(str(word)) for word in words):
            raise table.fault(cells.index(words[0]), column, "it seems to be a number with a unit", remedy)
        if len(counts) == len(cells) > FEW_ROWS:
            raise table.doubt(f"Is {column}, which differs in every row, the class", "Set target and task.")
    return "classification"


def _cell_of_several(column: str, cells: list[str], all_cells: set[str]) -> str | None:
    """A cell that shows that the column may have several classes in each."""
    is_plural = simplified(column) == "tags"
    for cell in cells:
        if re.search(r"[|;]|^\[.*]$", cell):
            return cell
        for parts in (_parts(cell, ","), cell.split()):
            if len(parts) > 1 and (is_plural or all(part in all_cells or part.isdecimal() for part in parts)):
                return cell
    return None
