"""What every field has."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from stoker.plans import Guides, Plan

Ids = NDArray[np.int64]
Values = Sequence[Mapping[str, object]]  # what a store has read beside each of some images

NO_CLASS = -1
STRATA = 10  # into which numbers are sorted for a split


class Field(ABC):
    """One kind of target for N samples.

    Attributes:
        kind: its name in a pack.
        task: the name of the task that learns it.
    """

    kind: ClassVar[str]
    task: str

    @property
    def names(self) -> list[str]:
        """The classes by label, or the names of its numbers."""
        return []

    @property
    def stated_names(self) -> list[str]:
        """`names` if they are known without reading all targets, and otherwise none."""
        return self.names

    @property
    def image_sizes(self) -> Ids | None:
        """N x 2, the heights and widths that it refers to, if it does and they are known."""
        return None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, ids: Ids, values: Values = ()) -> "Field":
        """The field of these samples. `values` serve a field that is read together with its images."""

    @abstractmethod
    def dense(self) -> np.ndarray:
        """An array with a row for each sample, as a batch has it."""

    def loaded(self) -> "Field":
        """The field with all its values in memory."""
        return self

    def guides(self, ids: Ids, image_sizes: Ids) -> Guides | None:
        """What geometry may choose by, for these samples, whose images have these sizes (N x 2)."""
        return None

    def opened(self, image_sizes: Ids) -> "Field":
        """A batch's field, once its images are known to have these sizes (N x 2)."""
        return self

    def follow(self, plan: Plan, size: tuple[int, ...]) -> "Field":
        """The field of a plan's outputs of this size, from that of its images. Most belong to the whole image."""
        return self

    def warped(self, is_moved: NDArray[np.bool_], matrices: NDArray[np.float64], size: tuple[int, int]) -> "Field":
        """The field after some of its images of this size were warped. `matrices` is N x 6, from output to input."""
        return self

    def changed_by(self, change: Callable[[Any], "Field"]) -> "Field":
        """What `change` makes of the field. One that is read with its images applies it to each part that is read."""
        return change(self)

    def renamed(self, names: Sequence[str]) -> "Field":
        """The field with the same labels, and other names for its classes."""
        return self

    def relabelled(self, names: Sequence[str], split: str, left_out: frozenset[str] = frozenset()) -> "Field":
        """The field with its classes numbered as in `names`. Samples of the classes `left_out` lose theirs."""
        return self

    def usable(self) -> NDArray[np.bool_]:
        """Which samples have a target."""
        return np.ones(len(self), np.bool_)

    @abstractmethod
    def strata(self) -> Ids:
        """For each sample a number, by which splits are balanced. For classes it is a label, or -1."""

    def checksum(self) -> int:
        """A CRC-32 of the targets, for noticing other data on a resume."""
        return zlib.crc32(np.ascontiguousarray(self.dense()).ravel().view(np.uint8).data)

    def fingerprint(self) -> str:
        """Whatever a resume must compare beyond `checksum`."""
        return ""

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]:
        """The field for a pack. These names are part of the format."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self: ...


def starts_of(counts: np.ndarray) -> Ids:
    """Where each of N runs of these lengths begins, and where the last ends."""
    return np.concatenate([[0], counts.cumsum()]).astype(np.int64)


def take_runs(starts: Ids, ids: Ids) -> tuple[Ids, Ids]:
    """For entries in runs by sample: the places of those of the samples `ids`, and their new `starts`."""
    counts = starts[ids + 1] - starts[ids]
    taken = starts_of(counts)
    return np.repeat(starts[ids] - taken[:-1], counts) + np.arange(taken[-1]), taken


def rarest_classes(labels: Ids, starts: Ids) -> Ids:
    """For labels from 0 in runs by sample: each sample's rarest class, or the commonest if it has none."""
    by_frequency, counts = np.bincount(labels, minlength=1).argsort(kind="stable"), np.diff(starts)
    ranks = np.full(len(counts), len(by_frequency) - 1)
    np.minimum.at(ranks, np.repeat(np.arange(len(ranks)), counts), by_frequency.argsort()[labels])
    return by_frequency[ranks]
