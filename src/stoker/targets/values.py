"""Numbers to predict, and columns that only pass through to the batch."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker.errors import ConfigError
from stoker.targets.base import STRATA, Field, Ids, Values


class Numbers(Field):
    """K numbers for each image. A batch has them as float32 N x K.

    Args:
        values: N, or N x K.
        names: one for each of the K. By default their places.
    """

    kind, task = "numbers", "regression"

    def __init__(self, values: ArrayLike, names: Iterable[object] | None = None) -> None:
        try:
            given = np.asarray(values, np.float32)
        except (ValueError, TypeError) as error:
            raise ConfigError(f"Each image needs the same count of numbers as its target: {error}.") from error
        self.values = given[:, None] if given.ndim == 1 else given
        if self.values.ndim != 2:
            raise ConfigError(f"Each image needs one number or a row of them as its target, not {given.shape[1:]}.")
        if not np.isfinite(self.values).all():
            raise ConfigError("A target is missing, NaN or infinite. Leave its image out, or fill it in.")
        count = self.values.shape[1]
        self._names = [str(name) for name in (range(count) if names is None else names)]
        if len(self._names) != count:
            raise ConfigError(f"There are {len(self._names)} names for {count} numbers. Give one for each.")

    @property
    def names(self) -> list[str]:
        return self._names

    def __len__(self) -> int:
        return len(self.values)

    def take(self, ids: Ids, values: Values = ()) -> Self:
        return type(self)(self.values[ids], self.names)

    def dense(self) -> NDArray[np.float32]:
        return self.values

    def relabelled(self, names: Sequence[str], split: str, left_out: frozenset[str] = frozenset()) -> Self:
        """Its numbers in the order of `names` if it has just these, and otherwise as they are, under those names."""
        if set(names) == set(self.names):
            return type(self)(self.values[:, [self.names.index(name) for name in names]], names)
        return type(self)(self.values, names)

    def strata(self) -> Ids:
        """The tenth of the first number's range of values that each sample falls in."""
        ranks = self.values[:, 0].argsort(kind="stable").argsort()
        return ranks * STRATA // len(ranks)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"values": self.values, "names": np.array(self.names, np.str_)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["values"], arrays["names"].tolist())


class Column(Field):
    """A value for each image that a batch carries along: numbers as a tensor, and text as a list."""

    kind, task = "column", "unlabelled"

    def __init__(self, values: ArrayLike) -> None:
        try:
            given = np.asarray(values)
        except ValueError as error:
            raise ConfigError(f"A column needs values of one shape: {error}") from error
        if given.ndim == 0 or given.dtype.kind not in "biufU":
            raise ConfigError(f"A column needs numbers or text for every image, not {given.dtype} values.")
        self.values = given.astype(np.float32) if given.dtype == np.float64 else given  # as not all devices have those

    def __len__(self) -> int:
        return len(self.values)

    def take(self, ids: Ids, values: Values = ()) -> Self:
        return type(self)(self.values[ids])

    def dense(self) -> np.ndarray:
        return self.values

    def strata(self) -> Ids:
        return np.unique(self.values, axis=0, return_inverse=True)[1].reshape(-1)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"values": self.values}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["values"])
