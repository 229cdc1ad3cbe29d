"""Take a run's data and model from its checkpoint, so that evaluating it needs nothing else.

Nothing from the file goes through Hydra or OmegaConf, which would call and interpolate what it names. It chooses among
Stoker's own classes, and gives them plain values.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from stoker import checks, datamodules, models
from stoker.arguments import from_plain
from stoker.checkpoint_files import section
from stoker.datamodules import StokerDataModule
from stoker.errors import ResumeError
from stoker.lightning_internals import states_in
from stoker.loading.state import check_state
from stoker.models.base import StokerModule

RUN_KEY = "stoker_run"
PRECISIONS = ("64-true", "32-true", "16-true", "16-mixed", "bf16-true", "bf16-mixed")
DATA_MODULES = (
    "CIFARDataModule",
    "ImageDataModule",
    "ImageNetDataModule",
    "CocoDataModule",
    "DemoImageNetDataModule",
    "DemoCocoDataModule",
    "DetectionDataModule",
    "DemoDetectionDataModule",
    "SegmentationDataModule",
    "DemoSegmentationDataModule",
)
# For checkpoints that do not name their model: an argument that each has, and that those before it lack.
MODELS = {
    "backbone": "SSD",
    "genotype": "DartsClassifier",
    "arch_lr": "DartsSearch",
    "levels": "ConsistencyModel",
    "image_shape": "TimmClassifier",
    "dropout": "ResNet9Classifier",
}
# What a model needs of any data that it is given.
PREPROCESSING = {"normalize", "channels", "output", "dtype", "device_batches", "with_ids"}
PREPROCESSING_OF_PHOTOS = {
    "image_size",
    "eval_image_size",
    "interpolation",
    "scale",
    "keep_aspect_ratio",
    "data_config",
    "anchors",
    "geometry",
    "recipe",
    "masks",
    "ignore_index",
    "aug",
}
# These suited the machine or the training, and have no bearing on a score.
LEFT_BEHIND = {"num_workers", "preprocess_on", "global_batch_size", "eval_cache_gb", "train_cache_gb", "weights"}


class RecordRun(Callback):
    """Adds to each checkpoint what its DataModule's and model's arguments do not tell."""

    def on_save_checkpoint(self, trainer: Trainer, model: LightningModule, checkpoint: dict[str, Any]) -> None:
        kind = type(getattr(model, "_orig_mod", model))
        name = kind.__name__ if kind.__module__.startswith("stoker.") else f"{kind.__module__}.{kind.__qualname__}"
        checkpoint[RUN_KEY] = {"model": name, "precision": trainer.precision}


@dataclass(frozen=True)
class SavedRun:
    """The settings in a checkpoint that is to be evaluated."""

    checkpoint: dict[str, Any]

    @cached_property
    def state(self) -> dict[str, Any] | None:
        """That of its DataModule or loader."""
        states = states_in(self.checkpoint)
        for state in states:
            check_state(state)
        return states[0] if states else None

    @property
    def classes(self) -> list[str]:
        return self.state["classes"] if self.state else []

    @property
    def precision(self) -> str | None:
        precision = section(self.checkpoint, RUN_KEY).get("precision")
        return precision if isinstance(precision, str) and precision in PRECISIONS else None

    @property
    def data_module(self) -> type[StokerDataModule] | None:
        """None if it was not one of Stoker's own that a command can build."""
        return next((getattr(datamodules, name) for name in DATA_MODULES if name in self.checkpoint), None)

    @property
    def model(self) -> type[StokerModule] | None:
        """None if it was not one of Stoker's own."""
        arguments = section(self.checkpoint, LightningModule.CHECKPOINT_HYPER_PARAMS_KEY)
        by_arguments = next((name for argument, name in MODELS.items() if argument in arguments), None)
        name = section(self.checkpoint, RUN_KEY).get("model", by_arguments)
        return (
            getattr(models, name)
            if isinstance(name, str) and name in (*MODELS.values(), "SimCLR", "Detector", "Segmenter")
            else None
        )

    def data_arguments(self, kind: type, name: object, typed: set[str]) -> dict[str, Any]:
        """What the run gives to a DataModule of this `kind`, and for CIFAR this `name`, beside the `typed` options."""
        own = self.data_module
        if own is None:
            return {}
        saved = own.saved_arguments(self.checkpoint, typed | LEFT_BEHIND)
        if kind is not own or saved.get("name", name) != name:
            is_alike = ("image_size" in checks.arguments_of(kind)) == ("image_size" in checks.arguments_of(own))
            wanted = (PREPROCESSING | PREPROCESSING_OF_PHOTOS if is_alike else PREPROCESSING) & checks.arguments_of(
                kind
            )
            saved = {key: value for key, value in saved.items() if key in wanted}
        elif typed & {"root", "train", "val", "test"}:  # the run's other paths belong to its own root
            kept = () if "root" in typed else ("image_column", "target", "columns", "group_by")
            saved = {key: value for key, value in saved.items() if key not in own.data_arguments or key in kept}
        if typed & {"root", "unlabelled"}:
            saved.pop("predict_on", None)
        if "image_size" in typed:
            saved.pop("eval_image_size", None)
        try:
            return {key: from_plain(key, value, users_classes=False) for key, value in saved.items()}
        except ResumeError as error:
            raise ResumeError(f"{error} On the command line, repeat the overrides that set it.") from None

    def model_arguments(self, kind: type, typed: set[str]) -> dict[str, Any]:
        """What the run gives to a model of this `kind`, beside the `typed` options."""
        if self.model is None or kind is not self.model:
            return {}
        return self.model.saved_arguments(self.checkpoint, typed | {"image_shape", "anchors"})  # which follow the data
