"""From a DataModule's options and splits to its loaders."""

import math
import os
import zlib
from typing import Any

import torch

from stoker.datamodules.contents import Contents
from stoker.datamodules.contexts import PlainLoop, TrainerRun
from stoker.datamodules.weights import Weights, sample_weights
from stoker.errors import ConfigError
from stoker.loading.builder import BatchBuilder
from stoker.loading.device_batches import DeviceBatches, ShapedStream
from stoker.loading.loader import Loader
from stoker.loading.order import Order
from stoker.loading.sharding import Shard
from stoker.loading.streams import BatchStream, Stream
from stoker.loading.workers import default_workers
from stoker.sources.base import Source
from stoker.transforms.pipeline import Pipeline

Device = str | torch.device | None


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
    _settled_seed: int | None  # rank 0's, or a checkpoint's

    @property
    def _context(self) -> TrainerRun | PlainLoop:
        return self._run if self._run and self._run.running else PlainLoop()

    @property
    def _seed(self) -> int:
        if self._settled_seed is not None:
            return self._settled_seed
        return int(os.environ.get("PL_GLOBAL_SEED", 0)) if self.seed is None else self.seed

    def _settle_seed(self) -> None:
        """Ranks are often given different global seeds, and their shards would then overlap."""
        follows_global_seed = self.seed is None and "PL_GLOBAL_SEED" in os.environ
        if follows_global_seed and self._settled_seed is None and self._context.shard.world_size > 1:
            self._settled_seed = self._context.from_rank_zero(self._seed)

    def _batch_axes(self, ranks: int, *, training: bool) -> tuple[int, ...]:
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

    def _train_stream(self, device: Device, shard: bool) -> Stream:
        return self._stream("train", device, shard, training=True)

    def _eval_loader(self, name: str, device: Device, shard: bool, *, with_ids: bool = False) -> Loader:
        return Loader(self._stream(name, device, shard, training=False, with_ids=with_ids), self._identity)

    def _loader(self, stream: Stream, *, follows_trainer: bool) -> Loader:
        """It starts in the epoch that the last such loader reached, so a new one for each epoch still moves on."""
        context, latest = self._context, self._latest_loaders.get(stream.order.name)
        place = context.place if isinstance(context, TrainerRun) and follows_trainer else None
        loader = Loader(stream, self._identity, epoch=latest.epoch if latest else 0, trainer_place=place)
        self._latest_loaders[loader.name] = loader
        return loader

    def _stream(
        self, name: str, device: Device, sharded: bool, *, training: bool, length: int = 0, with_ids: bool = False
    ) -> Stream:
        shard = self._context.shard if sharded else Shard()
        if sharded and training:
            self._settle_seed()
        axes = self._batch_axes(shard.world_size, training=training)
        stream = BatchStream(
            self.builder(name, training=training, with_ids=with_ids or self.with_ids),
            self.order(name, training=training, length=length),
            batch_size=math.prod(axes),
            drop_last=self.drop_last and training,
            shard=shard,
            workers=default_workers(self._context.ranks_on_node) if self.num_workers is None else self.num_workers,
            delivery=self._context.delivery(self.preprocess_on, device),
        )
        return ShapedStream(stream, axes) if self.device_batches else stream

    def order(self, name: str, *, training: bool, length: int = 0) -> Order:
        split = self.samples(name)
        return Order(
            ids=split.ids,
            name=name,
            seed=self._seed,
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
