"""Write `last.ckpt` and `best.ckpt`, only at moments from which resuming is exact."""

import shutil
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from stoker import checks
from stoker.errors import ResumeError
from stoker.storage import replacing


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning drafts a checkpoint in the temporary folder, and a move from another file system is not atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as draft:
            torch.save(checkpoint, draft)

    def load_checkpoint(self, path: Any, map_location: Any = "cpu", weights_only: bool | None = None) -> dict[str, Any]:
        try:
            checkpoint = super().load_checkpoint(path, map_location, weights_only=True)
        except Exception as error:  # torch raises many kinds for a damaged file
            raise ResumeError(
                f"{path} is cut off, damaged, or holds more than tensors and plain values ({type(error).__name__}).\n"
                "Set ckpt_path to a checkpoint that this command wrote."
            ) from error
        if not isinstance(checkpoint, dict) or "pytorch-lightning_version" not in checkpoint:
            raise ResumeError(f"{path} is not a Lightning checkpoint.\nSet ckpt_path to one that this command wrote.")
        return checkpoint


class Checkpoints(Checkpoint):
    """Saves `last.ckpt` after each epoch, when a run stops early, and at intervals; and `best.ckpt` by `monitor`.

    Args:
        mode: whether the `max` or the `min` of `monitor` is best.
        every_minutes, every_n_steps: intervals within an epoch. None is never.
    """

    def __init__(
        self, folder: Path, monitor: str, mode: str, every_minutes: float | None, every_n_steps: int | None
    ) -> None:
        self.last_path, self.best_path = folder / "last.ckpt", folder / "best.ckpt"
        self.monitor = monitor
        self._sign = 1 if checks.choice("checkpoint.mode", mode, ("max", "min")) == "max" else -1
        self._seconds = 60 * checks.number("checkpoint.every_minutes", every_minutes or 0, 0)
        self._steps = checks.integer("checkpoint.every_n_steps", every_n_steps or 0, 0)
        self.best_score: float | None = None
        self._best_is_unsaved = False
        self._earlier_best_path: Path | None = None
        self._saved_at = time.monotonic()

    def state_dict(self) -> dict[str, Any]:
        return {"monitor": self.monitor, "best_score": self.best_score, "best_path": str(self.best_path)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["monitor"] == self.monitor:
            self.best_score, self._earlier_best_path = state["best_score"], Path(state["best_path"])

    def on_fit_start(self, trainer: Trainer, model: LightningModule) -> None:
        """A run resumed into a new folder brings its best checkpoint along, or forgets its score if that is gone."""
        earlier = self._earlier_best_path
        if earlier is None or self.best_score is None:
            return
        if trainer.is_global_zero and not self.best_path.exists():
            beside_checkpoint = Path(str(trainer.ckpt_path)).with_name(earlier.name)
            for found in [path for path in (beside_checkpoint, earlier) if path.exists()][:1]:
                with replacing(self.best_path) as draft:
                    shutil.copyfile(found, draft)
        if not trainer.strategy.broadcast(self.best_path.exists()):
            self.best_score = None

    def on_train_batch_end(
        self, trainer: Trainer, model: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        if trainer.is_last_batch:
            return  # the epoch's end follows
        if _holds_gradients(trainer):
            trainer.should_stop = False  # a time limit asks again at the next batch
            return
        stopping = trainer.should_stop or trainer.global_step == trainer.max_steps
        counted = bool(self._steps) and trainer.global_step % self._steps == 0
        timed = bool(self._seconds) and time.monotonic() - self._saved_at >= self._seconds
        # Clocks and signals differ between ranks, and saving waits for all of them.
        if stopping or counted or trainer.strategy.broadcast(timed or trainer.received_sigterm):
            self._save_last(trainer)

    def on_validation_end(self, trainer: Trainer, model: LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking or self.monitor not in trainer.callback_metrics:
            return
        score = trainer.strategy.broadcast(float(trainer.callback_metrics[self.monitor]))
        if self.best_score is None or self._sign * score > self._sign * self.best_score:
            self.best_score, self._best_is_unsaved = score, True
            if not trainer.is_last_batch:
                self._save_best(trainer)

    def on_train_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        # Lightning also ends an epoch that a limit cut short, and a checkpoint from then would skip its remainder.
        if trainer.is_last_batch:
            self._save_best(trainer)
            self._save_last(trainer)

    def _save_best(self, trainer: Trainer) -> None:
        if self._best_is_unsaved:
            trainer.save_checkpoint(self.best_path, weights_only=_holds_gradients(trainer))
            self._best_is_unsaved = False

    def _save_last(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.last_path, weights_only=False)
        self._saved_at = time.monotonic()


def _holds_gradients(trainer: Trainer) -> bool:
    """Whether gradients have accumulated that a checkpoint would lose."""
    return not trainer.is_last_batch and (trainer.fit_loop.batch_idx + 1) % trainer.accumulate_grad_batches != 0
