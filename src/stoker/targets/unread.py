"""Targets that a user's dataset gives together with its images, and that are not read before they are needed."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.targets.base import Field, Ids, Values
from stoker.targets.reading import Reading, plain
from stoker.targets.values import Column


class LazyField(Field):
    """A field whose values arrive with each batch's images. A split, a score or a pack makes it read them all."""

    kind = "unread"

    @abstractmethod
    def _read_all(self) -> Field: ...

    def loaded(self) -> Field:
        return self._all

    def dense(self) -> np.ndarray:
        return self.loaded().dense()

    def strata(self) -> Ids:
        return self.loaded().strata()

    def checksum(self) -> int:
        return 0

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.loaded().to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        raise TypeError("A pack holds the field that this one has loaded.")

    @cached_property
    def _all(self) -> Field:
        return self._read_all()


@dataclass(frozen=True, kw_only=True, eq=False)
class Unread(LazyField):
    """Classes, numbers or a column.

    Attributes:
        keys: the values of an item that it is made of. Several make a row.
        reading: how they become targets; None for a column that passes through.
        read_all: gives these values of every item, by key.
        class_map: the names that its classes are numbered by, and the split for messages.
    """

    count: int
    keys: Sequence[str]
    reading: Reading | None
    read_all: Callable[[Sequence[str]], Mapping[str, Sequence[object]]]
    class_map: tuple[Sequence[str], str] | None = None

    @property
    def task(self) -> str:  # type: ignore[override]
        return self.reading.task if self.reading else "unlabelled"

    @property
    def stated_names(self) -> list[str]:
        if self.class_map:
            return list(self.class_map[0])
        return list(self.reading.names or ()) if self.reading else []

    @property
    def names(self) -> list[str]:
        return self.stated_names or self.loaded().names

    def __len__(self) -> int:
        return self.count

    def take(self, ids: Ids, values: Values = ()) -> Field:
        if not values:
            return self.loaded().take(ids)
        for sample, item in zip(ids.tolist(), values, strict=True):
            if missing := [key for key in self.keys if key not in item]:
                raise DataError(f"Item {sample} of the dataset has no {missing[0]}.\nGive every item the same parts.")
        try:
            return self._field({key: [item[key] for item in values] for key in self.keys})
        except ConfigError as error:
            raise DataError(f"Cannot use the targets of items such as {ids[0]}. {error}") from error

    def relabelled(self, names: Sequence[str], split: str, left_out: frozenset[str] = frozenset()) -> Field:
        if left_out:
            return self.loaded().relabelled(names, split, left_out)
        return replace(self, class_map=(names, split)) if names else self

    def _read_all(self) -> Field:
        return self._field(self.read_all(self.keys))

    def _field(self, columns: Mapping[str, Sequence[object]]) -> Field:
        rows: Sequence[object] = (
            columns[self.keys[0]] if len(self.keys) == 1 else list(zip(*columns.values(), strict=True))
        )
        if self.reading is None:
            return Column(plain(list(rows)))  # type: ignore[arg-type]
        field = self.reading.field(rows)
        return field.relabelled(*self.class_map) if self.class_map else field
