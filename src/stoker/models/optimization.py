"""Optimisers and learning-rate schedules."""

import math
from collections.abc import Callable, Iterable

import torch
from torch.optim.lr_scheduler import LambdaLR

from stoker import checks
from stoker.errors import ConfigError

# Each schedule's share of the peak rate after the warm-up, from progress 0 to 1, and its default warm-up.
SCHEDULES: dict[str, tuple[Callable[[float], float], float]] = {
    "one_cycle": (lambda progress: 1 - progress, 0.25),
    "cosine": (lambda progress: (1 + math.cos(math.pi * progress)) / 2, 0.0),
    "constant": (lambda progress: 1.0, 0.0),
}
# Learning rate and weight decay.
DEFAULTS = {"sgd": (0.1, 5e-4), "adamw": (1e-3, 0.05)}


class Optimization:
    """How weights are trained.

    Args:
        optimizer: `sgd` (with Nesterov momentum) or `adamw`.
        lr: the peak learning rate. By default 0.1 for SGD and 0.001 for AdamW.
        momentum: SGD's momentum, or AdamW's first beta.
        weight_decay: by default 0.0005 for SGD and 0.05 for AdamW.
        schedule: `one_cycle` (linear up, then linear down to 0), `cosine` or `constant`. It moves at every step.
        warmup: the share of all steps spent rising to `lr`. By default 0.25 for `one_cycle` and otherwise 0.
    """

    def __init__(
        self,
        optimizer: str = "sgd",
        lr: float | None = None,
        momentum: float = 0.9,
        weight_decay: float | None = None,
        schedule: str = "one_cycle",
        warmup: float | None = None,
    ) -> None:
        self.optimizer = checks.choice("optimizer", optimizer, DEFAULTS)
        self.schedule = checks.choice("schedule", schedule, SCHEDULES)
        default_lr, default_decay = DEFAULTS[optimizer]
        self.lr = checks.number("lr", default_lr if lr is None else lr, 0)
        self.momentum = checks.number("momentum", momentum, 0, 0.9999)
        self.weight_decay = checks.number("weight_decay", default_decay if weight_decay is None else weight_decay, 0)
        self.warmup = checks.number("warmup", SCHEDULES[schedule][1] if warmup is None else warmup, 0, 1)

    def build(self, parameters: Iterable[torch.Tensor], steps: float) -> tuple[torch.optim.Optimizer, LambdaLR]:
        """The optimiser, and its schedule over `steps` steps. Lightning gives -1 or infinity for a run with no end."""
        optimizer: torch.optim.Optimizer
        if self.optimizer == "sgd":
            optimizer = torch.optim.SGD(
                parameters, self.lr, self.momentum, weight_decay=self.weight_decay, nesterov=self.momentum > 0
            )
        else:
            optimizer = torch.optim.AdamW(parameters, self.lr, (self.momentum, 0.999), weight_decay=self.weight_decay)
        if not 0 <= steps < math.inf:
            if self.schedule != "constant" or self.warmup:
                raise ConfigError(
                    "A schedule needs the run's length. Set max_epochs or max_steps, or schedule=constant."
                )
            steps = 0
        decay, rising = SCHEDULES[self.schedule][0], round(self.warmup * steps)

        def share(step: int) -> float:
            return (step + 1) / rising if step < rising else decay(min((step - rising) / max(steps - rising, 1), 1))

        return optimizer, LambdaLR(optimizer, share)
