"""All that a DataModule reads from a running Trainer, including Lightning's undocumented progress counters."""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.trainer.states import TrainerFn, TrainerStatus

from stoker.loading.sharding import Shard


class TrainerLink:
    """Lasts for one call of `fit`, `validate`, `test` or `predict`."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self._batches_at_start: int | None = None

    @property
    def running(self) -> bool:
        """`datamodule.trainer` stays set afterwards, when a plain loop must not follow it."""
        return self.trainer.state.status == TrainerStatus.RUNNING

    @property
    def fitting(self) -> bool:
        return self.running and self.trainer.state.fn == TrainerFn.FITTING

    @property
    def shard(self) -> Shard:
        # Model-parallel strategies have fewer data-parallel replicas than ranks.
        replicas = getattr(self.trainer.strategy, "distributed_sampler_kwargs", None)
        return Shard(replicas["rank"], replicas["num_replicas"]) if replicas else Shard()

    @property
    def mid_epoch(self) -> bool:
        epochs: Any = self.trainer.fit_loop.epoch_progress.current
        return epochs.started > epochs.processed

    def place(self) -> tuple[int, int] | None:
        """The epoch, and the step from which a pass that starts now goes on. None outside `fit`.

        A cursor in the loader's own state would not do: Lightning does not restore it when the model reads
        `estimated_stepping_batches`.
        """
        if not self.fitting:
            return None
        batches = self.trainer.fit_loop.epoch_loop.batch_progress
        if self._batches_at_start is None:
            self._batches_at_start = batches.total.ready
        # Once training has moved, a pass that starts in mid-epoch is some callback's, and gets the whole epoch.
        resuming = self.mid_epoch and batches.total.ready == self._batches_at_start
        epoch = 0 if self.trainer.overfit_batches else self.trainer.current_epoch  # type: ignore[attr-defined]
        return epoch, batches.current.ready if resuming else 0
