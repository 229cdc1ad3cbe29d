"""From a DataModule's options and splits to its loaders."""

import math
import os
import zlib
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch

from stoker import checks
from stoker.datamodules import corrections
from stoker.datamodules.contents import Contents
from stoker.datamodules.contexts import PlainLoop, TrainerRun
from stoker.datamodules.weights import Weights, sample_weights
from stoker.errors import ConfigError
from stoker.loading import memory
from stoker.loading.builder import BatchBuilder
from stoker.loading.device_batches import DeviceBatches, ShapedStream
from stoker.loading.loader import Loader, Place
from stoker.loading.order import Order
from stoker.loading.sharding import Shard
from stoker.loading.streams import BatchStream, Stream
from stoker.loading.workers import default_workers
from stoker.sources.base import Source
from stoker.transforms.pipeline import Pipeline

Device = str | torch.device | None
Sharding = bool | tuple[int, int]


@dataclass(frozen=True)
class BatchSizes:
    """A DataModule's options of these names."""

    batch_size: int
    global_batch_size: int | None
    eval_batch_size: int | None
    device_batches: DeviceBatches | None

    def axes(self, ranks: int, *, training: bool) -> tuple[int, ...]:
        """The leading axes of one rank's full batch."""
        size, devices = self.batch_size, ranks * (self.device_batches.devices if self.device_batches else 1)
        if self.global_batch_size is not None:
            size, rest = divmod(self.global_batch_size, devices)
            if rest:
                raise ConfigError(
                    f"global_batch_size={self.global_batch_size} cannot be divided among {devices} devices. "
                    f"Use a multiple of {devices}."
                )
        size = size if training else self.eval_batch_size or size
        return self.device_batches.axes(size) if self.device_batches else (size,)


@dataclass(frozen=True, kw_only=True)
class Request:
    """A loader as it was asked for, with the options that held at that moment."""

    split: str
    training: bool
    with_ids: bool
    device: Device
    shard: Sharding
    sizes: BatchSizes
    seed: int


class LoaderFactory(Contents):
    """The options are those of `StokerDataModule`, which sets them."""

    batch_size: int
    global_batch_size: int | None
    eval_batch_size: int | None
    device_batches: DeviceBatches | None
    shuffle: bool
    weights: Weights
    drop_last: bool
    preprocess_on: str
    num_workers: int | None
    seed: int | None
    with_ids: bool
    _train_pipeline: Pipeline
    _eval_pipeline: Pipeline
    _latest_loaders: dict[str, Loader]
    _run: TrainerRun | None
    _run_with_checkpoint: TrainerRun | None  # the last one whose checkpoint has been taken in
    _settled_seed: int | None  # rank 0's, or a checkpoint's

    @abstractmethod
    def _take_trainers_checkpoint(self, run: TrainerRun, request: Request) -> None:
        """Do for a Trainer that was given loaders what `load_state_dict` does for one given the DataModule."""

    @property
    def _context(self) -> TrainerRun | PlainLoop:
        return self._run if self._run and self._run.running else PlainLoop()

    @property
    def _batch_sizes(self) -> BatchSizes:
        return BatchSizes(self.batch_size, self.global_batch_size, self.eval_batch_size, self.device_batches)

    @property
    def _seed(self) -> int:
        if self._settled_seed is not None:
            return self._settled_seed
        return int(os.environ.get("PL_GLOBAL_SEED", 0)) if self.seed is None else self.seed

    @property
    def _seed_may_differ(self) -> bool:
        """Ranks are often given different global seeds, and their shards would then overlap."""
        follows_global_seed = self.seed is None and "PL_GLOBAL_SEED" in os.environ
        return follows_global_seed and self._settled_seed is None and self._context.shard.world_size > 1

    def _settle_seed(self, own: int) -> None:
        if self._seed_may_differ:
            self._settled_seed = self._context.from_rank_zero(own)

    def _loader(self, split: str, device: Device, shard: Sharding, *, training: bool, with_ids: bool = False) -> Loader:
        """A training loader starts in the epoch that the last one reached, so a new one for each epoch moves on."""
        request = Request(
            split=split,
            training=training,
            with_ids=with_ids or self.with_ids,
            device=device,
            shard=shard,
            sizes=self._batch_sizes,
            seed=self._seed,
        )
        if not training:
            return Loader(_Feed(self, request))
        latest = self._latest_loaders.get(split)
        self._latest_loaders[split] = Loader(_Feed(self, request), epoch=latest.epoch if latest else 0)
        return self._latest_loaders[split]

    def _shard(self, wanted: Sharding) -> Shard:
        if isinstance(wanted, bool):
            return self._context.shard if wanted else Shard()
        rank, ranks = checks.several("shard, unless true or false,", wanted, 2)
        ranks = checks.integer("The number of ranks in shard", ranks, 1)
        return Shard(checks.integer("The rank in shard", rank, 0, ranks - 1), ranks)

    def _stream(self, request: Request, length: int = 0) -> Stream:
        """The batches for whoever consumes them now. `length` is that of an epoch, if not the split's own."""
        context, shard = self._context, self._shard(request.shard)
        if request.training and request.shard is True:
            self._settle_seed(request.seed)
        elif request.training and request.shard and self._seed_may_differ:
            raise ConfigError(
                "Ranks that name their own shard must agree on the order. Give seed, or call setup first."
            )
        seed = request.seed if self._settled_seed is None else self._settled_seed
        axes = request.sizes.axes(shard.world_size, training=request.training)
        stream = BatchStream(
            self.builder(request.split, training=request.training, with_ids=request.with_ids),
            self.order(request.split, training=request.training, length=length, seed=seed),
            batch_size=math.prod(axes),
            drop_last=self.drop_last and request.training,
            shard=shard,
            workers=default_workers(context.ranks_on_node) if self.num_workers is None else self.num_workers,
            memory=memory.budget(context.ranks_on_node).work_ahead,
            delivery=context.delivery(self.preprocess_on, request.device),
        )
        return ShapedStream(stream, axes) if self.device_batches else stream

    def order(self, name: str, *, training: bool, length: int = 0, seed: int | None = None) -> Order:
        split = self.samples(name)
        return Order(
            ids=split.ids,
            name=name,
            seed=self._seed if seed is None else seed,
            length=length or len(split.ids),
            training=training,
            shuffle=training and self.shuffle,
            weights=sample_weights(self.weights, split, self.class_names) if training else None,
        )

    def builder(self, name: str, *, training: bool, with_ids: bool = False) -> BatchBuilder:
        return BatchBuilder(*self._source_and_pipeline(name, training), self.num_classes, with_ids=with_ids)

    def _source_and_pipeline(self, name: str, training: bool) -> tuple[Source, Pipeline]:
        if training:
            return self.samples(name).source, self._train_pipeline
        return self._evaluation_source(name), self._eval_pipeline

    def _evaluation_source(self, name: str) -> Source:
        return self.samples(name).source

    def _identity(self) -> dict[str, Any]:
        weights = sample_weights(self.weights, self.samples("train"), self.class_names)
        checksum = None if weights is None else f"checksum {zlib.crc32(weights.data):08x}"
        return super()._identity() | {"shuffle": self.shuffle, "weights": checksum}


class _Feed:
    """Builds a loader's stream, and again when a Trainer or a process group takes the loader up or lets go."""

    stream: Stream

    def __init__(self, data: LoaderFactory, request: Request) -> None:
        self._data, self._request = data, request
        self._built_for: tuple[TrainerRun | None, Shard] | None = None
        self._run: TrainerRun | None = None  # that has taken this loader in
        self.meet_consumer()

    def meet_consumer(self) -> None:
        data = self._data
        if trainer := corrections.trainer_setting_up_data():
            if not (data._run and data._run.running and data._run.trainer is trainer):
                data._run = TrainerRun(trainer)
            if self._run is not data._run:
                self._run = data._run
                data._take_trainers_checkpoint(self._run, self._request)
        consumer = self._run if self._run and self._run.running else None, data._shard(self._request.shard)
        if consumer != self._built_for:
            self.stream, self._built_for = data._stream(self._request), consumer

    def identity(self) -> dict[str, Any]:
        return self._data._identity()

    def trainer_place(self, loader: Loader) -> Place | None:
        run = self._run or self._data._run
        if not (run and run.fitting and self._request.training):
            return None
        return run.place(len(self.stream)) if corrections.is_trained_on(run.trainer, loader) else None
