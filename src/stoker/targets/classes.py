"""One class for each image, or several."""

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker.errors import ConfigError, DataError, did_you_mean
from stoker.targets.base import NO_CLASS, Field, Ids, Values, rarest_classes, starts_of, take_runs

MAX_CLASSES = 10_000_000


class _Labels(Field):
    """Labels from 0, with the names of their classes."""

    def __init__(self, labels: ArrayLike, names: Iterable[object] | None) -> None:
        given = np.asarray(labels)
        are_whole = given.dtype.kind in "iub" or (
            given.dtype.kind == "f" and np.isfinite(given).all() and not (given % 1).any()
        )
        if given.ndim != 1 or not are_whole:
            raise ConfigError("Labels must be whole numbers. For names, use from_names; for measures, Numbers.")
        self.labels = given.astype(np.int64, copy=False)
        highest = int(self.labels.max(initial=NO_CLASS))
        self._names = None if names is None else [str(name) for name in names]
        limit = MAX_CLASSES if self._names is None else len(self._names)
        if highest >= limit or self.labels.min(initial=0) < NO_CLASS:
            wrong = highest if highest >= limit else self.labels.min()
            raise ConfigError(f"There is a label {wrong}, but at most {limit:,} classes. Number the classes from 0.")

    @property
    def names(self) -> list[str]:
        if self._names is None:
            self._names = [str(label) for label in range(self.labels.max(initial=NO_CLASS) + 1)]
        return self._names

    def _with(self, **changes: object) -> Self:
        """A copy with other attributes, which are not checked again."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), **changes)
        return other

    def renamed(self, names: Sequence[str]) -> Self:
        return self._with(_names=list(names))

    def relabelled(self, names: Sequence[str], split: str, left_out: frozenset[str] = frozenset()) -> Self:
        if self.names == names and not left_out:
            return self
        label_of = {name: label for label, name in enumerate(names)} | dict.fromkeys(left_out, NO_CLASS)
        used = (self.names[label] for label in np.unique(self.labels[self.labels >= 0]).tolist())
        if unknown := [name for name in used if name not in label_of]:
            hint = " If these images have no labels, set unlabelled to their folder." if split == "test" else ""
            raise DataError(
                f"The {split} split has the class {unknown[0]!r} ({len(unknown)} such), which the class map lacks."
                f"{did_you_mean(unknown[0], names)}\nRename or remove it, or set classes to a map that has it.{hint}"
            )
        new_labels = np.array([*(label_of.get(name, NO_CLASS) for name in self.names), NO_CLASS], np.int64)
        return self._with(labels=new_labels[self.labels], _names=list(names))


class Classes(_Labels):
    """A class for each image. A batch has them as int64 N.

    Args:
        labels: whole numbers from 0, or -1 for an image that has no class.
        names: the classes by label. By default the numbers themselves.
    """

    kind, task = "classes", "classification"

    def __init__(self, labels: ArrayLike, names: Iterable[object] | None = None) -> None:
        super().__init__(labels, names)

    @classmethod
    def from_names(cls, names: Iterable[str]) -> Self:
        """From each image's class by name. The labels follow the sorted names."""
        of_images = list(names)
        label_of = {name: label for label, name in enumerate(sorted(set(of_images)))}
        return cls(np.array([label_of[name] for name in of_images], np.int64), label_of)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, ids: Ids, values: Values = ()) -> Self:
        return self._with(labels=self.labels[ids])

    def dense(self) -> Ids:
        return self.labels

    def usable(self) -> NDArray[np.bool_]:
        return self.labels >= 0

    def strata(self) -> Ids:
        return self.labels

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"labels": self.labels, "names": np.array(self.names, np.str_)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["labels"], arrays["names"].tolist())


class NoTargets(Classes):
    """For `count` images with no labels. A batch has -1 for each."""

    kind, task = "none", "unlabelled"

    def __init__(self, count: int) -> None:
        super().__init__(np.full(count, NO_CLASS, np.int64), [])

    def relabelled(self, names: Sequence[str], split: str, left_out: frozenset[str] = frozenset()) -> Self:
        return self

    def usable(self) -> NDArray[np.bool_]:
        return np.ones(len(self), np.bool_)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(len(arrays["labels"]))


class ClassSets(_Labels):
    """Any number of classes for each image. A batch has them as float32 N x classes, with 1 for each that is there.

    Args:
        sets: each image's labels, from 0.
        names: the classes by label. By default the numbers themselves.
    """

    kind, task = "class_sets", "multilabel"

    def __init__(self, sets: Iterable[Collection[int]], names: Iterable[object] | None = None) -> None:
        rows = [sorted(set(labels)) for labels in sets]
        super().__init__(np.array([label for row in rows for label in row]), names)
        if (self.labels < 0).any():
            raise ConfigError("An image's set of classes cannot hold -1. Leave it empty.")
        self.starts = starts_of(np.array(list(map(len, rows)), np.int64))

    @classmethod
    def from_names(cls, sets: Iterable[Collection[str]]) -> Self:
        """From each image's classes by name. The labels follow the sorted names."""
        rows = list(sets)
        label_of = {name: label for label, name in enumerate(sorted({name for row in rows for name in row}))}
        return cls(([label_of[name] for name in row] for row in rows), label_of)

    @classmethod
    def from_flags(cls, flags: ArrayLike, names: Sequence[object] | None = None) -> Self:
        """From N x classes, with 1 or True for each class that an image has."""
        given = np.asarray(flags)
        if given.ndim != 2 or not np.isin(given, (0, 1)).all():
            raise ConfigError("Several classes need a 0 or a 1 for each class. For other numbers, set task=regression.")
        if names is not None and len(names) != given.shape[1]:
            raise ConfigError(f"There are {len(names)} names for {given.shape[1]} classes. Give one for each.")
        empty = cls([], range(given.shape[1]) if names is None else names)
        return empty._with(labels=given.nonzero()[1], starts=starts_of(np.count_nonzero(given, 1)))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def take(self, ids: Ids, values: Values = ()) -> Self:
        entries, starts = take_runs(self.starts, ids)
        return self._with(labels=self.labels[entries], starts=starts, _names=self.names)

    def dense(self) -> NDArray[np.float32]:
        flags = np.zeros((len(self), len(self.names)), np.float32)
        flags[np.repeat(np.arange(len(self)), np.diff(self.starts)), self.labels] = 1
        return flags

    def strata(self) -> Ids:
        return rarest_classes(self.labels, self.starts)

    def checksum(self) -> int:
        return zlib.crc32(self.labels.tobytes(), zlib.crc32(self.starts.tobytes()))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"labels": self.labels, "starts": self.starts, "names": np.array(self.names, np.str_)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        checked = Classes(arrays["labels"], arrays["names"].tolist())
        return cls([], checked.names)._with(labels=checked.labels, starts=arrays["starts"])
