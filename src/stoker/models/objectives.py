"""For each task that a classifier can learn: its loss, its scores and its predictions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, smooth_l1_loss

from stoker.errors import ConfigError
from stoker.models.scores import ExactMean, MeanAveragePrecision, MeanF1, RootMean, Score
from stoker.targets.base import NO_CLASS

Updates = dict[str, tuple[Tensor, ...]]  # for each score, the arguments of its `update`


class Objective(ABC):
    """`outputs` is always float32 N x K, and `targets` is as a batch has them.

    Attributes:
        scores: their kinds by name. The second is shown in the progress bar.
        names_by_class: under which name each score is given for each class, if it is.
    """

    scores: ClassVar[Mapping[str, type[Score]]]
    names_by_class: ClassVar[Mapping[str, str]]

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean training loss."""

    @abstractmethod
    def updates(self, outputs: Tensor, targets: Tensor) -> Updates: ...

    @abstractmethod
    def predictions(self, outputs: Tensor) -> dict[str, Tensor]: ...


class OneClass(Objective):
    """Cross-entropy, on classes or class probabilities. Images with no class do not count."""

    scores = {"loss": ExactMean, "acc": ExactMean, "acc5": ExactMean}  # noqa: RUF012
    names_by_class = {"acc": "acc"}  # noqa: RUF012

    def __init__(self, smoothing: float) -> None:
        self._smoothing = smoothing

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if outputs.shape[1] < 2:
            raise ConfigError("A classifier of one class would score 100% on anything. Check the data's classes.")
        if targets.is_floating_point():
            return cross_entropy(outputs, targets.float(), label_smoothing=self._smoothing)
        total = cross_entropy(outputs, targets, reduction="sum", ignore_index=NO_CLASS, label_smoothing=self._smoothing)
        return total / (targets >= 0).sum().clamp(min=1)

    def updates(self, outputs: Tensor, targets: Tensor) -> Updates:
        hits, is_labelled = outputs.topk(min(5, outputs.shape[1])).indices == targets[:, None], targets >= 0
        own_class = targets[:, None] == torch.arange(outputs.shape[1], device=targets.device)
        return {
            "loss": (cross_entropy(outputs, targets, reduction="none", ignore_index=NO_CLASS), is_labelled),
            "acc": (hits[:, :1], own_class),
            "acc5": (hits.any(1), is_labelled),
        }

    def predictions(self, outputs: Tensor) -> dict[str, Tensor]:
        confidence, prediction = outputs.softmax(1).max(1)
        return {"prediction": prediction, "confidence": confidence}


class SeveralClasses(Objective):
    """Binary cross-entropy for each class. A class is predicted from a confidence of one half."""

    scores = {"loss": ExactMean, "map": MeanAveragePrecision, "f1": MeanF1}  # noqa: RUF012
    names_by_class = {"map": "ap", "f1": "f1"}  # noqa: RUF012

    def __init__(self, smoothing: float) -> None:
        self._smoothing = smoothing

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(outputs, targets.float() * (1 - self._smoothing) + self._smoothing / 2)

    def updates(self, outputs: Tensor, targets: Tensor) -> Updates:
        losses = binary_cross_entropy_with_logits(outputs, targets.float(), reduction="none").mean(1)
        return {"loss": (losses,), "map": (outputs, targets > 0), "f1": (outputs > 0, targets > 0)}

    def predictions(self, outputs: Tensor) -> dict[str, Tensor]:
        return {"prediction": outputs.sigmoid()}


class Measures(Objective):
    """The Huber loss, in units of each number's deviation so that all count alike."""

    scores = {"loss": ExactMean, "mae": ExactMean, "rmse": RootMean}  # noqa: RUF012
    names_by_class = {"mae": "mae", "rmse": "rmse"}  # noqa: RUF012

    def __init__(self, deviations: Tensor | float) -> None:
        self._deviations = deviations

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._losses(outputs, targets).mean()

    def updates(self, outputs: Tensor, targets: Tensor) -> Updates:
        errors = outputs - targets
        return {"loss": (self._losses(outputs, targets),), "mae": (errors.abs(),), "rmse": (errors.square(),)}

    def predictions(self, outputs: Tensor) -> dict[str, Tensor]:
        return {"prediction": outputs}

    def _losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if outputs.shape != targets.shape:
            raise ConfigError(f"The model gives {outputs.shape[1]} numbers, but a target has {targets.shape[1:]}.")
        return smooth_l1_loss(outputs / self._deviations, targets / self._deviations, reduction="none").mean(1)


OBJECTIVES: dict[str, type[Objective]] = {
    "classification": OneClass,
    "multilabel": SeveralClasses,
    "regression": Measures,
}
