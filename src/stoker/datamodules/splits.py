"""Divide a set of samples in two."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker import checks
from stoker.errors import ConfigError
from stoker.loading.order import shuffled
from stoker.sources.base import Source

Ids = NDArray[np.int64]


class Split(NamedTuple):
    source: Source
    ids: Ids

    @classmethod
    def whole(cls, source: Source) -> "Split":
        return cls(source, np.arange(len(source), dtype=np.int64))

    def hold_out(self, count: int, seed: int, *, stratified: bool = True) -> tuple["Split", "Split"]:
        """The rest and `count` samples, both in file order: each class's fair share, or else the last in the files."""
        held = np.zeros(len(self.ids), np.bool_)
        if stratified:
            held[_stratified_rows(self.source.labels[self.ids], count, seed)] = True
        else:
            held[len(held) - count :] = True
        return Split(self.source, self.ids[~held]), Split(self.source, self.ids[held])

    def with_validation(self, val_size: int | float, seed: int) -> dict[str, "Split"]:
        """As the train split, less a validation split if `val_size` asks for one."""
        if not val_size:
            return {"train": self}
        train, val = self.hold_out(count_of("val_size", val_size, len(self.ids)), seed)
        return {"train": train, "val": val}


def checked_size(name: str, size: Any) -> int | float:
    """A number of samples, or a fraction of them. None is 0."""
    if size is None or isinstance(size, Integral):
        return checks.integer(name, 0 if size is None else size, 0)
    if checks.number(name, size, 0) >= 1:
        raise ConfigError(f"{name} must be a fraction below 1 or a whole number of samples, not {size!r}.")
    return float(size)


def count_of(name: str, size: int | float, total: int) -> int:
    count = size if isinstance(size, int) else round(size * total)
    if not 0 < count < total:
        raise ConfigError(f"{name}={size} takes {count} of {total} samples. Both parts need at least one.")
    return count


def _stratified_rows(labels: Ids, count: int, seed: int) -> Ids:
    rows = shuffled(np.arange(len(labels)), "split", seed)
    by_class = rows[np.argsort(labels[rows], kind="stable")]
    # Evenly spaced picks give every class its share to within one sample, and exactly `count` in all.
    return by_class[(2 * np.arange(count) + 1) * len(labels) // (2 * count)]
