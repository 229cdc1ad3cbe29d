"""The LightningModules for the search and for retraining its result."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from stoker import checks
from stoker.errors import ConfigError
from stoker.models.classifier import Classifier
from stoker.models.darts.genotype import load_genotype, write_genotype
from stoker.models.darts.network import Supernet, genotype_network

MAX_GRADIENT_NORM = 5.0


class DartsSearch(Classifier):
    """First-order DARTS on paired batches. After each epoch it writes `genotype.json` to the Trainer's root folder.

    Args:
        channels, layers, nodes: the first cell's width, the number of cells, and the nodes in each.
        arch_lr, arch_weight_decay: for the Adam that trains the architecture.
        warmup_epochs: the first epochs train the weights alone.
        training: for `Classifier`.
    """

    network: Supernet

    def __init__(
        self,
        num_classes: int,
        channels: int = 16,
        layers: int = 5,
        nodes: int = 4,
        arch_lr: float = 3e-4,
        arch_weight_decay: float = 1e-3,
        warmup_epochs: int = 0,
        **training: Any,
    ) -> None:
        super().__init__(Supernet(num_classes, channels, layers, nodes), **training)
        self.save_hyperparameters()
        self.automatic_optimization = False
        self.arch_lr = checks.number("arch_lr", arch_lr, 0)
        self.arch_weight_decay = checks.number("arch_weight_decay", arch_weight_decay, 0)
        self.warmup_epochs = checks.integer("warmup_epochs", warmup_epochs, 0)

    def configure_optimizers(self) -> Any:
        weights, schedule = self.optimization.build(self.network.weight_parameters(), self.trainer)
        architecture = torch.optim.Adam(
            self.network.architecture_parameters(), self.arch_lr, (0.5, 0.999), weight_decay=self.arch_weight_decay
        )
        return [weights, architecture], [schedule]

    def on_train_start(self) -> None:
        if 0 < (self.trainer.max_epochs or 0) <= self.warmup_epochs:
            raise ConfigError(
                f"All {self.trainer.max_epochs} epochs would be warm-up, so nothing would be searched. "
                f"Raise max_epochs or lower warmup_epochs={self.warmup_epochs}."
            )

    def training_step(self, batch: Any, batch_idx: int) -> None:
        if not isinstance(batch, dict) or "arch" not in batch:
            raise ConfigError("The search needs both halves in each batch. Set split=search and paired=true.")
        weights, architecture = self.optimizers()  # type: ignore[attr-defined]
        if self.current_epoch >= self.warmup_epochs:
            self._descend(architecture, batch["arch"], "arch")
        self._descend(weights, batch["weights"], "train")
        self.lr_schedulers().step()  # type: ignore[union-attr, call-arg]

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Here, and not after the backward pass, because mixed precision has unscaled the gradients by now.
        torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], MAX_GRADIENT_NORM)

    def on_train_epoch_end(self) -> None:
        if self.trainer.is_global_zero:
            write_genotype(self.network.genotype(), Path(self.trainer.default_root_dir) / "genotype.json")

    def _descend(self, optimizer: Any, batch: Any, name: str) -> None:
        self.zero_grad()
        self.manual_backward(self._logged_loss(batch, name))
        optimizer.step()


class DartsClassifier(Classifier):
    """A fresh network of the cells in `genotype`: a file, or its contents. `training` is for `Classifier`."""

    def __init__(
        self,
        genotype: str | os.PathLike[str] | Mapping[str, Any] | None,
        num_classes: int,
        channels: int = 36,
        layers: int = 20,
        **training: Any,
    ) -> None:
        genotype = load_genotype(genotype)  # rebound, so that checkpoints hold the cells and not a path
        super().__init__(genotype_network(genotype, num_classes, channels, layers), **training)
        self.save_hyperparameters()
