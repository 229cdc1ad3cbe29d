"""Write `last.ckpt` and `best.ckpt`, only at moments from which resuming is exact."""

import math
import signal
import sys
import time
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from stoker import checks
from stoker.cli.checkpoint_io import AtomicCheckpointIO
from stoker.cli.results import DEFAULT_METRICS, GENERAL_METRICS, direction, set_aside
from stoker.errors import ConfigError, did_you_mean
from stoker.lightning_internals import batch_index

SECONDS_BETWEEN_POLLS, MAX_STEPS_BETWEEN_POLLS = 2.0, 100
TERMINATED = 128 + signal.SIGTERM  # the shell's exit status for it


class Checkpoints(Checkpoint):
    """Saves `best.ckpt` by `monitor`, and `last.ckpt` after each epoch, at intervals, at an early stop and on SIGTERM.

    Args:
        files: reads and writes them.
        monitor: a metric, or None for the task's own or else a general one, such as `val/loss`.
        given_direction: whether to `minimize` or `maximize` it, if its name does not tell.
        every_minutes, every_n_steps: intervals within an epoch. None is never.
    """

    folder: str  # set once the ranks have agreed on it
    default_metric = "val/acc"  # the task's
    has_validation = True  # a test curve alone chooses nothing

    def __init__(
        self,
        files: AtomicCheckpointIO,
        monitor: str | None,
        given_direction: str | None,
        every_minutes: float | None,
        every_n_steps: int | None,
    ) -> None:
        self.files, self.monitor = files, monitor
        self.best_score: float | None = None
        self._given_direction = given_direction
        if monitor:
            direction(monitor, given_direction)  # a doubt is raised now, not after the first epoch
        self._seconds = 60 * checks.number("checkpoint.every_minutes", every_minutes or 0, 0)
        self._steps = checks.integer("checkpoint.every_n_steps", every_n_steps or 0, 0)
        self._is_logged_in_training = bool(monitor and monitor.startswith("train"))
        self._best_is_unsaved = False
        self._terminated = self._must_exit = self._saved_this_batch = False
        self._saved_at = self._polled_at = time.monotonic()
        self._steps_since_poll, self._steps_between_polls = 0, 1

    @property
    def last_path(self) -> str:
        return f"{self.folder}/last.ckpt"

    @property
    def best_path(self) -> str:
        return f"{self.folder}/best.ckpt"

    def holds(self, path: str) -> bool:
        return self.files.location(path).parent.resolve() == self.files.location(self.folder).resolve()

    def set_aside(self) -> None:
        """Move an earlier run's checkpoints to `earlier_N` in their folder, so that a fresh run overwrites none."""
        folder = self.files.location(self.folder)
        set_aside(folder, [path for name in ("last.ckpt", "best.ckpt") if (path := folder / name).is_file()])

    def state_dict(self) -> dict[str, Any]:
        return {"monitor": self.monitor, "best_score": self.best_score}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        monitor, score = state["monitor"], state["best_score"]
        if self.monitor is None and monitor in DEFAULT_METRICS and isinstance(score, float):
            self.monitor = monitor
        self.best_score = score if isinstance(score, float) and monitor == self.monitor else None

    def on_fit_start(self, trainer: Trainer, model: LightningModule) -> None:
        """A run resumed into a new folder brings its checkpoints along, or forgets the best score if that is gone."""
        if trainer.ckpt_path is None:
            return
        resumed = self.files.location(trainer.ckpt_path)
        copies = {self.last_path: str(trainer.ckpt_path)}
        if self.best_score is not None:
            copies[self.best_path] = str(resumed.with_name("best.ckpt"))
        for own, earlier in copies.items():
            if trainer.is_global_zero and self.files.exists(earlier) and not self.files.exists(own):
                self.files.copy(earlier, own)
        if not trainer.strategy.broadcast(self.files.exists(self.best_path)):
            self.best_score = None

    def on_train_start(self, trainer: Trainer, model: LightningModule) -> None:
        # In place of Lightning's handler, which starts a collective in the middle of a step. It restores the original.
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))

    def on_train_batch_start(self, trainer: Trainer, model: LightningModule, batch: Any, index: int) -> None:
        self._exit_if_terminated()
        self._saved_this_batch = False

    def on_train_batch_end(
        self, trainer: Trainer, model: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        if trainer.is_last_batch:
            return  # the epoch's end follows
        if _holds_gradients(trainer):
            trainer.should_stop = False  # a time limit asks again at the next batch
            return
        stopping = trainer.should_stop or trainer.global_step == trainer.max_steps
        counted = self._steps > 0 and trainer.global_step % self._steps == 0
        if stopping or counted or self._is_due(trainer):
            self._save_last(trainer)

    def on_validation_end(self, trainer: Trainer, model: LightningModule) -> None:
        if trainer.state.fn != "fit" or not self.has_validation or self._is_logged_in_training:
            return
        may_come_later = self.monitor is not None and not self.monitor.startswith("val")
        if may_come_later and self.monitor not in trainer.callback_metrics:
            self._is_logged_in_training = not trainer.sanity_checking
            return
        self.monitor = self._logged_monitor(trainer)  # the sanity check tells of a wrong name before any training
        if self.monitor and not trainer.sanity_checking and self._has_improved(trainer) and not trainer.is_last_batch:
            self._save_best(trainer)
            if self._saved_this_batch:  # a resumed run does not repeat this validation, so it must know the score
                self._save_last(trainer)

    def on_train_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        # Lightning also ends an epoch that a limit cut short, and a checkpoint from then would skip its remainder.
        if trainer.is_last_batch:
            if self.monitor and (self._is_logged_in_training or not self.has_validation):
                self._logged_monitor(trainer)
                self._has_improved(trainer)
            self._save_best(trainer)
            self._save_last(trainer)
        self._exit_if_terminated()

    def _has_improved(self, trainer: Trainer) -> bool:
        """Whether the monitor is at its best, which is then noted."""
        assert self.monitor is not None
        sign = 1 if direction(self.monitor, self._given_direction) == "maximize" else -1
        score = trainer.strategy.broadcast(float(trainer.callback_metrics[self.monitor]))
        is_best = sign * score > (-math.inf if self.best_score is None else sign * self.best_score)  # never NaN
        if is_best:
            self.best_score, self._best_is_unsaved = score, True
        return is_best

    def _logged_monitor(self, trainer: Trainer) -> str | None:
        """The metric that chooses the best checkpoint. None only if none was asked for and validation logs nothing."""
        logged = sorted(name for name in trainer.callback_metrics if not name.startswith(("lr-", "arch/", "test/")))
        validated = [name for name in logged if name.startswith("val")]
        wanted = [self.monitor] if self.monitor else [self.default_metric, *GENERAL_METRICS]
        found = next((name for name in wanted if name in trainer.callback_metrics), None)
        if found is None and (self.monitor or validated):
            raise ConfigError(
                f"The model does not log {wanted[0]}, which chooses best.ckpt.{did_you_mean(wanted[0], logged)}\n"
                f"Set metric to one that it logs: {', '.join(logged[:20]) or 'it logs none in validation'}."
            )
        return found

    def _is_due(self, trainer: Trainer) -> bool:
        """Whether any rank has had SIGTERM or has reached `every_minutes`.

        Asking the other ranks waits for the device, so they agree each time on how many steps to let pass.
        """
        now = time.monotonic()
        is_due = self._terminated or 0 < self._seconds <= now - self._saved_at
        if trainer.world_size == 1:
            return is_due
        self._steps_since_poll += 1
        if self._steps_since_poll < self._steps_between_polls:
            return False
        seconds_per_step = max(now - self._polled_at, 1e-9) / self._steps_since_poll
        steps = min(SECONDS_BETWEEN_POLLS, self._seconds or math.inf) / seconds_per_step
        any_is_due, steps = _highest_on_any_rank(trainer, is_due, min(steps, MAX_STEPS_BETWEEN_POLLS))
        self._polled_at, self._steps_since_poll, self._steps_between_polls = now, 0, int(steps)
        return bool(any_is_due)

    def _save_best(self, trainer: Trainer) -> None:
        if self._best_is_unsaved:
            trainer.save_checkpoint(self.best_path, weights_only=_holds_gradients(trainer))
            self._best_is_unsaved = False

    def _save_last(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.last_path, weights_only=False)
        self._saved_at = time.monotonic()
        self._saved_this_batch, self._must_exit = True, any(_highest_on_any_rank(trainer, self._terminated))

    def _exit_if_terminated(self) -> None:
        """Not right after saving, as a validation may be due that an unbroken run would have had."""
        if self._must_exit:
            sys.exit(TERMINATED)


def _highest_on_any_rank(trainer: Trainer, *values: float) -> list[float]:
    """Clocks and signals differ between ranks, and saving needs all of them."""
    own = torch.tensor(values, dtype=torch.float32, device=trainer.strategy.root_device)
    return trainer.strategy.reduce(own, reduce_op="max").tolist()


def _holds_gradients(trainer: Trainer) -> bool:
    """Whether gradients have accumulated that a checkpoint would lose."""
    return not trainer.is_last_batch and (batch_index(trainer) + 1) % trainer.accumulate_grad_batches != 0
