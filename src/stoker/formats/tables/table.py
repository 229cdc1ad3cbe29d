"""A table in memory, which knows where each of its rows came from."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Self

from stoker.errors import ConfigError, DataError, did_you_mean, printable

ABSENT = ...  # the cell of a column that the row's own table lacks
COLUMNS_SHOWN = 30


@dataclass(kw_only=True)
class Table:
    """Columns of one length. A cell is text as it was written, a value of a typed file, or None if it is empty.

    Attributes:
        where: names a row for a message.
        class_names: for the columns of labels whose file says what they stand for.
        has_decimal_commas: whether 1,5 is a number.
    """

    title: str
    columns: dict[str, list[Any]]
    where: Callable[[int], str]
    class_names: dict[str, list[str]] = field(default_factory=dict)
    has_decimal_commas: bool = False

    @classmethod
    def joined(cls, tables: Sequence[Self]) -> Self:
        """One below the other."""
        if len(tables) == 1:
            return tables[0]
        first, starts = tables[0], [0, *accumulate(map(len, tables))]
        if other := next((table for table in tables if table.class_names != first.class_names), None):
            raise DataError(f"{first.title} and {other.title} have different classes.\nKeep one dataset in root.")
        columns: dict[str, list[Any]] = {name: [] for table in tables for name in table.columns}
        for table in tables:
            for name, cells in columns.items():
                cells += table.columns.get(name) or [ABSENT] * len(table)
        wheres = [table.where for table in tables]

        def where(row: int) -> str:
            part = bisect_right(starts, row) - 1
            return wheres[part](row - starts[part])

        commas = all(table.has_decimal_commas for table in tables)
        return cls(
            title=first.title, columns=columns, where=where, class_names=first.class_names, has_decimal_commas=commas
        )

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def take(self, rows: Sequence[int]) -> Self:
        where = self.where
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return replace(self, columns=columns, where=lambda row: where(rows[row]))

    def named(self, option: str, name: str) -> str:
        """`name`, which the user has given as `option`, if there is such a column."""
        if name not in self.columns:
            raise ConfigError(
                f"{self.title} has no column {name!r} for {option}.{did_you_mean(name, self.columns)}\n"
                f"Its columns are: {self.listed}."
            )
        return name

    def doubt(self, question: str, remedy: str) -> ConfigError:
        return ConfigError(f"{question} in {self.title}? Its columns are: {self.listed}.\n{remedy}")

    def fault(self, row: int, column: str, cause: str, remedy: str = "Correct that cell.") -> DataError:
        cell = self.columns[column][row]
        found = "is empty" if is_empty(cell) else f"is {cell!r:.80}"
        return DataError(f"In {self.where(row)}, {printable(column)} {found}: {cause}.\n{remedy}")

    @property
    def listed(self) -> str:
        names = [printable(name[:40]) for name in list(self.columns)[:COLUMNS_SHOWN]]
        return ", ".join(names) + ", ..." * (len(self.columns) > COLUMNS_SHOWN)


def is_empty(cell: object) -> bool:
    return cell is None or cell is ABSENT
