"""Lightning's undocumented progress counters: where a run stands, and two repairs to what checkpoints say of it."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer


def batches_in_all(trainer: Trainer) -> int:
    return trainer.fit_loop.epoch_loop.batch_progress.total.ready


def batches_in_open_epoch(trainer: Trainer) -> int:
    """How many batches the current epoch has had; 0 once it has ended with its last one."""
    epochs: Any = trainer.fit_loop.epoch_progress.current
    batches = trainer.fit_loop.epoch_loop.batch_progress
    return 0 if epochs.started == epochs.processed and batches.is_last_batch else batches.current.ready


class RepairProgress(Callback):
    """Makes a checkpoint from an epoch's end resume with the next unseen batch."""

    def on_load_checkpoint(self, trainer: Trainer, model: LightningModule, checkpoint: dict[str, Any]) -> None:
        loop = checkpoint.get("loops", {}).get("fit_loop")
        if loop is None:
            return
        epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
        if epochs["current"]["started"] != epochs["current"]["processed"] or not batches["current"]["ready"]:
            return
        if not batches["is_last_batch"]:
            # A limit cut the epoch short, and Lightning would skip the rest of it.
            for counts in epochs.values():
                counts["processed"] = counts["completed"] = counts["started"] - 1
        elif trainer.max_steps != -1:
            # With max_steps, Lightning would enter the finished epoch again, and count it twice.
            for counts in epochs.values():
                counts["completed"] = counts["processed"]
            batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)
