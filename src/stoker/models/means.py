"""The mean of a score over all samples."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torchmetrics import Metric


class ExactMean(Metric):
    """A sum and a count, so that the mean is the same however the samples are cut into batches and ranks.

    They keep their types when the model is converted to half precision, in which a count would stop at 256.
    """

    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.zeros((), dtype=torch.float32), dist_reduce_fx="sum")
        self.add_state("count", torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, values: Tensor) -> None:
        # Not in place: a state that `validate` has left is an inference tensor, which `fit` may not change.
        self.total = self.total + values.float().sum()
        self.count = self.count + values.numel()

    def compute(self) -> Tensor:
        return self.total / self.count.float()

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Any = "") -> Self:  # type: ignore[override]
        super()._apply(lambda tensor: tensor.to(fn(tensor).device), exclude_state)
        return self
