"""Training and scoring of any network that maps images to a row of outputs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stoker import checks
from stoker.errors import ConfigError
from stoker.lightning_internals import trainer_of
from stoker.loading.loader import Loader
from stoker.models.base import StokerModule, model_input, tolerating_one_sample, validated_split
from stoker.models.objectives import OBJECTIVES, Measures, Objective, OneClass, SeveralClasses
from stoker.models.optimization import Optimization


class Classifier(StokerModule):
    """Learns a class, several classes or numbers, with the loss and the scores that suit them.

    Under `val/` and `test/` it logs `loss`, and `acc` and `acc5`, or `map` and `f1`, or `mae` and `rmse`. Padded
    samples of device-shaped batches are left out.

    Args:
        network: from N x C x H x W images to N x K logits or numbers.
        task: `classification`, `multilabel` or `regression`. By default that of the Trainer's data.
        target_scale: for regression, the K means and the K deviations of the targets, to which the outputs are scaled.
        label_smoothing: for the training loss.
        mask_absent_classes: whether scores count only the outputs of the classes that the scored split has, as those
            of ImageNet-A and ImageNet-R do.
        optimization: the arguments of `Optimization`.
    """

    tasks = tuple(OBJECTIVES)

    def __init__(
        self,
        network: nn.Module,
        *,
        task: str | None = None,
        target_scale: Sequence[Sequence[float]] | None = None,
        label_smoothing: float = 0.0,
        mask_absent_classes: bool = False,
        **optimization: Any,
    ) -> None:
        super().__init__()
        self.network = network
        self.task = checks.choice("task", task, (None, *self.tasks))
        self.label_smoothing = checks.number("label_smoothing", label_smoothing, 0, 1)
        self.mask_absent_classes = checks.flag("mask_absent_classes", mask_absent_classes)
        self.optimization = Optimization.for_model(self, optimization)
        # No buffer, which true half precision would round.
        self._scale = (
            None
            if target_scale is None
            else torch.tensor(checks.several("target_scale", target_scale, 2), dtype=torch.float32)
        )
        kinds = {name: kind for objective in OBJECTIVES.values() for name, kind in objective.scores.items()}
        self.scores = nn.ModuleDict(
            {f"{split}/{name}": kind() for split in ("val", "test") for name, kind in kinds.items()}
        )

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.network(images.to(self.dtype))
        if self._scale is None:
            return outputs
        means, deviations = self._scale_on_device()
        return outputs.float() * deviations + means

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        if isinstance(batch, dict) and "weights" in batch:
            raise ConfigError("This model trains on one stream. Set paired=false, or use model=darts_search.")
        return self._logged_loss(batch, "train")

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self._score(batch, validated_split(self.trainer, dataloader_idx))

    def test_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self._score(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        images, targets, *_, ids = self._columns(batch)
        return {"id": ids, **self._objective(predicting=True).predictions(self(images).float()), "label": targets}

    def configure_optimizers(self) -> Any:
        return self.optimization.for_trainer(self.parameters(), self.trainer)

    def scores_by_class(self, split: str, class_names: Sequence[str]) -> dict[str, float]:
        """Each class's or number's scores in the last evaluation of `val` or `test`, as in `val/acc/NAME`."""
        found: dict[str, float] = {}
        for name, title in self._objective().names_by_class.items():
            metric: Any = self.scores[f"{split}/{name}"]
            values = zip(class_names, metric.by_class or (), strict=False)
            found |= {f"{split}/{title}/{each}": value for each, value in values if not math.isnan(value)}
        return found

    def _objective(self, *, predicting: bool = False) -> Objective:
        of_data = self._task_of_data()
        task = self.task or of_data or "classification"
        if predicting and task == "unlabelled":
            task = "classification"
        if task not in self.tasks or (of_data not in (None, task) and not predicting):
            raise ConfigError(f"This model is for {self.task or 'labelled images'}, and the data is {of_data}.")
        if task == "regression":
            return Measures(1.0 if self._scale is None else self._scale_on_device()[1])
        return (OneClass if task == "classification" else SeveralClasses)(self.label_smoothing)

    def _task_of_data(self) -> str | None:
        """None if the Trainer's loaders are not Stoker's."""
        trainer: Any = trainer_of(self)
        if trainer is None:
            return None
        by_stage = {
            "train": trainer.train_dataloader,
            "test": trainer.test_dataloaders,
            "predict": trainer.predict_dataloaders,
        }
        loaders = by_stage.get(trainer.state.stage and trainer.state.stage.value, trainer.val_dataloaders)
        loaders = trainer.test_dataloaders if loaders is None else loaders
        first = loaders[0] if isinstance(loaders, list) and loaders else loaders
        return first.task_name if isinstance(first, Loader) else None

    def _scale_on_device(self) -> Tensor:
        assert self._scale is not None
        with torch.inference_mode(False):  # the sanity check comes first, and training must be able to use the copy
            self._scale = self._scale.to(self.device)
        return self._scale

    def _columns(self, batch: Any) -> list[Tensor]:
        """The real samples of any kind of batch: images (N x C x H x W), targets, and perhaps columns and ids."""
        if isinstance(batch, dict):
            mask = batch["mask"]
            if self.training and mask.ndim == 3 and mask.shape[1] > 1:
                raise ConfigError("A classifier takes one optimiser step for each batch. Unset device_batches.steps.")
            batch = [batch[name][mask] for name in ("image", "label", "id") if name in batch]
        return [model_input(self, batch[0]), *batch[1:]]

    def _logged_loss(self, batch: Any, name: str) -> Tensor:
        images, targets, *_ = self._columns(batch)
        with tolerating_one_sample(self, images):
            outputs = self(images).float()
        loss = self._objective().loss(outputs, targets)
        self.log_loss(f"{name}/loss", loss, len(images))
        return loss

    def _mask(self, split: str, outputs: Tensor) -> Tensor:
        """0 for each class that the split has, and minus infinity for the others."""
        given = self.trainer.test_dataloaders if self.trainer.testing else self.trainer.val_dataloaders
        loaders = given if isinstance(given, list) else [given]
        loader = next((each for each in loaders if isinstance(each, Loader) and each.name == split), None)
        if loader is None or loader.task_name != "classification":
            raise ConfigError("mask_absent_classes needs one of Stoker's loaders, with one class for each image.")
        present = torch.from_numpy(loader.present_labels).to(outputs.device)
        return outputs.new_full(outputs.shape[1:], -math.inf).index_fill_(0, present, 0)

    def _score(self, batch: Any, split: str) -> Tensor:
        images, targets, *_ = self._columns(batch)
        outputs = self(images).float()
        if self.mask_absent_classes:
            outputs = outputs + self._mask(split, outputs)
        for place, (score, arguments) in enumerate(self._objective().updates(outputs, targets).items()):
            metric: Any = self.scores[f"{split}/{score}"]
            metric.update(*arguments)
            self.log(f"{split}/{score}", metric, prog_bar=place == 1, batch_size=len(images), add_dataloader_idx=False)
        return outputs
