"""Measure how long training waits for its data, and say what would help."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import joblib
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from stoker import checks
from stoker.lightning_bases import Callback
from stoker.loading.loader import Loader

log = logging.getLogger(__name__)

# Advice needs this much to go on, as a pass's first batches always wait.
ENOUGH_STEPS, ENOUGH_SECONDS = 10, 10.0
NOTICEABLE_SECONDS = 1.0


@dataclass
class _Tally:
    steps: int = 0
    images: int = 0
    seconds: float = 0.0
    waited: float = 0.0

    def add(self, images: int, seconds: float, waited: float) -> None:
        self.steps, self.images = self.steps + 1, self.images + images
        self.seconds, self.waited = self.seconds + seconds, self.waited + waited


class DataWait(Callback):
    """Logs `data/images_per_second` and `data/wait_share` every `log_every_n_steps` steps and after each epoch.

    They are rank 0's, with its images multiplied by the ranks. Validation and the run's first batch, which may compile
    kernels, do not count. With another loader than Stoker's, all the time between two steps counts as waiting.

    Args:
        advise_above: the share from which it says, once, which option would help.
    """

    def __init__(self, advise_above: float = 0.1) -> None:
        self.advise_above = checks.number("DataWait advise_above", advise_above, 0, 1)
        self._run, self._unlogged = _Tally(), _Tally()
        self._advised = self._is_first = False
        self._mark = self._waited = self._loader_total = 0.0

    @property
    def images_per_second(self) -> float:
        """Over the run so far."""
        return self._run.images / self._run.seconds if self._run.seconds else 0.0

    @property
    def wait_share(self) -> float:
        return self._run.waited / self._run.seconds if self._run.seconds else 0.0

    def on_train_start(self, trainer: Trainer, model: LightningModule) -> None:
        self._run, self._unlogged, self._is_first = _Tally(), _Tally(), True

    def on_train_epoch_start(self, trainer: Trainer, model: LightningModule) -> None:
        self._mark, self._loader_total = time.perf_counter(), getattr(trainer.train_dataloader, "seconds_waited", 0.0)

    def on_validation_end(self, trainer: Trainer, model: LightningModule) -> None:
        self._mark = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, model: LightningModule, batch: Any, index: int) -> None:
        loader = trainer.train_dataloader
        if isinstance(loader, Loader):
            self._waited, self._loader_total = loader.seconds_waited - self._loader_total, loader.seconds_waited
        else:
            self._waited = time.perf_counter() - self._mark

    def on_train_batch_end(
        self, trainer: Trainer, model: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        started, self._mark = self._mark, time.perf_counter()
        if self._is_first:
            self._is_first = False
            return
        step = _images_in(batch) * trainer.world_size, self._mark - started, min(self._waited, self._mark - started)
        self._run.add(*step)
        self._unlogged.add(*step)
        if 0 < trainer.log_every_n_steps <= self._unlogged.steps:  # type: ignore[attr-defined]
            self._log(trainer)
        if not self._advised and self._run.steps >= ENOUGH_STEPS and self._run.seconds >= ENOUGH_SECONDS:
            self._advise(trainer)

    def on_train_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        self._log(trainer)

    def on_train_end(self, trainer: Trainer, model: LightningModule) -> None:
        if not self._advised and self._run.waited >= NOTICEABLE_SECONDS:
            self._advise(trainer)

    def _log(self, trainer: Trainer) -> None:
        tally, self._unlogged = self._unlogged, _Tally()
        for logger in trainer.loggers if tally.seconds else ():
            values = {"images_per_second": tally.images / tally.seconds, "wait_share": tally.waited / tally.seconds}
            logger.log_metrics(
                {f"data/{name}": value for name, value in values.items()}, max(trainer.global_step - 1, 0)
            )

    def _advise(self, trainer: Trainer) -> None:
        if self.wait_share > self.advise_above and trainer.is_global_zero:
            self._advised = True
            log.warning("Training waits for data %.0f%% of the time. %s", 100 * self.wait_share, _advice(trainer))


def _images_in(batch: Any) -> int:
    if isinstance(batch, Tensor):
        return len(batch) if batch.ndim else 1
    if isinstance(batch, Mapping):
        shaped = batch.keys() >= {"image", "label", "mask"} and batch["mask"].shape == batch["image"].shape[:-3]
        return batch["mask"].numel() if shaped else _images_in(next(iter(batch.values()), None))
    if isinstance(batch, list | tuple) and batch:
        is_list_of_images = isinstance(batch[0], Tensor) and all(getattr(each, "ndim", 0) == 3 for each in batch)
        return len(batch) if is_list_of_images else _images_in(batch[0])
    return 0


def _advice(trainer: Trainer) -> str:
    loader = trainer.train_dataloader
    if not isinstance(loader, Loader):
        return "Give the loader more workers, or use one of Stoker's DataModules."
    stream, cores = loader.stream.plain, joblib.cpu_count() // trainer.num_devices
    if stream.workers < cores:
        return f"Set data.num_workers={cores}, as there are cores to spare."
    if any(pipeline.holds_gil for pipeline in stream.builder.pipelines):
        return "PerSample runs one image at a time: replace it with options from aug."
    if trainer.strategy.root_device.type != "cpu" and not stream.delivery.finishes_on_device:
        return "Set data.preprocess_on=device, to leave the float work to the accelerator."
    return stream.builder.split.store.faster_form or "It needs more cores for each device, or a faster disk."
