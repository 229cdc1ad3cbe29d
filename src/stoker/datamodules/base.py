"""What every DataModule shares."""

import logging
import math
import os
import warnings
from abc import abstractmethod
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import torch

from stoker import checks
from stoker.arguments import KeepsArguments, from_plain
from stoker.checkpoint_files import read_checkpoint, section
from stoker.datamodules import augmentation, corrections, held_out
from stoker.datamodules.augmentation import Normalization, Transforms
from stoker.datamodules.contexts import TrainerRun
from stoker.datamodules.loaders import Device, LoaderFactory, Request, Sharding
from stoker.datamodules.splits import Split, checked_size
from stoker.datamodules.summary import summary
from stoker.datamodules.weights import Weights
from stoker.errors import ConfigError, printable
from stoker.lightning_bases import DataModule
from stoker.loading.device_batches import DeviceBatches
from stoker.loading.loader import Loader
from stoker.loading.state import VERSION, check_labels_keep_their_meaning, check_resumable, check_state
from stoker.transforms.base import Traits, Transform
from stoker.transforms.output import Output
from stoker.transforms.per_sample import PerSample

log = logging.getLogger(__name__)

FULL_PATHS = "stoker_paths"  # the saved argument that says where the relative and default paths led


class StokerDataModule(DataModule, LoaderFactory, KeepsArguments):
    """Loaders over a dataset's splits. A batch is (images, labels): N x 3 x H x W in `dtype`, and int64 N.

    Args:
        aug: transforms for training, added to the geometry.
        geometry: crops and flips in place of the dataset's standard ones, or False for none.
        normalize: `dataset`, `symmetric`, `per_image`, `none`, `cifar10_legacy`, or a `Normalize` or its arguments.
        batch_size: for each device.
        global_batch_size: for all ranks together, in place of `batch_size`.
        eval_batch_size: for each device. By default that of training.
        shuffle: whether training has a new order in each epoch.
        weights: to draw train samples unevenly: `balanced`, a weight by class name, or one for each sample id.
        drop_last: whether training leaves out an epoch's last, short batch. Evaluation never does.
        dtype: float32, float16, bfloat16, or uint8 for the pixels before normalisation.
        output: the images' layout, channels and range: an `Output` or its arguments.
        device_batches: a `DeviceBatches` or its arguments, for padded dicts with an axis of devices.
        preprocess_on: where float work runs: `host`, `device`, or `auto` for a running Trainer's accelerator.
        num_workers: threads that build batches, or 0 for none. By default this rank's share of the cores.
        seed: for order and augmentation. By default that of Lightning's `seed_everything`, or 0.
        val_size: samples, or a fraction, held out of the train set for validation, stratified by class.
        split_seed: for the splits, which depend on nothing else.
        with_ids: whether batches end with the samples' ids (int64 N). Those for prediction always do.
        test_curve: whether validation also runs over the test set.
        predict_on: the split for prediction. By default the first that exists of unlabelled, test, val and train.
    """

    _may_come_from_checkpoint = False
    path_arguments: ClassVar[tuple[str, ...]] = ()  # those that name the dataset's files

    def __init__(
        self,
        *,
        aug: Transforms = None,
        geometry: Transforms | bool = None,
        normalize: Normalization = "dataset",
        batch_size: int = 128,
        global_batch_size: int | None = None,
        eval_batch_size: int | None = None,
        shuffle: bool = True,
        weights: Weights = None,
        drop_last: bool = False,
        dtype: str | torch.dtype = "float32",
        output: Output | Mapping[str, Any] | None = None,
        device_batches: DeviceBatches | Mapping[str, Any] | None = None,
        preprocess_on: str = "auto",
        num_workers: int | None = None,
        seed: int | None = None,
        val_size: int | float | None = None,
        split_seed: int = 0,
        with_ids: bool = False,
        test_curve: bool = False,
        predict_on: str | None = None,
        **unknown: Any,
    ) -> None:
        checks.no_others(unknown, type(self).__name__, type(self))
        super().__init__()
        self.hparams.update(self._plain_arguments())
        self.hparams[FULL_PATHS] = {name: str(path) for name, path in self._paths().items() if path is not None}
        self.batch_size = checks.integer("batch_size", batch_size, 1)
        self.global_batch_size = checks.optional_integer("global_batch_size", global_batch_size, 1)
        self.eval_batch_size = checks.optional_integer("eval_batch_size", eval_batch_size, 1)
        self.preprocess_on = checks.choice("preprocess_on", preprocess_on, ("auto", "host", "device"))
        self.shuffle = checks.flag("shuffle", shuffle)
        if weights is not None and not shuffle:
            raise ConfigError("weights draws samples at random. Set shuffle=true.")
        self.weights = weights
        self.drop_last = checks.flag("drop_last", drop_last)
        self.num_workers = checks.optional_integer("num_workers", num_workers, 0, 1024)
        self.seed = checks.optional_integer("seed", seed, 0)
        self.val_size = checked_size("val_size", val_size)
        self.split_seed = checks.integer("split_seed", split_seed, 0)
        self.with_ids = checks.flag("with_ids", with_ids)
        self.test_curve = checks.flag("test_curve", test_curve)
        self.predict_on = checks.choice("predict_on", predict_on, (None, "train", "val", "test", "unlabelled"))

        self.dtype = augmentation.checked_dtype(dtype)
        self.output = checks.settings("output", output or {}, Output)
        self.device_batches = None
        if device_batches is not None:
            self.device_batches = checks.settings("device_batches", device_batches, DeviceBatches)
            self.output = Output("nhwc", self.output.pad_channel, self.output.bgr, self.output.value_range)
        self._train_pipeline, self._eval_pipeline = augmentation.build_pipelines(
            aug,
            geometry,
            normalize,
            self._standard_geometry,
            self._evaluation_geometry,
            self._traits,
            self.dtype,
            self.output,
        )

        self._latest_loaders = {}
        self._run = self._run_with_checkpoint = None
        self._settled_seed = None
        self._scored_state: Mapping[str, Any] | None = None  # of the checkpoint that is being evaluated
        self._scored_split: Split | None = None
        self._said: set[str] = set()

    _traits: Traits  # a dataset's constructor sets this before it calls the one above

    @abstractmethod
    def _standard_geometry(self, aug: list[Transform]) -> list[Transform]: ...

    def _evaluation_geometry(self, size: tuple[int, int]) -> list[Transform]:
        """What brings images to this size, where they differ in theirs."""
        return []

    def _paths(self) -> dict[str, Path | None]:
        """Where each of `path_arguments` leads."""
        return {name: getattr(self, name) for name in self.path_arguments}

    @abstractmethod
    def _origin(self) -> str:
        """The format and the root in words, as far as they are known without reading anything."""

    @property
    def _is_open(self) -> bool:
        """Whether the classes and the names of the splits have been read."""
        return bool(self._splits)

    def __str__(self) -> str:
        """What it holds, as far as that has been read. It reads and fetches nothing."""
        names = self.split_names if self._is_open else ()
        sizes = {name: len(self._splits[name].ids) if name in self._splits else None for name in names}
        classes = self.class_names if self._is_open else None
        return summary(
            f"{type(self).__name__}: {self._origin()}", sizes, classes, self._train_pipeline, self._eval_pipeline
        )

    def check_trainable(self, *, with_trainer: bool) -> None:
        """Refuse a train split on which a score would mean nothing."""

    @property
    def predict_split(self) -> str:
        return self.predict_on or next(
            name for name in ("unlabelled", "test", "val", "train") if name in self.split_names
        )

    @property
    def resolution(self) -> tuple[int, int]:
        """The height and width of a training image."""
        return self._train_pipeline.size

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """The shape of a training image as it is delivered: channels, height and width, unless `output` says nhwc."""
        return self.output.shape(self.resolution)

    # Lightning's hooks.

    def setup(self, stage: str | None = None) -> None:
        if self.trainer and self.trainer.state.status == "running":
            self._run = self._run_with_checkpoint = TrainerRun(self.trainer)
        if stage == "fit":
            self._score_checkpoint(None)
        self._settled_seed = None
        self._settle_seed(self._seed)
        for name in self._splits_for(stage):
            self.samples(name)
        if stage == "fit":
            self.check_trainable(with_trainer=isinstance(self._context, TrainerRun))
        if "summary" not in self._said:
            self._said.add("summary")
            log.info("%s", self)

    def _splits_for(self, stage: str | None) -> Collection[str]:
        if stage == "validate":
            return self._validation_splits() or ["val"]
        if stage == "test":
            return ["test"]
        if stage == "predict":
            return [self.predict_split]
        if stage is None and "train" not in self.split_names:
            return self.split_names
        names = ["train", *(name for name in ("arch", "val") if name in self.split_names)]
        # The test set is read before fitting, so that a fault in it does not wait until the end.
        return [*names, "test"] if self.tests_after_fit else names

    def state_dict(self) -> dict[str, Any]:
        """What a resumed run must share with this one. The place in the epoch is in Lightning's own state."""
        ranks = (self._run or self._context).shard.world_size
        return {
            **self._identity(),
            "version": VERSION,
            "seed": self._seed,
            "global_batch_size": math.prod(self._batch_sizes.axes(ranks, training=True)) * ranks,
            "mid_epoch": bool(self._run and self._run.mid_epoch),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_state(state_dict)
        if self._only_evaluating:
            self._score_checkpoint(state_dict)
        else:
            self._resume_from(state_dict, self.state_dict(), mid_epoch=state_dict.get("mid_epoch", False))

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = "cpu", weights_only: bool = True, **options: Any
    ) -> Self:
        """The DataModule that a checkpoint was trained with. `options` take the place of its arguments.

        It downloads nothing unless `options` ask for that. Lightning's own version could not rebuild transforms, and
        would insist on the data being fit to resume with.
        """
        checkpoint = read_checkpoint(checkpoint_path, map_location, weights_only)
        saved = cls.saved_arguments(checkpoint, options)
        data = cls(**{key: from_plain(key, value) for key, value in saved.items()} | options)
        data.distrust_saved_arguments(options)
        if state := checkpoint.get(cls.__qualname__):
            check_state(state)
            data.prepare_data()
            data._score_checkpoint(state)
            data.seed = state["seed"] if data.seed is None else data.seed
        return data

    @classmethod
    def saved_arguments(cls, checkpoint: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
        """A checkpoint's arguments as plain values, less those that the user has `given` anew."""
        saved = section(checkpoint, cls.CHECKPOINT_HYPER_PARAMS_KEY)
        full_paths = section(saved, FULL_PATHS)
        saved.pop(FULL_PATHS, None)
        for name in checks.arguments_of(cls).intersection(cls.path_arguments, full_paths):
            if name in saved and os.path.exists(str(full_paths[name])):  # noqa: PTH110 (which raises for odd text)
                saved[name] = full_paths[name]
        return {name: value for name, value in saved.items() if name not in given and not name.startswith("_")}

    def distrust_saved_arguments(self, given: Collection[str]) -> None:
        """Turn off whatever would write or fetch, where a checkpoint and not the user has chosen the arguments."""

    def train_dataloader(self, *, device: Device = None, shard: Sharding = True) -> Loader:
        """Shuffled and augmented.

        Args:
            device: where the batches should be. A Trainer sees to that itself.
            shard: whether each rank of a process group gets its own part, or everything. Where not every rank is a
                data-parallel one, it is this process's (rank, number of ranks) among those that are.
        """
        return self._loader("train", device, shard, training=True)

    def val_dataloader(self, *, device: Device = None, shard: Sharding = True) -> Loader | list[Loader]:
        """The validation loader; a list if there is none, or with `test_curve` beside one."""
        loaders = [self._loader(name, device, shard, training=False) for name in self._validation_splits()]
        if not loaders:  # which is how Lightning is told to skip validation, and nothing to warn about
            warnings.filterwarnings("ignore", message="Total length of `list` across ranks is zero")
        return loaders[0] if len(loaders) == 1 else loaders

    def test_dataloader(self, *, device: Device = None, shard: Sharding = True) -> Loader:
        return self._loader("test", device, shard, training=False)

    def predict_dataloader(self, *, device: Device = None, shard: Sharding = True) -> Loader:
        """(images, labels, ids) of the split `predict_on`."""
        return self._loader(self.predict_split, device, shard, training=False, with_ids=True)

    def train_eval_dataloader(self, *, device: Device = None, shard: Sharding = True) -> Loader:
        """The train split in order, under the evaluation transforms."""
        return self._loader("train", device, shard, training=False)

    # Checkpoints.

    def _identity(self) -> dict[str, Any]:
        identity = super()._identity() | {"preprocessing": self._preprocessing}
        if self._holds_out:
            identity["held_out"] = self._held_out_files
        return identity

    @property
    def _preprocessing(self) -> str:
        """Everything that decides the values of an evaluation batch."""
        pipeline, output = self._eval_pipeline, self.output
        steps = [type(each).__name__ if isinstance(each, PerSample) else repr(each) for each in pipeline.transforms]
        return ", ".join([*steps, f"bgr={output.bgr}", f"value_range={output.value_range}"])

    def _resume_from(self, state: Mapping[str, Any], current: Mapping[str, Any], *, mid_epoch: bool) -> None:
        takes_seed = self.seed is None
        check_resumable(state, {**current, "seed": state["seed"] if takes_seed else self.seed}, mid_epoch=mid_epoch)
        if takes_seed:
            self._settled_seed = state["seed"]

    def _take_trainers_checkpoint(self, run: TrainerRun, request: Request) -> None:
        if run is self._run_with_checkpoint or (run.fitting and not request.training):
            return
        self._run_with_checkpoint = run
        states = corrections.saved_states(run.trainer)
        for state in states:
            check_state(state)
        # A Trainer may have several loaders, so the state of this dataset is preferred.
        if len(states) > 1 and "train" in self.split_names:
            own = self._identity_of(self.samples("train"))
            states.sort(key=lambda state: (state["dataset"] != own["dataset"], state["split"] != own["split"]))
        if not run.fitting:
            if states:
                self._score_checkpoint(states[0])
            return
        self._score_checkpoint(None)
        self.check_trainable(with_trainer=True)
        run.corrections.repair_progress(run.trainer)
        if states:
            ranks = self._shard(request.shard).world_size
            size = math.prod(request.sizes.axes(ranks, training=True)) * ranks
            self._resume_from(states[0], self._identity() | {"global_batch_size": size}, mid_epoch=run.mid_epoch)

    def _score_checkpoint(self, state: Mapping[str, Any] | None) -> None:
        """From now on, serve the evaluation of the checkpoint with this state, or of none."""
        self._scored_state, self._scored_split = state, None
        if state is None:
            return
        self._take_classes(state)
        trained_with = state.get("preprocessing")
        if trained_with and trained_with != self._preprocessing and trained_with not in self._said:
            self._said.add(trained_with)
            log.warning(
                "The checkpoint's run had other preprocessing, so the scores will differ.\n  then: %s\n  now:  %s",
                printable(trained_with),
                self._preprocessing,
            )

    def samples(self, name: str) -> Split:
        """While a checkpoint is evaluated, what is held out of the train set is what its run held out."""
        split, state = super().samples(name), self._scored_state
        if state is None or name not in ("val", "arch") or not self._holds_out:
            return split
        if self._scored_split is None:
            train = self._splits["train"]
            self._scored_split = held_out.as_in_checkpoint(train, split, state, self._identity_of(train))
        return self._scored_split

    @property
    def _holds_out(self) -> bool:
        """Whether a validation split has been read that comes out of the train set."""
        return {"train", "val"} <= self._splits.keys() and self._splits["val"].source is self._splits["train"].source

    @cached_property
    def _held_out_files(self) -> str:
        return held_out.describe(self._splits["val"])

    @property
    def _only_evaluating(self) -> bool:
        """Whether a Trainer is running `validate`, `test` or `predict`."""
        return bool(self._run and self._run.running and not self._run.fitting)

    def _take_classes(self, state: Mapping[str, Any]) -> None:
        """For evaluating a checkpoint."""
        check_labels_keep_their_meaning(state, self.class_names)

    def _validation_splits(self) -> list[str]:
        return ["val"] * ("val" in self.split_names) + ["test"] * self.test_curve
