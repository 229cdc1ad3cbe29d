"""Optimisers and learning-rate schedules."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import torch
from lightning.pytorch import Trainer
from torch.optim.lr_scheduler import LambdaLR

from stoker import checks
from stoker.errors import ConfigError
from stoker.lightning_internals import load_train_data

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
        optimizer: `sgd` or `adamw`.
        lr: the peak learning rate. By default 0.1 for SGD and 0.001 for AdamW.
        momentum: SGD's momentum, or AdamW's first beta.
        weight_decay: by default 0.0005 for SGD and 0.05 for AdamW.
        schedule: `one_cycle` (linear up, then linear down to 0), `cosine` or `constant`. It moves at every step.
        warmup: the share of all steps spent rising to `lr`. By default 0.25 for `one_cycle` and otherwise 0.
        nesterov: whether SGD's momentum is Nesterov's.
        decay_epochs: after each of these many epochs the rate falls to a tenth, whatever the schedule.
        lr_batch_size: if given, `lr` is for a global batch of this size, and is scaled to the real one.
    """

    def __init__(
        self,
        optimizer: str = "sgd",
        lr: float | None = None,
        momentum: float = 0.9,
        weight_decay: float | None = None,
        schedule: str = "one_cycle",
        warmup: float | None = None,
        nesterov: bool = True,
        decay_epochs: Sequence[int] = (),
        lr_batch_size: int | None = None,
    ) -> None:
        self.optimizer = checks.choice("optimizer", optimizer, DEFAULTS)
        self.schedule = checks.choice("schedule", schedule, SCHEDULES)
        default_lr, default_decay = DEFAULTS[optimizer]
        self.lr = checks.number("lr", default_lr if lr is None else lr, 0)
        self.momentum = checks.number("momentum", momentum, 0, 0.9999)
        self.weight_decay = checks.number("weight_decay", default_decay if weight_decay is None else weight_decay, 0)
        self.warmup = checks.number("warmup", SCHEDULES[schedule][1] if warmup is None else warmup, 0, 1)
        self.nesterov = checks.flag("nesterov", nesterov) and self.momentum > 0
        self.decay_epochs = [checks.integer("decay_epochs", epoch, 0) for epoch in decay_epochs]
        self.lr_batch_size = checks.optional_integer("lr_batch_size", lr_batch_size, 1)

    @classmethod
    def for_model(cls, model: object, arguments: dict[str, Any]) -> Self:
        """From the arguments that a model's constructors have left over."""
        unknown = {name: value for name, value in arguments.items() if name not in checks.arguments_of(cls)}
        checks.no_others(unknown, type(model).__name__, type(model), cls)
        return cls(**arguments)

    def build(self, parameters: Iterable[torch.Tensor], trainer: Trainer) -> tuple[torch.optim.Optimizer, LambdaLR]:
        """The optimiser, and its schedule, which must be moved at every step."""
        steps, lr = trainer.estimated_stepping_batches, self.lr  # -1 or infinity for a run with no end
        if self.decay_epochs or self.lr_batch_size:
            load_train_data(trainer)
        if self.lr_batch_size:
            loader: Any = trainer.train_dataloader
            lr *= loader.stream.global_batch_size * trainer.accumulate_grad_batches / self.lr_batch_size
        falls = [
            epoch * math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
            for epoch in self.decay_epochs
        ]
        optimizer: torch.optim.Optimizer
        if self.optimizer == "sgd":
            optimizer = torch.optim.SGD(
                parameters, lr, self.momentum, weight_decay=self.weight_decay, nesterov=self.nesterov
            )
        else:
            optimizer = torch.optim.AdamW(parameters, lr, (self.momentum, 0.999), weight_decay=self.weight_decay)
        if not 0 <= steps < math.inf:
            if self.schedule != "constant" or self.warmup:
                raise ConfigError(
                    "A schedule needs the run's length. Set max_epochs or max_steps, or schedule=constant."
                )
            steps = 0
        decay, rising = SCHEDULES[self.schedule][0], round(self.warmup * steps)

        def share(step: int) -> float:
            level = (step + 1) / rising if step < rising else decay(min((step - rising) / max(steps - rising, 1), 1))
            return level * 0.1 ** sum(step >= fall for fall in falls)

        return optimizer, LambdaLR(optimizer, share)

    def for_trainer(self, parameters: Iterable[torch.Tensor], trainer: Trainer) -> Any:
        """What `configure_optimizers` returns."""
        optimizer, schedule = self.build(parameters, trainer)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]
