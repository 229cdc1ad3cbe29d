"""Show and log how a run is going."""

import sys
import time
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor, ProgressBar, TQDMProgressBar
from tqdm import tqdm

from stoker import progress

MOST_STEPS_BETWEEN_LOGS, LEAST_LOGS = 50, 20


def reporting_callbacks(options: dict[str, Any]) -> list[Callback]:
    """Those that the Trainer's `options` call for, and that they do not have yet."""
    callbacks: list[Callback] = []
    if options.get("enable_progress_bar", True):
        callbacks.append(NarrowBar() if sys.stdout.isatty() else ProgressLines())
    if options["logger"]:
        callbacks.append(LearningRateMonitor("step"))
    if options.get("log_every_n_steps") is None:
        callbacks.append(LogShortRuns())
    given = [
        kind for kind in (ProgressBar, LearningRateMonitor) for own in options["callbacks"] if isinstance(own, kind)
    ]
    return [callback for callback in callbacks if not isinstance(callback, tuple(given))]


class LogShortRuns(Callback):
    """Lightning logs every 50 steps, which would leave a short run with no curves."""

    def on_train_start(self, trainer: Trainer, model: LightningModule) -> None:
        steps = trainer.estimated_stepping_batches
        if 0 <= steps < MOST_STEPS_BETWEEN_LOGS * LEAST_LOGS:
            trainer.log_every_n_steps = max(1, int(steps // LEAST_LOGS))  # type: ignore[attr-defined]


class NarrowBar(TQDMProgressBar):
    """Lightning's, which would otherwise take the terminal's whole width."""

    def get_metrics(self, trainer: Trainer, model: LightningModule) -> dict[str, Any]:
        return {name: value for name, value in super().get_metrics(trainer, model).items() if name != "v_num"}

    def init_sanity_tqdm(self) -> Any:
        return _narrowed(super().init_sanity_tqdm())

    def init_train_tqdm(self) -> Any:
        return _narrowed(super().init_train_tqdm())

    def init_validation_tqdm(self) -> Any:
        return _narrowed(super().init_validation_tqdm())

    def init_test_tqdm(self) -> Any:
        return _narrowed(super().init_test_tqdm())

    def init_predict_tqdm(self) -> Any:
        return _narrowed(super().init_predict_tqdm())


def _narrowed(bar: Any) -> Any:
    bar.dynamic_ncols, bar.ncols = False, progress.columns()
    return bar


class ProgressLines(ProgressBar):
    """For output that goes to a file: a line at intervals, and one after each epoch."""

    def __init__(self) -> None:
        super().__init__()
        self._is_enabled = True
        self._started = self._printed_at = time.monotonic()

    def enable(self) -> None:
        self._is_enabled = True

    def disable(self) -> None:
        self._is_enabled = False

    def on_train_batch_end(
        self, trainer: Trainer, model: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        if self._is_due:
            self._print(f"{_epoch(trainer)}, batch {index + 1}/{self.total_train_batches}", trainer, model)

    def on_train_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        self._print(_epoch(trainer), trainer, model)

    def on_validation_batch_end(
        self, trainer: Trainer, model: LightningModule, outputs: Any, batch: Any, index: int, dataloader_idx: int = 0
    ) -> None:
        if self._is_due:
            self._print(f"{trainer.state.stage and trainer.state.stage.value}, batch {index + 1}", trainer, model)

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end  # type: ignore[assignment]

    @property
    def _is_due(self) -> bool:
        return time.monotonic() - self._printed_at >= progress.SECONDS_BETWEEN_LINES

    def _print(self, place: str, trainer: Trainer, model: LightningModule) -> None:
        self._printed_at = time.monotonic()
        if self._is_enabled:
            values = (f"{name} {value:.4g}" for name, value in trainer.progress_bar_metrics.items())
            line = ", ".join([f"[{tqdm.format_interval(self._printed_at - self._started)}] {place}", *values])
            print(line[: progress.COLUMNS], flush=True)


def _epoch(trainer: Trainer) -> str:
    """From 1, as a count of what is under way."""
    end = f"/{trainer.max_epochs}" if (trainer.max_epochs or 0) > 0 else ""
    return f"epoch {trainer.current_epoch + 1}{end}"
