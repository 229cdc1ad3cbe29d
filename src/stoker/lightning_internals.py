"""Every use of Lightning's private and undocumented parts, and a check that this Lightning has them."""

import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any, Self

import lightning
import torch.distributed
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins import Precision
from lightning.pytorch.strategies import DDPStrategy, Strategy
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from stoker.detection.batches import BATCHES_WITH_BOXES
from stoker.errors import StokerError
from stoker.lightning_bases import Callback
from stoker.loading.builder import WithExactTargets
from stoker.loading.state import is_state

LOOP_MODULES = ("lightning.pytorch.loops.", "pytorch_lightning.loops.")
EPOCHS, BATCHES = "epoch_progress", "epoch_loop.batch_progress"

TRAINER_PARTS = (
    "_accelerator_connector._layer_sync",
    "_checkpoint_connector._loaded_checkpoint",
    "fit_loop._combined_loader",
    "fit_loop._combined_loader_states_to_load",
    "fit_loop.batch_idx",
    "fit_loop.epoch_loop.batch_progress.current.ready",
    "fit_loop.epoch_loop.batch_progress.is_last_batch",
    "fit_loop.epoch_progress.current.processed",
    "fit_loop.is_resuming",
    "fit_loop.restarting",
    "fit_loop.setup_data",
    "precision_plugin.convert_input",
    "strategy._precision_plugin",
    "validate_loop.setup_data",
)

Progress = dict[str, Any]  # Lightning's counters, under the two keys above


def check_parts(trainer: Trainer) -> None:
    """Refuse a release of Lightning that has moved any of them, under which a resume could go wrong unseen."""
    for part in TRAINER_PARTS:
        try:
            attrgetter(part)(trainer)
        except AttributeError:
            raise StokerError(
                f"Lightning {lightning.__version__} has no Trainer.{part}, which Stoker needs for exact runs.\n"
                "Upgrade Stoker, or install lightning 2.6."
            ) from None


def trainer_of(model: LightningModule) -> Trainer | None:
    """A model's Trainer. The public property raises if it has none."""
    return model._trainer


def batch_index(trainer: Trainer) -> int:
    """The place in its epoch of the training batch under way."""
    return trainer.fit_loop.batch_idx


def load_train_data(trainer: Trainer) -> None:
    """Make `train_dataloader` and `num_training_batches` known before training starts."""
    trainer.fit_loop.setup_data()


def syncs_batch_norm(trainer: Trainer) -> bool:
    return trainer._accelerator_connector._layer_sync is not None


def show_in_progress_bar(trainer: Trainer, name: str, value: float) -> None:
    """Set a value once. With `self.log(prog_bar=True)`, Lightning would read it from the device at every step."""
    trainer.progress_bar_metrics[name] = value


def set_precision_plugin(strategy: Strategy, plugin: Precision | None) -> None:
    """For a strategy that overrides the public setter."""
    strategy._precision_plugin = plugin


class DDPOnAnyDevice(DDPStrategy):
    """Lightning's DDP, less the two steps in which it takes any device but the CPU for CUDA."""

    def setup_distributed(self) -> None:
        # Lightning would pass a device_id, which needs a backend that can connect eagerly.
        self.set_world_ranks()
        if not torch.distributed.is_initialized():
            cluster = self.cluster_environment
            assert cluster is not None
            os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"] = cluster.main_address, str(cluster.main_port)
            torch.distributed.init_process_group(
                self.process_group_backend, timeout=self._timeout, rank=self.global_rank, world_size=self.world_size
            )
        super().setup_distributed()

    def _setup_model(self, model: torch.nn.Module) -> DistributedDataParallel:
        # Lightning's version opens a CUDA stream.
        return DistributedDataParallel(model, self.determine_ddp_device_ids(), **self._ddp_kwargs)


def trainer_setting_up_data() -> Trainer | None:
    """The Trainer that is taking in its loaders, if this call comes from there.

    Lightning tells a DataModule of its Trainer, but has no such hook for a loader that it is given directly.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "setup_data" and frame.f_globals.get("__name__", "").startswith(LOOP_MODULES):
            return frame.f_locals["self"].trainer
        frame = frame.f_back
    return None


def is_trained_on(trainer: Trainer, loader: object) -> bool:
    combined = trainer.fit_loop._combined_loader
    return combined is not None and any(each is loader for each in combined.flattened)


def batches_in_all(trainer: Trainer) -> int:
    return trainer.fit_loop.epoch_loop.batch_progress.total.ready


def batches_in_open_epoch(progress: Progress) -> int:
    """How many batches the current epoch has had; 0 once it has ended with its last one."""
    epochs, batches = progress[EPOCHS]["current"], progress[BATCHES]
    has_ended = epochs["started"] == epochs["processed"] and batches["is_last_batch"]
    return 0 if has_ended else batches["current"]["ready"]


def progress_of(trainer: Trainer) -> Progress:
    """A copy of the fit loop's counters, or the very ones that it is about to take from a checkpoint."""
    loop = trainer.fit_loop
    return _loop_to_restore(trainer) or {
        EPOCHS: loop.epoch_progress.state_dict(),
        BATCHES: loop.epoch_loop.batch_progress.state_dict(),
    }


def saved_states(trainer: Trainer) -> list[dict[str, Any]]:
    """The states of Stoker's DataModules and loaders in the checkpoint that the running call was given."""
    if trainer.state.fn == "fit":
        waiting = _loop_to_restore(trainer).get("state_dict", {}).get("combined_loader")
        restored = trainer.fit_loop._combined_loader_states_to_load if trainer.fit_loop.is_resuming else []
        return list(filter(is_state, waiting or restored))
    if trainer.ckpt_path:
        # Lightning has let go of it by now. One that is sharded, or holds code, is left unread.
        with suppress(Exception):
            return states_in(trainer.strategy.checkpoint_io.load_checkpoint(trainer.ckpt_path, weights_only=True))
    return []


def states_in(checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
    """The DataModule's state, or else those of the loaders that were trained on."""
    loaders = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {}).get("combined_loader", [])
    return list(filter(is_state, checkpoint.values())) or list(filter(is_state, loaders))


def _loop_to_restore(trainer: Trainer) -> dict[str, Any]:
    return trainer._checkpoint_connector._loaded_checkpoint.get("loops", {}).get("fit_loop", {})


class Corrections(Callback):
    """Corrects a Trainer for the length of one call, and takes itself away when that ends or fails."""

    def __init__(self) -> None:
        self.is_active = True
        self._has_repaired = False

    @classmethod
    def of(cls, trainer: Any) -> Self:
        """The Trainer's corrections, which are put in place if it has none."""
        for callback in trainer.callbacks:
            if isinstance(callback, cls) and callback.is_active:
                return callback
        check_parts(trainer)
        corrections = cls()
        _unpatch(trainer)
        if trainer.world_size > 1:
            trainer.strategy.reduce = _ExactMeans(trainer.strategy.reduce)
        if trainer.precision in ("bf16-true", "16-true"):
            trainer.precision_plugin.convert_input = _ExactTargets(trainer.precision_plugin.convert_input)
        trainer.callbacks = [corrections, *trainer.callbacks]  # a new list, as Lightning may be going through the old
        return corrections

    def on_load_checkpoint(self, trainer: Trainer, model: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit" and trainer.datamodule is not None:  # type: ignore[attr-defined]
            self._has_repaired = False
            self.repair_progress(trainer)

    def repair_progress(self, trainer: Trainer) -> None:
        """Make a checkpoint from an epoch's end resume with the next unseen batch."""
        loop, waiting = trainer.fit_loop, _loop_to_restore(trainer)
        if self._has_repaired or not (waiting or loop.is_resuming):
            return
        self._has_repaired = True
        progress = progress_of(trainer)
        _repair(progress, has_max_steps=trainer.max_steps != -1)
        if not waiting:
            loop.epoch_progress.load_state_dict(progress[EPOCHS])
            loop.epoch_loop.batch_progress.load_state_dict(progress[BATCHES])
            loop.restarting = True  # whose setter decides from the counters

    def teardown(self, trainer: Any, model: LightningModule, stage: str) -> None:
        self.is_active = False
        _unpatch(trainer)
        trainer.callbacks = [callback for callback in trainer.callbacks if not isinstance(callback, Corrections)]

    on_exception = teardown  # type: ignore[assignment]


def _repair(progress: Progress, *, has_max_steps: bool) -> None:
    epochs, batches = progress[EPOCHS], progress[BATCHES]
    if epochs["current"]["started"] != epochs["current"]["processed"] or not batches["current"]["ready"]:
        return
    if not batches["is_last_batch"]:
        # A limit cut the epoch short, and Lightning would skip the rest of it.
        for counts in epochs.values():
            counts["processed"] = counts["completed"] = counts["started"] - 1
    elif has_max_steps:
        # With max_steps, Lightning would enter the finished epoch again, and count it twice.
        for counts in epochs.values():
            counts["completed"] = counts["processed"]
        batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)


def _unpatch(trainer: Any) -> None:
    for owner, name in ((trainer.strategy, "reduce"), (trainer.precision_plugin, "convert_input")):
        if isinstance(vars(owner).get(name), _ExactMeans | _ExactTargets):
            delattr(owner, name)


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


class _ExactTargets:
    """Keeps boxes and numbers to predict in float32 under true half precision, which would turn 299.3 into 300."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert = convert

    def __call__(self, batch: Any) -> Any:
        if isinstance(batch, BATCHES_WITH_BOXES):
            return batch._replace(images=self._convert(batch.images))
        if isinstance(batch, WithExactTargets):
            return WithExactTargets((self._convert(batch[0]), *batch[1:]))
        if type(batch) is dict:
            return {name: self(part) for name, part in batch.items()}
        if type(batch) in (list, tuple):
            return type(batch)(map(self, batch))
        return self._convert(batch)
