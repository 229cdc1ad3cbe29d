"""From a DataModule's contents and options to its loaders, and to the state from which they resume."""

import logging
import math
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from numpy.typing import NDArray

from stoker import checks, lightning_internals
from stoker.datamodules.augmentation import Pipelines
from stoker.datamodules.consumers import PlainLoop, TrainerRun
from stoker.datamodules.contents import Contents
from stoker.datamodules.options import LoaderOptions
from stoker.datamodules.schedules import Phase
from stoker.datamodules.weights import sample_weights
from stoker.errors import ConfigError, printable
from stoker.images.kept import KeptImages
from stoker.loading import memory
from stoker.loading.builder import BatchBuilder
from stoker.loading.device_batches import DeviceBatches, ShapedStream
from stoker.loading.loader import Loader, Place
from stoker.loading.order import Order
from stoker.loading.remembered import PixelMemory
from stoker.loading.sharding import Shard
from stoker.loading.state import check_resumable, check_state, state_of
from stoker.loading.streams import BatchStream, PairedStream, ScheduledStream, Stream
from stoker.transforms.per_sample import PerSample
from stoker.workers import default_workers

log = logging.getLogger(__name__)

Device = str | torch.device | None
Sharding = bool | tuple[int, int]

BLOCK_SIZE = 16  # about 2 MB of ImageNet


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

    def for_all(self, ranks: int) -> int:
        """The samples in a global training batch."""
        return math.prod(self.axes(ranks, training=True)) * ranks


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
    most_samples: int | None = None


@dataclass(kw_only=True, eq=False)
class Loaders:
    """Makes a DataModule's loaders for whoever consumes them: a Trainer, or a plain loop.

    Attributes:
        options: are read for each new loader, as Lightning's tuner changes the batch size.
        paired: whether a training batch has one of the arch split beside it.
    """

    options: LoaderOptions
    contents: Contents
    pipelines: Pipelines
    device_batches: DeviceBatches | None
    eval_cache_gb: float | None
    train_cache_gb: float | None
    paired: bool

    def __post_init__(self) -> None:
        self.run: TrainerRun | None = None
        self._run_with_checkpoint: TrainerRun | None = None  # the last one whose checkpoint has been taken in
        self._settled_seed: int | None = None  # rank 0's, or a checkpoint's
        self._latest: dict[str, Loader] = {}
        self.kept_images: dict[str, KeptImages] = {}
        self._preprocessing_told: set[str] = set()

    # Consumers and seeds.

    @property
    def consumer(self) -> TrainerRun | PlainLoop:
        return self.run if self.run and self.run.running else PlainLoop()

    def set_up(self, trainer: Trainer | None) -> None:
        """Begin a call of the Trainer that holds the DataModule, or a plain loop. All ranks must call it."""
        if trainer and trainer.state.status == "running":
            self.run = self._run_with_checkpoint = TrainerRun(trainer)
        self._settled_seed = None
        self._settle_seed(self.seed)

    @property
    def seed(self) -> int:
        if self._settled_seed is not None:
            return self._settled_seed
        return int(os.environ.get("PL_GLOBAL_SEED", 0)) if self.options.seed is None else self.options.seed

    @property
    def _seed_may_differ(self) -> bool:
        """Ranks are often given different global seeds, and their shards would then overlap."""
        follows_global_seed = self.options.seed is None and "PL_GLOBAL_SEED" in os.environ
        return follows_global_seed and self._settled_seed is None and self.consumer.shard.world_size > 1

    def _settle_seed(self, own: int) -> None:
        if self._seed_may_differ:
            self._settled_seed = self.consumer.from_rank_zero(own)

    def shard(self, wanted: Sharding) -> Shard:
        if isinstance(wanted, bool):
            return self.consumer.shard if wanted else Shard()
        rank, ranks = checks.several("shard, unless true or false,", wanted, 2)
        ranks = checks.integer("The number of ranks in shard", ranks, 1)
        return Shard(checks.integer("The rank in shard", rank, 0, ranks - 1), ranks)

    # Loaders.

    def loader(self, split: str, device: Device, shard: Sharding, *, training: bool, with_ids: bool = False) -> Loader:
        """A training loader starts in the epoch that the last one reached, so a new one for each epoch moves on."""
        request = self._request(split, device, shard, training=training, with_ids=with_ids)
        if not training:
            return Loader(_Feed(self, request))
        latest = self._latest.get(split)
        self._latest[split] = Loader(_Feed(self, request), epoch=latest.epoch if latest else 0)
        return self._latest[split]

    def sampled_loader(self, split: str, most: int, device: Device) -> Loader:
        """At most so many evenly spaced samples of a split, as for evaluation, with their ids."""
        request = self._request(split, device, True, training=False, with_ids=True)
        return Loader(_Feed(self, replace(request, most_samples=most)))

    def loader_for_predicting(self, split: str, device: Device, batch_size: int) -> Loader:
        """All of a split in plain batches of this size, with their ids, whatever ranks there are."""
        request = self._request(split, device, False, training=False, with_ids=True)
        return Loader(_Feed(self, replace(request, sizes=BatchSizes(batch_size, None, None, None))))

    def _request(self, split: str, device: Device, shard: Sharding, *, training: bool, with_ids: bool) -> Request:
        return Request(
            split=split,
            training=training,
            with_ids=with_ids or self.options.with_ids,
            device=device,
            shard=shard,
            sizes=self._batch_sizes,
            seed=self.seed,
        )

    def stream(self, request: Request) -> Stream:
        """The batches for whoever consumes them now."""
        if request.training and request.shard is True:
            self._settle_seed(request.seed)
        elif request.training and request.shard and self._seed_may_differ:
            raise ConfigError(
                "Ranks that name their own shard must agree on the order. Give seed, or call setup first."
            )
        if request.training and self.pipelines.schedule:
            phase_of = partial(
                self.pipelines.schedule.phase, epochs=self.options.schedule_length or self.consumer.epochs
            )
            return ScheduledStream(phase_of, partial(self._stream_in, request))
        return self._stream_in(request, Phase())

    def _stream_in(self, request: Request, phase: Phase) -> Stream:
        stream = self._single_stream(request, phase)
        if self.paired and request.training and request.split == "train":
            arch = self._single_stream(replace(request, split="arch"), phase, stream.order.length)
            return PairedStream(weights=stream, arch=arch)
        return stream

    def order(self, name: str, seed: int, *, training: bool, length: int = 0) -> Order:
        """`length` is that of an epoch, if not the split's own."""
        ids = self.contents.samples(name).ids
        return Order(
            ids=ids,
            name=name,
            seed=seed,
            length=length or len(ids),
            training=training,
            shuffle=training and bool(self.options.shuffle),
            block_size=self._block_size if training else None,
            weights=self._weights(name) if training else None,
            repeats=self.options.repeats if training else 1,
            groups=self._is_wide(name) if training else None,
        )

    def builder(self, name: str, *, training: bool, with_ids: bool = False, phase: Phase | None = None) -> BatchBuilder:
        contents, pipelines = self.contents, [self.pipelines.evaluation]
        if training:
            pipelines = self.pipelines.train if phase in (None, Phase()) else self.pipelines.for_phase(phase)  # type: ignore[arg-type]
        split = contents.samples(name)
        if split.columns and self.device_batches:
            raise ConfigError("device_batches cannot carry columns. Look them up by id, with with_ids=true.")
        num_classes = contents.num_classes if pipelines[0].mixing and split.target.task == "classification" else 0
        form = contents.task.form(pipelines[0], training=training, with_ids=with_ids, num_classes=num_classes)
        return BatchBuilder(
            split=split, decoding=contents.decoding(split), pipelines=pipelines, form=form, with_ids=with_ids
        )

    @property
    def _batch_sizes(self) -> BatchSizes:
        options = self.options
        return BatchSizes(options.batch_size, options.global_batch_size, options.eval_batch_size, self.device_batches)

    @property
    def _block_size(self) -> int | None:
        return self.options.block_size or BLOCK_SIZE if self.options.shuffle == "blocks" else None

    def _single_stream(self, request: Request, phase: Phase, length: int = 0) -> Stream:
        consumer, shard, options = self.consumer, self.shard(request.shard), self.options
        seed = request.seed if self._settled_seed is None else self._settled_seed
        axes = request.sizes.axes(shard.world_size, training=request.training)
        builder = self.builder(request.split, training=request.training, with_ids=request.with_ids, phase=phase)
        # Pixels are not worth keeping if they are read in other processes, or only once.
        if not (request.training or builder.holds_gil or self._only_evaluating):
            builder = replace(builder, memory=self.pixel_memory, memory_name=(request.split, seed))
        if request.training and not builder.holds_gil and self.train_cache_gb != 0:
            builder = replace(builder, kept_images=self._kept_images_of(request.split))
        order = self.order(request.split, seed, training=request.training, length=length)
        if request.most_samples:
            ids = order.ids[:: math.ceil(len(order.ids) / request.most_samples)]
            order = replace(order, ids=ids, length=len(ids))
        stream = BatchStream(
            builder,
            order,
            batch_size=math.prod(axes),
            drop_last=options.drop_last and request.training,
            shard=shard,
            workers=default_workers(consumer.ranks_on_node) if options.num_workers is None else options.num_workers,
            memory=memory.budget(consumer.ranks_on_node).work_ahead,
            delivery=consumer.delivery(options.preprocess_on, request.device),
        )
        return ShapedStream(stream, axes) if self.device_batches else stream

    @cached_property
    def pixel_memory(self) -> PixelMemory:
        ranks = self.consumer.ranks_on_node
        if self.eval_cache_gb is None:
            return PixelMemory(memory.budget(ranks).evaluation_cache)
        return PixelMemory(self.eval_cache_gb * 1e9 / ranks)

    def _kept_images_of(self, name: str) -> KeptImages:
        if name not in self.kept_images:
            ranks = self.consumer.ranks_on_node
            capacity = (
                memory.budget(ranks).train_cache if self.train_cache_gb is None else self.train_cache_gb * 1e9 / ranks
            )
            self.kept_images[name] = KeptImages(
                min(capacity, memory.free_memory()), len(self.contents.samples(name).ids)
            )
        return self.kept_images[name]

    def _is_wide(self, name: str) -> NDArray[np.bool_] | None:
        """For each image, if batches are padded, and so are best made of images of one orientation."""
        if not (self.pipelines.train[0].is_padded and self.options.shuffle is True):
            return None
        sizes = self.contents.samples(name).target.image_sizes
        return None if sizes is None else sizes[:, 1] >= sizes[:, 0]

    def _weights(self, name: str) -> NDArray[np.float64] | None:
        contents = self.contents
        return sample_weights(self.options.weights, contents.samples(name), contents.task, lambda: contents.class_names)

    # Checkpoints.

    def identity(self) -> dict[str, Any]:
        """The part of a state that describes the data and how it is drawn and prepared."""
        weights = self._weights("train")
        return self.contents.identity | {
            "shuffle": bool(self.options.shuffle),
            "blocks": self._block_size,
            "weights": None if weights is None else f"checksum {zlib.crc32(weights.data):08x}",
            "repeats": self.options.repeats,
            "is_grouped": self._is_wide("train") is not None,
            "preprocessing": self._preprocessing,
        }

    def state(self) -> dict[str, Any]:
        """What a resumed run must share with this one. The place in the epoch is in Lightning's own state."""
        ranks = (self.run or self.consumer).shard.world_size
        state = state_of(self.identity(), self.seed, self._batch_sizes.for_all(ranks))
        return state | {"mid_epoch": bool(self.run and self.run.mid_epoch)}

    def load_state(self, state: Mapping[str, Any]) -> None:
        check_state(state)
        if self._only_evaluating:
            self.score_checkpoint(state)
        else:
            self._resume_from(state, self.state(), mid_epoch=state.get("mid_epoch", False))

    def score_checkpoint(self, state: Mapping[str, Any]) -> None:
        """Serve the evaluation of the checkpoint with this state, and say once if its preprocessing was another."""
        self.contents.score_checkpoint(state)
        self.kept_images.clear()  # the dataset may have been opened anew
        theirs = state.get("preprocessing")
        if theirs and theirs != self._preprocessing and theirs not in self._preprocessing_told:
            self._preprocessing_told.add(theirs)
            log.warning(
                "The checkpoint's run had other preprocessing, so the scores will differ.\n  then: %s\n  now:  %s",
                printable(theirs),
                self._preprocessing,
            )

    def join(self, trainer: Trainer) -> TrainerRun:
        """The run of a Trainer that is taking in one of the loaders."""
        if not (self.run and self.run.running and self.run.trainer is trainer):
            self.run = TrainerRun(trainer)
        return self.run

    def take_trainers_checkpoint(self, run: TrainerRun, request: Request) -> None:
        """Do for a Trainer that was given loaders what `load_state` does for one that was given the DataModule."""
        if run is self._run_with_checkpoint or (run.fitting and not request.training):
            return
        self._run_with_checkpoint = run
        state = self._own_state_among(lightning_internals.saved_states(run.trainer))
        if not run.fitting:
            if state:
                self.score_checkpoint(state)
            return
        self.contents.score_checkpoint(None)
        self.contents.check_trainable(with_trainer=True)
        run.corrections.repair_progress(run.trainer)
        if state:
            size = request.sizes.for_all(self.shard(request.shard).world_size)
            self._resume_from(state, state_of(self.identity(), self.seed, size), mid_epoch=run.mid_epoch)

    def _own_state_among(self, states: list[dict[str, Any]]) -> dict[str, Any] | None:
        """A Trainer may have had several loaders, and then that of this dataset is preferred."""
        for state in states:
            check_state(state)
        if len(states) > 1 and "train" in self.contents.origins:
            own = self.contents.train_identity
            return min(states, key=lambda state: (state["dataset"] != own["dataset"], state["split"] != own["split"]))
        return states[0] if states else None

    def _resume_from(self, state: Mapping[str, Any], current: dict[str, Any], *, mid_epoch: bool) -> None:
        takes_seed = self.options.seed is None
        check_resumable(
            state, current | {"seed": state["seed"] if takes_seed else self.options.seed}, mid_epoch=mid_epoch
        )
        if takes_seed:
            self._settled_seed = state["seed"]

    @property
    def _only_evaluating(self) -> bool:
        """Whether a Trainer is running `validate`, `test` or `predict`."""
        return bool(self.run and self.run.running and not self.run.fitting)

    @property
    def _preprocessing(self) -> str:
        """Everything that decides the values of an evaluation batch."""
        pipeline, decoding = self.pipelines.evaluation, self.contents.base_decoding
        steps = [type(each).__name__ if isinstance(each, PerSample) else repr(each) for each in pipeline.transforms]
        settings = {
            "channels": pipeline.channels,
            "bgr": pipeline.output.bgr,
            "value_range": pipeline.output.value_range,
            "exif_orientation": decoding.exif_orientation,
            "bit_depth": decoding.bit_depth,
            "alpha": decoding.alpha,
        }
        return ", ".join([*steps, *(f"{name}={value}" for name, value in settings.items())])


class _Feed:
    """Builds a loader's stream, and again when a Trainer or a process group takes the loader up or lets go."""

    stream: Stream

    def __init__(self, loaders: Loaders, request: Request) -> None:
        self._loaders, self._request = loaders, request
        self._built_for: tuple[TrainerRun | None, Shard] | None = None
        self._run: TrainerRun | None = None  # that has taken this loader in
        self.meet_consumer()

    @property
    def task_name(self) -> str:
        return self._loaders.contents.task.name

    def meet_consumer(self) -> None:
        loaders = self._loaders
        if (trainer := lightning_internals.trainer_setting_up_data()) and loaders.join(trainer) is not self._run:
            self._run = loaders.join(trainer)
            loaders.take_trainers_checkpoint(self._run, self._request)
        consumer = self._run if self._run and self._run.running else None, loaders.shard(self._request.shard)
        if consumer != self._built_for:
            self.stream, self._built_for = loaders.stream(self._request), consumer

    def identity(self) -> dict[str, Any]:
        return self._loaders.identity()

    def trainer_place(self, loader: Loader) -> Place | None:
        run = self._run or self._loaders.run
        if not (run and run.fitting and self._request.training):
            return None
        return run.place(len(self.stream)) if lightning_internals.is_trained_on(run.trainer, loader) else None
