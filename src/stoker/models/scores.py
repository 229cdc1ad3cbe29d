"""Scores over all samples, which are the same however the samples are cut into batches and ranks."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.functional.classification import binary_average_precision
from torchmetrics.utilities import dim_zero_cat


class Score(Metric):
    """A metric that keeps its types when the model is converted to half precision, where a count would stop at 256.

    Its states are never changed in place, as `validate` leaves inference tensors, which `fit` may not change.

    Attributes:
        by_class: after `compute`, the score of each class or number, or NaN for one that has none.
    """

    full_state_update = False
    by_class: list[float] | None = None

    def _add_sums(self, *names: str) -> None:
        for name in names:
            self.add_state(name, torch.zeros((), dtype=torch.float32), dist_reduce_fx="sum")

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Any = "") -> Self:  # type: ignore[override]
        super()._apply(lambda tensor: tensor.to(fn(tensor).device), exclude_state)
        return self


class ExactMean(Score):
    """The mean of N values, or of N x K, which then has a mean for each column too."""

    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self._add_sums("total", "count")

    def update(self, values: Tensor, counted: Tensor | None = None) -> None:
        """`counted` says which of the values count. By default all do."""
        counted = torch.ones_like(values, dtype=torch.bool) if counted is None else counted
        self.total = self.total + (values.float() * counted).sum(0)
        self.count = self.count + counted.float().sum(0)

    def compute(self) -> Tensor:
        self.by_class = self._finish(self.total / self.count).tolist() if self.total.ndim else None
        return self._finish(self.total.sum() / self.count.sum())

    def _finish(self, mean: Tensor) -> Tensor:
        return mean


class RootMean(ExactMean):
    """The root of the mean of squares that it is given."""

    def _finish(self, mean: Tensor) -> Tensor:
        return mean.sqrt()


class MeanF1(Score):
    """The mean over the classes that are present or predicted of their F1."""

    hits: Tensor
    cases: Tensor

    def __init__(self) -> None:
        super().__init__()
        self._add_sums("hits", "cases")

    def update(self, predicted: Tensor, present: Tensor) -> None:
        """Both are bool N x classes."""
        self.hits = self.hits + (predicted & present).float().sum(0)
        self.cases = self.cases + predicted.float().sum(0) + present.float().sum(0)

    def compute(self) -> Tensor:
        scores = 2 * self.hits / self.cases
        self.by_class = scores.tolist()
        return scores.nanmean().nan_to_num()


class MeanAveragePrecision(Score):
    """The mean over the classes that are present of their average precision."""

    logits: list[Tensor]
    present: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        for name in ("logits", "present"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, logits: Tensor, present: Tensor) -> None:
        """Both are N x classes."""
        self.logits.append(logits.float())
        self.present.append(present.to(torch.uint8))

    def compute(self) -> Tensor:
        logits, present = (dim_zero_cat(parts).cpu() for parts in (self.logits, self.present))
        scores = torch.full([logits.shape[1]], torch.nan, dtype=torch.float32)
        for label in present.any(0).nonzero().flatten().tolist():
            confidences = logits[:, label].double().sigmoid()  # float32 would make ties of the surest
            scores[label] = binary_average_precision(confidences, present[:, label].long(), validate_args=False)
        self.by_class = scores.tolist()
        return scores.nanmean().nan_to_num().to(self.device)
