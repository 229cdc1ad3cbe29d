"""The event log of MLPerf's SSD benchmark."""

import logging
import os
import sys
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from stoker import checks
from stoker.errors import ConfigError
from stoker.lightning_internals import syncs_batch_norm


class MLPerfLog(Callback):
    """Rank 0 prints the events and adds them to `mlperf.log`. The run stops once `val/map` reaches `target`.

    The clock starts when the callback is made, which under `train.py` is before any data is touched.
    """

    def __init__(self, target: float = 0.23) -> None:
        try:
            from mlperf_logging.mllog.mllog import MLLogger
        except ImportError as error:
            raise ConfigError("The MLPerf log needs mlperf-logging.\nInstall Stoker's mlperf extra.") from error
        self.target = checks.number("MLPerfLog target", target, 0, 1)
        self._output = logging.Logger("mlperf", logging.INFO)
        self._log = MLLogger(self._output, root_dir=str(Path(__file__).parents[2]))
        self._started_ms = time.time_ns() // 10**6
        self._block_start: int | None = None
        self._reached = False

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        if trainer.is_global_zero:
            Path(trainer.default_root_dir).mkdir(parents=True, exist_ok=True)
            self._output.addHandler(logging.FileHandler(Path(trainer.default_root_dir) / "mlperf.log"))
            self._output.addHandler(logging.StreamHandler(sys.stdout))
        self._log.start("init_start", time_ms=self._started_ms)
        self._log.end("init_stop", time_ms=self._started_ms)
        self._log.start("run_start", time_ms=self._started_ms)
        data: Any = trainer.datamodule  # type: ignore[attr-defined]
        loader: Any = trainer.train_dataloader
        optimization, batch_size, steps = (
            model.optimization,
            loader.stream.global_batch_size,
            trainer.estimated_stepping_batches,
        )
        steps_per_epoch = -(-trainer.num_training_batches // trainer.accumulate_grad_batches)
        settings = {
            "seed": int(os.environ.get("PL_GLOBAL_SEED", loader.stream.order.seed)),
            "train_samples": data.split_sizes["train"],
            "eval_samples": data.split_sizes.get("val", 0),
            "max_samples": 1 if data.crop == "mlperf" else 40,
            "global_batch_size": batch_size,
            "model_bn_span": batch_size // (1 if syncs_batch_norm(trainer) else trainer.world_size),
            "opt_weight_decay": optimization.weight_decay,
            "opt_base_learning_rate": trainer.optimizers[0].defaults["lr"],
            "opt_learning_rate_decay_boundary_epochs": optimization.decay_epochs,
            "opt_learning_rate_decay_steps": [epoch * steps_per_epoch for epoch in optimization.decay_epochs],
            "opt_learning_rate_warmup_steps": round(optimization.warmup * steps) if optimization.warmup else 0,
            "opt_learning_rate_warmup_factor": 0,
        }
        for key, value in settings.items():
            self._log.event(key, value)

    def on_train_epoch_start(self, trainer: Trainer, model: LightningModule) -> None:
        if self._block_start is None:
            self._block_start = trainer.current_epoch + 1
            block = {"first_epoch_num": self._block_start, "epoch_count": trainer.check_val_every_n_epoch}
            self._log.start("block_start", metadata=block)
        self._log.start("epoch_start", metadata=_epoch(trainer))

    def on_train_batch_end(self, trainer: Trainer, model: LightningModule, *_: Any) -> None:
        if trainer.is_last_batch:  # Lightning's own end of the epoch comes after validation
            self._log.end("epoch_stop", metadata=_epoch(trainer))

    def on_validation_start(self, trainer: Trainer, model: LightningModule) -> None:
        if self._block_start is not None:
            self._log.start("eval_start", metadata=_epoch(trainer))

    def on_validation_end(self, trainer: Trainer, model: LightningModule) -> None:
        if self._block_start is not None:
            score = float(trainer.callback_metrics["val/map"])
            self._log.event("eval_accuracy", score, metadata=_epoch(trainer))
            self._log.end("eval_stop", metadata=_epoch(trainer))
            self._reached = score >= self.target
            trainer.should_stop |= self._reached
            if trainer.is_last_batch:
                self._end_block()

    def on_train_end(self, trainer: Trainer, model: LightningModule) -> None:
        self._end_block()
        self._log.end("run_stop", metadata={"status": "success" if self._reached else "aborted"})
        while self._output.handlers:
            self._output.handlers.pop().close()

    def _end_block(self) -> None:
        if self._block_start is not None:
            self._log.end("block_stop", metadata={"first_epoch_num": self._block_start})
        self._block_start = None


def _epoch(trainer: Trainer) -> dict[str, int]:
    return {"epoch_num": trainer.current_epoch + 1}
