"""What a `Predictor` says of one image, for each kind of model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

RUNNERS_UP = 4


@dataclass(frozen=True)
class ClassPrediction:
    """The likeliest class. `runners_up` has the names and confidences of the next ones, from the best."""

    name: str
    label: int
    confidence: float
    runners_up: list[tuple[str, float]]

    @classmethod
    def of(cls, logits: Tensor, names: Sequence[str]) -> Self:
        confidences, labels = (each.tolist() for each in logits.softmax(0).topk(min(1 + RUNNERS_UP, len(logits))))
        best, *others = zip((names[label] for label in labels), confidences, strict=True)
        return cls(best[0], labels[0], best[1], others)


@dataclass(frozen=True)
class LabelsPrediction:
    """The `names` of the classes with a confidence above a half, from the best, and every class's confidence."""

    names: list[str]
    confidences: dict[str, float]

    @classmethod
    def of(cls, logits: Tensor, names: Sequence[str]) -> Self:
        confidences = dict(zip(names, logits.sigmoid().tolist(), strict=True))
        present = [name for name, confidence in confidences.items() if confidence > 0.5]
        return cls(sorted(present, key=lambda name: -confidences[name]), confidences)


@dataclass(frozen=True)
class NumbersPrediction:
    """Each number by its name, in the units of the targets."""

    values: dict[str, float]

    @classmethod
    def of(cls, outputs: Tensor, names: Sequence[str]) -> Self:
        return cls(dict(zip(names, outputs.tolist(), strict=True)))


@dataclass(frozen=True)
class ObjectsPrediction:
    """M objects, from the surest.

    Attributes:
        boxes: float32 M x 4: left, top, right and bottom in the upright photo's pixels.
        labels: int64 M, from 1.
        masks: bool M x H x W, if the model gives any.
    """

    boxes: NDArray[np.float32]
    names: list[str]
    labels: NDArray[np.int64]
    confidences: NDArray[np.float32]
    masks: NDArray[np.bool_] | None = None


@dataclass(frozen=True)
class MaskPrediction:
    """A label for each of the upright photo's pixels (H x W), and the classes' `names` by label."""

    mask: NDArray[np.integer]
    names: list[str]


Prediction = ClassPrediction | LabelsPrediction | NumbersPrediction | ObjectsPrediction | MaskPrediction
