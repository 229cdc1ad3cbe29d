"""A model and callbacks that know nothing of Stoker. Subprocesses find them through PYTHONPATH."""

import atexit
import os
import signal
import time
from pathlib import Path

import torch
from lightning.pytorch import Callback, LightningModule


class Stranger(LightningModule):
    """Records the batches that it is given, and logs means with `sync_dist`."""

    def __init__(self, reads_length=False):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(3 * 32 * 32, 10)
        self.reads_length = reads_length
        self.trained, self.evaluated = [], []

    def training_step(self, batch, batch_idx):
        parts = list(batch.values()) if isinstance(batch, dict) else [batch]
        self.trained.append(
            [self.current_epoch, *(part[2].tolist() for part in parts), parts[0][0].double().sum().item()]
        )
        return torch.nn.functional.cross_entropy(self.layer(parts[0][0].flatten(1)), parts[0][1])

    def validation_step(self, batch, batch_idx):
        self.evaluated.append(batch[2].tolist())
        self.log("mean_id", batch[2].float().mean(), sync_dist=True)
        self.log("one", 1.0, sync_dist=True, on_step=True, on_epoch=True)

    test_step = validation_step

    def predict_step(self, batch, batch_idx):
        self.evaluated.append(batch[2].tolist())
        return batch[2]

    def configure_optimizers(self):
        if self.reads_length:
            assert self.trainer.estimated_stepping_batches > 0
        return torch.optim.SGD(self.parameters(), 0.001, momentum=0.9)


class Signal(Callback):
    """Sends its own process the signal that SIGNAL_AT names, as in "SIGKILL 7 0": name, batch and rank."""

    def on_train_batch_start(self, trainer, *_):
        name, batch, rank = os.environ.get("SIGNAL_AT", "none -1 0").split()
        if (trainer.fit_loop.total_batch_idx, trainer.global_rank) == (int(batch), int(rank)):
            os.kill(os.getpid(), getattr(signal, name))


class Witness(Callback):
    """Leaves a file for each rank and stage, and fails on rank 1 if `seed` is 13."""

    def __init__(self, folder, seed):
        self.folder, self.seed = Path(folder), seed

    def teardown(self, trainer, model, stage):
        with (self.folder / "witnessed").open("a") as file:
            print(f"seed {self.seed} rank {trainer.global_rank} {stage.value}", file=file)

    def on_train_batch_start(self, trainer, *_):
        if self.seed == 13 and trainer.global_rank == 1:
            raise ArithmeticError("rank 1 gave up")


class StuckLikeNccl(Callback):
    """One rank fails, while the others wait for it without noticing, and exiting blocks: all as under NCCL."""

    def on_train_batch_start(self, trainer, *_):
        atexit.register(time.sleep, 600)
        Path(f"stuck{trainer.global_rank}").touch()
        trainer.strategy.barrier()
        if trainer.global_rank == int(os.environ["FAILING_RANK"]):
            raise ArithmeticError("this rank gave up")
        time.sleep(600)


class CountCollectives(Callback):
    """Writes how many reductions and barriers the strategy has made, and the number of ranks."""

    def on_train_start(self, trainer, model):
        self.calls = []
        for name in ("reduce", "barrier"):
            original = getattr(trainer.strategy, name)
            setattr(
                trainer.strategy,
                name,
                lambda *parts, call=original, **more: self.calls.append(1) or call(*parts, **more),
            )

    def on_train_batch_end(self, trainer, *_):
        if trainer.is_last_batch:
            Path(f"collectives{trainer.global_rank}").write_text(f"{len(self.calls)} {trainer.world_size}")
