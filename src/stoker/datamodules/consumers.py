"""Who consumes a DataModule's loaders: a plain loop, or a running Trainer."""

import torch.distributed
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn, TrainerStatus
from lightning_utilities.core.overrides import is_overridden

from stoker import launch, lightning_internals
from stoker.loading.loader import Place
from stoker.loading.sharding import Shard
from stoker.loading.streams import Delivery
from stoker.loading.transfer import Transfer


class PlainLoop:
    """Follows torch's process group, if there is one."""

    epochs = None

    @property
    def shard(self) -> Shard:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return Shard(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return Shard()

    @property
    def ranks_on_node(self) -> int:
        return launch.ranks_on_node() or self.shard.world_size

    def from_rank_zero(self, value: int) -> int:
        values = [value]
        torch.distributed.broadcast_object_list(values)
        return values[0]

    def delivery(self, preprocess_on: str, device: str | torch.device | None) -> Delivery:
        return Delivery(None if device is None else Transfer(device), finishes_on_device=preprocess_on == "device")


class TrainerRun:
    """One call of `fit`, `validate`, `test` or `predict`."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.corrections = lightning_internals.Corrections.of(trainer)
        self._batches_at_start: int | None = None

    @property
    def running(self) -> bool:
        """`datamodule.trainer` stays set afterwards, when a plain loop must not follow it."""
        return self.corrections.is_active and self.trainer.state.status == TrainerStatus.RUNNING

    @property
    def fitting(self) -> bool:
        return self.running and self.trainer.state.fn == TrainerFn.FITTING

    @property
    def shard(self) -> Shard:
        # Model-parallel strategies have fewer data-parallel replicas than ranks.
        replicas = getattr(self.trainer.strategy, "distributed_sampler_kwargs", None)
        return Shard(replicas["rank"], replicas["num_replicas"]) if replicas else Shard()

    @property
    def ranks_on_node(self) -> int:
        # Tasks that see one GPU each are each a node to Lightning, but share the machine.
        launched = launch.launch()
        return max(self.trainer.num_devices, launched.ranks_on_node if launched else 1)

    def from_rank_zero(self, value: int) -> int:
        return self.trainer.strategy.broadcast(value)

    def delivery(self, preprocess_on: str, device: str | torch.device | None) -> Delivery:
        """Batches are finished inside the loader, so that the precision plugin and users' hooks see them finished."""
        transfer = Transfer(device or self.trainer.strategy.root_device)
        if preprocess_on == "auto":
            preprocess_on = "host" if transfer.device.type == "cpu" or self._hooks_expect_host_batches() else "device"
        on_device = preprocess_on == "device"
        return Delivery(transfer, moves=on_device or device is not None, finishes_on_device=on_device)

    def _hooks_expect_host_batches(self) -> bool:
        owners = {
            LightningModule: self.trainer.lightning_module,
            LightningDataModule: self.trainer.datamodule,  # type: ignore[attr-defined]
        }
        hooks = "on_before_batch_transfer", "transfer_batch_to_device"
        return any(is_overridden(hook, owner, base) for hook in hooks for base, owner in owners.items())

    @property
    def epochs(self) -> int | None:
        """The run's length, if it is given in epochs."""
        most = self.trainer.max_epochs
        return most if most and most > 0 else None

    @property
    def mid_epoch(self) -> bool:
        return lightning_internals.batches_in_open_epoch(lightning_internals.progress_of(self.trainer)) > 0

    def place(self, steps: int) -> Place:
        """Where a pass that starts now begins, for a loader that has `steps` batches and is being trained on.

        A cursor in the loader's own state would not do: Lightning does not restore it when the model reads
        `estimated_stepping_batches`.
        """
        trainer = self.trainer
        if self._batches_at_start is None:
            self._batches_at_start = lightning_internals.batches_in_all(trainer)
        epoch = 0 if trainer.overfit_batches else trainer.current_epoch  # type: ignore[attr-defined]
        # Beside a longer loader, this one is gone through several times in an epoch.
        laps, step = divmod(lightning_internals.batches_in_open_epoch(lightning_internals.progress_of(trainer)), steps)
        # Once training has moved, a pass that starts in mid-epoch is some callback's, and gets the whole epoch.
        is_resuming = lightning_internals.batches_in_all(trainer) == self._batches_at_start
        return Place(epoch + laps, step if is_resuming else 0)
