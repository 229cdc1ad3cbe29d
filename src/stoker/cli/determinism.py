"""What it takes, beside the data, for a resumed run to equal an unbroken one."""

from typing import Any

import torch
import torch.distributed
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor
from torch.distributed import GradBucket
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from stoker.loading.order import root_key


class SeedEachStep(Callback):
    """Seeds torch from the step and the rank. Lightning restores no random state, and saves none for other ranks."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: Trainer, model: LightningModule, batch: Any, index: int) -> None:
        seed = int(root_key("model", self.seed, trainer.current_epoch, index, trainer.global_rank)) >> 1
        # torch.manual_seed would also queue a call, with a traceback, for every kind of device that is not in use.
        torch.default_generator.manual_seed(seed)
        if model.device.type != "cpu":
            torch.get_device_module(model.device).manual_seed(seed)


class SumGradientsInAnyOrder(Callback):
    """Averages gradients in float64 on the CPU.

    DDP regroups its buckets after a process's first step, and so after a resume. That changes the order in which the
    ranks' gradients are added, which from three ranks on changes how float32 rounds.
    """

    def on_train_start(self, trainer: Trainer, model: LightningModule) -> None:
        wrapper = trainer.strategy.model
        if isinstance(wrapper, DistributedDataParallel) and model.device.type == "cpu" and trainer.world_size > 2:
            wrapper.register_comm_hook(None, _average_in_float64)


def _average_in_float64(_state: None, bucket: GradBucket) -> Future[Tensor]:
    total, ranks = bucket.buffer().double(), torch.distributed.get_world_size()
    summed = torch.distributed.all_reduce(total, async_op=True).get_future()
    return summed.then(lambda _: bucket.buffer().copy_(total / ranks))
