"""The batches of any epoch from any step, with no memory of what was delivered."""

import math
from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from stoker.loading.builder import Batch, BatchBuilder, Built, Chunk
from stoker.loading.order import Order
from stoker.loading.reading_ahead import ReadingAhead
from stoker.loading.sharding import Shard, batch_bounds
from stoker.loading.sharing import SharedChunk, Task
from stoker.loading.transfer import Transfer
from stoker.stores.placed import PlacedStore
from stoker.targets.base import Ids
from stoker.workers import SPARE_TASKS, WorkerProcesses, map_ahead

# Enough to hide each call's cost. From 500 samples NumPy would give up the GIL for every small step of the draws.
CHUNK_SAMPLES = 384
PER_SAMPLE_CHUNK = 32  # such work is slow enough to hide the cost sooner, and small chunks share it more evenly
CHUNK_PIXELS = CHUNK_SAMPLES * 32 * 32
PART_PIXELS = 256 * 224 * 224  # of one task; each holds the GIL for about half a millisecond, whatever its size
LEAST_PART_PIXELS = 16 * 224 * 224

Prepared = tuple[Chunk, list[Batch]]


class Stream(Protocol):
    order: Order
    global_batch_size: int

    @property
    def plain(self) -> "BatchStream":
        """The stream that builds the batches, under any that reshape them."""

    def __len__(self) -> int: ...

    def batches(self, epoch: int, first_step: int) -> Generator[Any, None, None]: ...


@dataclass(frozen=True)
class Delivery:
    """Where batches are finished and where they end up."""

    transfer: Transfer | None = None  # to the device that they are meant for
    moves: bool = True  # whether the loader takes them there, or leaves them pinned for the Trainer
    finishes_on_device: bool = False


class BatchStream:
    """One rank's share of an order. `memory` is the bytes that the batches built ahead may take."""

    def __init__(
        self,
        builder: BatchBuilder,
        order: Order,
        *,
        batch_size: int,
        drop_last: bool,
        shard: Shard,
        workers: int,
        memory: int,
        delivery: Delivery,
    ) -> None:
        self.builder = builder
        self.order = order
        self.batch_size = batch_size
        self.global_batch_size = batch_size * shard.world_size
        self.workers = workers
        self.delivery = delivery
        self._starts, self._sizes = batch_bounds(order.length, batch_size, shard, drop_last=drop_last, name=order.name)
        store = builder.split.store
        self._reads_ahead = isinstance(store, PlacedStore) and (store.is_remote or order.block_size is not None)
        self._reading_memory = memory // 2
        memory -= self._reading_memory if store.is_remote else 0
        pixels = sum(max(math.prod(each.read_size), math.prod(each.size)) for each in builder.pipelines)
        samples = PER_SAMPLE_CHUNK if builder.holds_gil else CHUNK_SAMPLES
        if builder.pipeline.needs_whole_batches or not builder.form.has_rows_for_samples:
            samples = batch_size
        self._steps_per_chunk = max(1, min(samples, CHUNK_PIXELS // pixels) // batch_size)
        chunk_bytes = self._steps_per_chunk * batch_size * 3 * pixels * self._bytes_per_value()
        self._chunks_ahead = max(1, min(workers + SPARE_TASKS, memory // chunk_bytes))
        # Each view costs as many calls as a chunk of its own would.
        pixels //= len(builder.pipelines)
        self._least_part, self._largest_part = (max(1, each // pixels) for each in (LEAST_PART_PIXELS, PART_PIXELS))
        if builder.pipeline.needs_whole_batches:
            self._least_part = self._largest_part = batch_size
        self._processes = WorkerProcesses(builder.build, workers) if workers and builder.holds_gil else None

    def _bytes_per_value(self) -> int:
        """What a chunk holds at once for each value of its images: bytes, floats, and the copies made of them."""
        pipeline, is_pinned = (
            self.builder.pipeline,
            bool(self.delivery.transfer and self.delivery.transfer.device.type != "cpu"),
        )
        if self.delivery.finishes_on_device or pipeline.dtype == torch.uint8:
            return 8 if pipeline.normalises_itself else 2
        is_converted = (
            pipeline.dtype != torch.float32 or pipeline.output.layout != "nchw" or pipeline.output.pad_channel
        )
        return 1 + 4 + pipeline.dtype.itemsize * (is_converted + is_pinned)

    @property
    def plain(self) -> "BatchStream":
        return self

    def __len__(self) -> int:
        return len(self._sizes)

    def batches(self, epoch: int, first_step: int) -> Generator[object, None, None]:
        chunks = self._chunks(epoch, first_step)
        if not self._reads_ahead:
            yield from self._built(chunks)
            return
        with closing(ReadingAhead(self.builder, self.batch_size, self.order.block_size, self._reading_memory)) as ahead:
            chunks = ahead.chunks(chunks, epoch)
            yield from self._built(map_ahead(ahead.arrived, chunks, 1, ahead=1) if self._processes else chunks)

    def _built(self, chunks: Iterator[Chunk]) -> Generator[object, None, None]:
        delivery = self.delivery
        if self._processes:
            prepared = map_ahead(self._prepare, self._processes.map_ahead(chunks, self._chunks_ahead), 1, ahead=1)
        else:
            prepared = self._in_threads(chunks)
        with closing(prepared):
            for chunk, batches in (
                delivery.transfer.ahead(prepared) if delivery.transfer and delivery.moves else prepared
            ):
                finished = self.builder.finish(chunk, batches[0]) if delivery.finishes_on_device else batches
                yield from self.builder.assemble(chunk, finished)

    def _in_threads(self, chunks: Iterator[Chunk]) -> Generator[Prepared, None, None]:
        """All workers share the first chunk, and later ones if those are large, or if too few are built at once."""
        samples = self._steps_per_chunk * self.batch_size
        at_once = min(self._chunks_ahead, math.ceil(len(self) / self._steps_per_chunk))
        part_size = self._part_size(samples, math.ceil(self.workers / at_once))
        parts = math.ceil(samples / part_size)
        # While one worker does the float work of a shared chunk, the others need tasks.
        does_floats = parts > 1 and not (self.delivery.finishes_on_device or self.builder.pipeline.dtype == torch.uint8)
        ahead = min(self.workers * (1 + does_floats) + SPARE_TASKS, self._chunks_ahead * parts)

        def tasks() -> Iterator[Task]:
            for number, chunk in enumerate(chunks):
                size = part_size if number else self._part_size(samples, self.workers)
                yield from SharedChunk(self.builder.for_chunk(chunk), chunk, size).tasks()

        def run(task: Task) -> Prepared | None:
            built = task()
            return built and self._prepare(built)

        with closing(map_ahead(run, tasks(), self.workers, ahead)) as results:
            yield from filter(None, results)

    def _part_size(self, samples: int, sharers: int) -> int:
        return min(max(math.ceil(samples / max(sharers, 1)), self._least_part), self._largest_part)

    def _prepare(self, built: Built) -> Prepared:
        """A worker's part after the byte stage. Left to the device, a chunk travels as one unfinished batch."""
        chunk, columns = built[0], tuple(map(torch.from_numpy, built[1]))
        batches = [columns] if self.delivery.finishes_on_device else self.builder.finish(chunk, columns)
        return chunk, self.delivery.transfer.pin(batches) if self.delivery.transfer else batches

    def batch_ids(self) -> list[Ids]:
        """The samples of each of this rank's batches in evaluation, whose order is always the same."""
        return [ids for chunk in self._chunks(0, 0) for ids in np.split(chunk.ids, np.cumsum(chunk.sizes)[:-1])]

    def _chunks(self, epoch: int, first_step: int) -> Iterator[Chunk]:
        sizes = self._sizes[first_step:]
        ends = sizes.cumsum()
        places = np.repeat(self._starts[first_step:] - ends + sizes, sizes) + np.arange(sizes.sum())
        ids, keys = self.order.samples(epoch, self.global_batch_size, places)
        for step in range(0, len(sizes), self._steps_per_chunk):
            own = sizes[step : step + self._steps_per_chunk].tolist()
            rows = slice(ends[step] - own[0], ends[step + len(own) - 1])
            yield Chunk(ids[rows].copy(), keys[rows].copy(), own, epoch + first_step + step)


class ScheduledStream:
    """Streams of one order that take turns by epoch. `phase_of` names an epoch's, and `make` builds it."""

    def __init__(self, phase_of: Callable[[int], Hashable], make: Callable[[Any], Stream]) -> None:
        self._phase_of, self._make = phase_of, make
        self._phase = phase_of(0)
        self._stream = make(self._phase)
        self.order, self.global_batch_size = self._stream.order, self._stream.global_batch_size

    @property
    def plain(self) -> BatchStream:
        return self._stream.plain

    def __len__(self) -> int:
        return len(self._stream)

    def batches(self, epoch: int, first_step: int) -> Generator[Any, None, None]:
        if (phase := self._phase_of(epoch)) != self._phase:
            self._phase, self._stream = phase, self._make(phase)
        return self._stream.batches(epoch, first_step)


class PairedStream:
    """Streams of one length side by side, as dicts of their batches."""

    def __init__(self, **streams: Stream) -> None:
        self._streams = streams
        self._first = next(iter(streams.values()))
        self.order, self.plain = self._first.order, self._first.plain
        self.global_batch_size = self._first.global_batch_size

    def __len__(self) -> int:
        return len(self._first)

    def batches(self, epoch: int, first_step: int) -> Generator[dict[str, Any], None, None]:
        for batches in zip(*(stream.batches(epoch, first_step) for stream in self._streams.values()), strict=True):
            yield dict(zip(self._streams, batches, strict=True))
