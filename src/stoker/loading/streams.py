"""The batches of any epoch from any step, with no memory of what was delivered."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, Protocol

import numpy as np
import torch

from stoker.loading.builder import Batch, BatchBuilder, Task
from stoker.loading.order import Order
from stoker.loading.sharding import Shard, batch_bounds
from stoker.loading.workers import map_ahead

# Enough to hide each call's cost. From 500 samples NumPy would give up the GIL for every small step of the draws.
TASK_PIXELS = 384 * 32 * 32


class Stream(Protocol):
    order: Order
    global_batch_size: int

    def __len__(self) -> int: ...

    def batches(self, epoch: int, first_step: int) -> Generator[Any, None, None]: ...


class BatchStream:
    """One rank's share of an order."""

    def __init__(
        self,
        builder: BatchBuilder,
        order: Order,
        *,
        batch_size: int,
        drop_last: bool,
        shard: Shard,
        workers: int,
        device: torch.device | None,
    ) -> None:
        self.builder = builder
        self.order = order
        self.global_batch_size = batch_size * shard.world_size
        self.workers = workers
        self.device = device
        self._starts, self._sizes = batch_bounds(order.length, batch_size, shard, drop_last=drop_last, name=order.name)
        self._steps_per_task = max(1, TASK_PIXELS // (batch_size * builder.size[0] * builder.size[1]))

    def __len__(self) -> int:
        return len(self._sizes)

    def batches(self, epoch: int, first_step: int) -> Generator[Batch, None, None]:
        with closing(map_ahead(self.builder.__getitem__, self._tasks(epoch, first_step), self.workers)) as results:
            for batches in results:
                for batch in batches:
                    yield batch if self.device is None else tuple(column.to(self.device) for column in batch)

    def _tasks(self, epoch: int, first_step: int) -> Iterator[Task]:
        offsets = np.concatenate([[0], np.cumsum(self._sizes)])
        places = np.repeat(self._starts - offsets[:-1], self._sizes) + np.arange(offsets[-1])
        ids, keys = (column[places] for column in self.order.samples(epoch))
        for step in range(first_step, len(self), self._steps_per_task):
            stop = min(step + self._steps_per_task, len(self))
            rows = slice(offsets[step], offsets[stop])
            yield Task(ids[rows], keys[rows], self._sizes[step:stop].tolist())


class PairedStream:
    """Streams of one length side by side, as dicts of their batches."""

    def __init__(self, **streams: Stream) -> None:
        self._streams = streams
        self._first = next(iter(streams.values()))
        self.order = self._first.order
        self.global_batch_size = self._first.global_batch_size

    def __len__(self) -> int:
        return len(self._first)

    def batches(self, epoch: int, first_step: int) -> Generator[dict[str, Any], None, None]:
        for batches in zip(*(stream.batches(epoch, first_step) for stream in self._streams.values()), strict=True):
            yield dict(zip(self._streams, batches, strict=True))
