"""Tell what kind of target a user's values are, and make a field of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from stoker.errors import ConfigError
from stoker.targets.base import NO_CLASS, Field
from stoker.targets.classes import Classes, ClassSets, NoTargets
from stoker.targets.values import Numbers


@dataclass(frozen=True)
class Reading:
    """How values become a field.

    Attributes:
        task: one of `TASKS`.
        as_flags: whether several classes come as a 0 or a 1 for each class, and not as a list of those present.
        names: the classes by label, or the numbers' names, where they are known.
    """

    task: str
    as_flags: bool = False
    names: Sequence[str] | None = None

    def field(self, values: Sequence[object]) -> Field:
        """The field of these samples' values."""
        rows = list(map(plain, values))
        if self.task == "unlabelled":
            return NoTargets(len(rows))
        if self.task == "regression":
            return Numbers(rows, self.names)  # type: ignore[arg-type]
        if self.task == "classification":
            return self._classes([row[0] if isinstance(row, list) and len(row) == 1 else row for row in rows])
        sets: list[Any] = [row if isinstance(row, list) else [row] for row in rows]
        if self.as_flags:
            if len(set(map(len, sets))) > 1:
                raise ConfigError("Every image needs a 0 or a 1 for each class, but their counts differ.")
            return ClassSets.from_flags(sets, self.names)
        if has_text(sets):
            return ClassSets.from_names([list(map(str, row)) for row in sets])
        return ClassSets(sets, self.names)

    def _classes(self, rows: list[object]) -> Classes:
        if all(isinstance(row, str) for row in rows):
            return Classes.from_names(map(str, rows))
        if not all(isinstance(row, Real | None) for row in rows):
            raise ConfigError("Every image needs one class as its target: all by number, or all by name.")
        return Classes([NO_CLASS if row is None else row for row in rows], self.names)  # type: ignore[arg-type]


def plain(value: object) -> object:
    """A number, text, None, or a list of such, from any array, tensor or collection."""
    if isinstance(value, np.ndarray | np.generic | Tensor):
        value = value.tolist()
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(each) for each in value]
    return value.decode() if isinstance(value, bytes) else value


def has_text(rows: Sequence[object]) -> bool:
    return any(isinstance(each, str) for row in rows for each in (row if isinstance(row, list) else [row]))


def reading_of(examples: Sequence[object], task: str | None, names: Sequence[str] | None) -> Reading:
    """How to read targets like these `examples`. Without a `task`, it refuses those that could serve two."""
    rows = list(map(plain, examples))
    if any(isinstance(row, dict) for row in rows):
        raise ConfigError("A target that is a dict, such as boxes, cannot be read. Give a class, several, or numbers.")
    lists = [row for row in rows if isinstance(row, list)]
    width = len(lists[0]) if lists and len(set(map(len, lists))) == 1 else 0
    is_binary = all(isinstance(each, Real) and each in (0, 1) for row in lists for each in row)
    # Labels that are listed never repeat in a row, and come in rows of several lengths.
    as_flags = is_binary and (width > 1 or (width == 1 and names is not None and len(names) == 1))
    is_set = any(isinstance(example, set | frozenset) for example in examples)
    return Reading(task or _task_of(rows, width, as_flags, is_set), as_flags and not is_set, names)


def _task_of(rows: list[object], width: int, as_flags: bool, is_set: bool) -> str:
    lists = [row for row in rows if isinstance(row, list)]
    if all(row is None or (row == NO_CLASS and isinstance(row, int)) for row in rows):
        return "unlabelled"
    if lists and (is_set or has_text(lists) or not width):
        return "multilabel"
    if as_flags and all(sum(row) == 1 for row in lists):
        raise ConfigError(
            "Each target has a single 1, as a one-hot row has.\n"
            "Take the argmax for a class, or set task=multilabel if an image may have several."
        )
    if as_flags:
        return "multilabel"
    numbers = [each for row in lists for each in row] or [row for row in rows if row is not None]
    if any(isinstance(each, float) and not each.is_integer() for each in numbers):
        return "regression"
    if width > 1 and all(isinstance(each, float) for each in numbers):
        return "regression"
    if width > 1 or any(isinstance(each, float) for each in numbers):
        other = "multilabel" if width > 1 else "classification"
        raise ConfigError(
            f"Targets such as {rows[0]!r:.60} could be classes or measures.\nSet task={other} or task=regression."
        )
    return "classification"
