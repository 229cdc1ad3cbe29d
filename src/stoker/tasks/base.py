"""What every task has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from stoker.formats.dataset import Dataset, Split
from stoker.loading.builder import BatchForm
from stoker.targets.base import Field, Ids
from stoker.transforms.pipeline import Pipeline


class Overlay(NamedTuple):
    """What a preview draws with an image.

    A box is its corners as fractions, a number for its colour, and its name. `colours` has such a number for each pixel
    of a mask of any size, or -1.
    """

    caption: str = ""
    boxes: Sequence[tuple[list[float], int, str]] = ()
    colours: np.ndarray | None = None


@dataclass(kw_only=True)
class Findings:
    """What `check` learns from a split's targets.

    Attributes:
        class_counts: images, or for detection boxes, by class name.
        ranges: the lowest, the mean and the highest of each number that is to be predicted.
        repairs: how often each kind of fault in the annotations was repaired.
        poorly_matched: the file, class and best IoU of each box that no anchor matches well, from the worst.
    """

    class_counts: dict[str, int] = field(default_factory=dict)
    ranges: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    repairs: dict[str, int] = field(default_factory=dict)
    poorly_matched: list[tuple[str, str, float]] = field(default_factory=list)


class Task(ABC):
    """All that depends on the kind of target, so that no tool or command has to ask which DataModule it has.

    Attributes:
        default_metric: chooses the best checkpoint unless the user names another.
        why_no_class_weights: the reason, if its samples cannot be weighted by class.
    """

    name: ClassVar[str]
    default_metric: ClassVar[str]
    why_no_class_weights: ClassVar[str | None] = None

    def prepare(self, split: Split, name: str) -> Split:
        """A stored split as it is to be used, before anything is held out of it."""
        return split

    def select(self, split: Split, name: str) -> Split:
        """A split with the samples that are to be used, after that."""
        return split

    @abstractmethod
    def form(self, pipeline: Pipeline, *, training: bool, with_ids: bool, num_classes: int) -> BatchForm:
        """How a loader's batches look. `num_classes` is 0 unless labels are to be mixed."""

    def model_argument(self, name: str, train: Callable[[], Split]) -> object:
        """The value of a model's argument that follows the data, or None if this task has none of that name."""
        return None

    @abstractmethod
    def overlays(
        self, target: Field, finished: Tensor | None, names: Sequence[str], size: tuple[int, int]
    ) -> list[Overlay]:
        """One for each sample of `target`, whose images are shown at about this size.

        `finished` is a batch's targets, which mixing may have changed.
        """

    @abstractmethod
    def predicted_overlays(self, result: Any, split: Split, ids: Ids, names: Sequence[str]) -> list[Overlay]:
        """For the original images, from what a model's `predict_step` has given for these samples."""

    @abstractmethod
    def inspect(self, split: Split, names: Sequence[str]) -> Findings: ...

    @abstractmethod
    def write_predictions(
        self, folder: Path, batches: list[Any], split: Split, names: Sequence[str], stored: Dataset
    ) -> None:
        """Write what the model's `predict_step` has given for all of a split."""
