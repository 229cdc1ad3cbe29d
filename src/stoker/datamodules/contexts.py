"""Who consumes a DataModule's loaders: a plain loop, or a running Trainer."""

import os
from collections.abc import Callable
from typing import Any

import torch.distributed
from lightning.pytorch import Trainer
from lightning.pytorch.trainer.states import TrainerFn, TrainerStatus
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from stoker.datamodules import progress
from stoker.loading.sharding import Shard
from stoker.loading.streams import Delivery
from stoker.loading.transfer import Transfer


class PlainLoop:
    """Follows torch's process group, if there is one."""

    @property
    def shard(self) -> Shard:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return Shard(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return Shard()

    @property
    def ranks_on_node(self) -> int:
        launcher_count = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("SLURM_NTASKS_PER_NODE")
        return int(launcher_count or self.shard.world_size)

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
    def ranks_on_node(self) -> int:
        return self.trainer.num_devices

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
        owners = self.trainer.lightning_module, self.trainer.datamodule  # type: ignore[attr-defined]
        hooks = "on_before_batch_transfer", "transfer_batch_to_device"
        return any(is_overridden(hook, owner) for hook in hooks for owner in owners)

    @property
    def mid_epoch(self) -> bool:
        return progress.batches_in_open_epoch(self.trainer) > 0

    def place(self) -> tuple[int, int] | None:
        """The epoch, and the step from which a pass that starts now goes on. None outside `fit`.

        A cursor in the loader's own state would not do: Lightning does not restore it when the model reads
        `estimated_stepping_batches`.
        """
        if not self.fitting:
            return None
        if self._batches_at_start is None:
            self._batches_at_start = progress.batches_in_all(self.trainer)
        # Once training has moved, a pass that starts in mid-epoch is some callback's, and gets the whole epoch.
        resuming = progress.batches_in_all(self.trainer) == self._batches_at_start
        epoch = 0 if self.trainer.overfit_batches else self.trainer.current_epoch  # type: ignore[attr-defined]
        return epoch, progress.batches_in_open_epoch(self.trainer) if resuming else 0

    def add_corrections(self) -> None:
        self.remove_corrections()
        trainer: Any = self.trainer
        if trainer.world_size > 1:
            trainer.strategy.reduce = _ExactMeans(trainer.strategy.reduce)
        if self.fitting:
            trainer.callbacks.insert(0, progress.RepairProgress())

    def remove_corrections(self) -> None:
        trainer: Any = self.trainer
        if isinstance(trainer.strategy.reduce, _ExactMeans):
            del trainer.strategy.reduce
        trainer.callbacks = [entry for entry in trainer.callbacks if not isinstance(entry, progress.RepairProgress)]


class _ExactMeans:
    """Corrects `self.log(..., sync_dist=True)` for ranks with unequal numbers of samples.

    Lightning divides the ranks' mean sum by their mean count, and rounds that count down to an integer.
    """

    def __init__(self, reduce: Callable[..., Any]) -> None:
        self._reduce = reduce

    def __call__(self, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        if isinstance(tensor, Tensor) and not tensor.is_floating_point() and str(reduce_op).lower() in ("mean", "avg"):
            tensor = tensor.float()
        return self._reduce(tensor, group=group, reduce_op=reduce_op)
