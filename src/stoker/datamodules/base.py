"""The one class that has Lightning's hooks."""

import inspect
import logging
import os
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from stoker import checks
from stoker.arguments import KeepsArguments, from_plain
from stoker.checkpoint_files import read_checkpoint, section
from stoker.datamodules import augmentation
from stoker.datamodules.consumers import TrainerRun
from stoker.datamodules.contents import Contents
from stoker.datamodules.feeds import Device, Loaders, Sharding
from stoker.datamodules.options import LoaderOptions
from stoker.datamodules.recipes import Recipe
from stoker.datamodules.splitting import DEFAULT_FOLDS, Splitting, checked_size
from stoker.datamodules.summary import summary
from stoker.errors import ConfigError
from stoker.lightning_bases import DataModule
from stoker.loading.device_batches import DeviceBatches
from stoker.loading.loader import Loader
from stoker.loading.state import check_state
from stoker.stores.objects.paths import ObjectPath
from stoker.stores.roots import forbid_downloads
from stoker.transforms.output import Output

log = logging.getLogger(__name__)

FULL_PATHS = "stoker_paths"  # the saved argument that says where the relative and default paths led
OF_THIS_MACHINE = ("storage_options", "disk_cache", "disk_cache_gb")  # which are neither saved nor loaded


@dataclass(kw_only=True, eq=False, repr=False)
class StokerDataModule(LoaderOptions, DataModule, KeepsArguments):
    """Loaders over a dataset's splits. Each public DataModule is a constructor that chooses the dataset and the recipe.

    Attributes:
        contents: the dataset's classes and splits.
        loaders: makes the loaders.
    """

    _may_come_from_checkpoint = False
    data_arguments: ClassVar[tuple[str, ...]] = ()  # those that say where the images are
    written_arguments: ClassVar[tuple[str, ...]] = ()  # those that a checkpoint must not supply

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        parameters = inspect.signature(cls.__init__).parameters
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
            checks.no_others({name: None for name in kwargs if name not in parameters}, cls.__name__, cls)
        return super().__new__(cls, *args, **kwargs)

    def _splitting(self, **others: Any) -> Splitting:
        seed = checks.integer("split_seed", self.split_seed, 0)
        val_size, folds = checked_size("val_size", self.val_size), checks.optional_integer("folds", self.folds, 2)
        if folds is None and self.fold is not None:
            folds = DEFAULT_FOLDS
        if folds and val_size not in (0, "auto"):
            raise ConfigError("A fold is the validation split. Set folds or val_size, not both.")
        fold = checks.integer("fold", self.fold or 0, 0, (folds or 1) - 1)
        group_by = None if self.group_by is None else str(self.group_by)
        return Splitting(val_size=val_size, seed=seed, folds=folds, fold=fold, group_by=group_by, **others)

    def _assemble(
        self,
        contents: Contents,
        recipe: Recipe,
        origin: str,
        *,
        eval_cache_gb: float | None = 0,
        train_cache_gb: float | None = 0,
        paired: bool = False,
    ) -> None:
        """Finish constructing. `origin` says what the data is until it has been opened."""
        DataModule.__init__(self)
        self._check_loader_options()
        self.save_hyperparameters()
        self.dtype = dtype = augmentation.checked_dtype(self.dtype)
        output = checks.settings("output", self.output or {}, Output)
        device_batches = None
        if self.device_batches is not None:
            device_batches = checks.settings("device_batches", self.device_batches, DeviceBatches)
            output = Output("nhwc", output.pad_channel, output.bgr, output.value_range)
        self.output, self.device_batches = output, device_batches
        pipelines = augmentation.Pipelines(self, recipe, dtype, output)
        if device_batches and pipelines.train[0].view is not None:
            raise ConfigError("device_batches holds one image for each sample, so it does not go with Views.")
        self.contents, self._origin, self._is_introduced = contents, origin, False
        self.loaders = Loaders(
            options=self,
            contents=contents,
            pipelines=pipelines,
            device_batches=device_batches,
            eval_cache_gb=eval_cache_gb,
            train_cache_gb=train_cache_gb,
            paired=paired,
        )

    # What it holds.

    @property
    def class_names(self) -> list[str]:
        """The classes by label. For numbers to predict, their names."""
        return self.contents.class_names

    @property
    def num_classes(self) -> int:
        """How many classes or numbers there are, which is how many outputs a model needs."""
        return self.contents.num_classes

    @property
    def task_name(self) -> str:
        """`classification`, `multilabel`, `regression`, `unlabelled`, `detection` or `segmentation`."""
        return self.contents.task.name

    @property
    def split_names(self) -> tuple[str, ...]:
        """Which of train, arch, val, test and unlabelled it has."""
        return tuple(self.contents.origins)

    @property
    def split_sizes(self) -> dict[str, int]:
        return {name: len(self.contents.samples(name).ids) for name in self.split_names}

    @property
    def bad_images(self) -> dict[str, str]:
        """What is wrong with each image that is skipped, by path, for the splits that have been read."""
        return self.contents.bad_images.causes

    @property
    def tests_after_fit(self) -> bool:
        """A search never reads the test set."""
        return "test" in self.split_names and "arch" not in self.split_names

    @property
    def predict_split(self) -> str:
        preferred = ("unlabelled", "test", "val", "train")
        return self.predict_on or next(name for name in preferred if name in self.split_names)

    @property
    def resolution(self) -> tuple[int, int]:
        """The height and width of a training image, or of its first view."""
        return self.loaders.pipelines.train[0].size

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """The shape of a training image as it is delivered: channels, height and width, unless `output` says nhwc."""
        return self.loaders.pipelines.evaluation.output.shape(self.channels, self.resolution)

    def file_name(self, sample_id: int, split: str = "train") -> str:
        """The file of the sample that has this id in the batches of `split`."""
        store = self.contents.samples(split).store
        return store.name(checks.integer("sample_id", int(sample_id), 0, len(store) - 1))

    def __str__(self) -> str:
        """What it holds, as far as that has been read. It reads and fetches nothing."""
        return summary(type(self).__name__, self._origin, self.loaders)

    # Lightning's hooks.

    def prepare_data(self) -> None:
        """Download, unpack and index what a fit needs. Any number of processes may call it at once."""
        if self.trainer is None or self.trainer.state.fn == "fit":
            self.contents.prepare()

    def setup(self, stage: str | None = None) -> None:
        self.loaders.set_up(self.trainer)
        self.contents.is_only_evaluated = stage in ("validate", "test")
        if stage == "fit":
            self.contents.score_checkpoint(None)
        for name in self._splits_for(stage):
            self.contents.samples(name)
        if stage == "fit":
            self.contents.check_trainable(with_trainer=isinstance(self.loaders.consumer, TrainerRun))
        if not self._is_introduced:
            self._is_introduced = True
            log.info("%s", self)

    def train_dataloader(self, *, device: Device = None, shard: Sharding = True) -> Loader:
        """The train split, shuffled and augmented.

        Args:
            device: where the batches should be. A Trainer sees to that itself.
            shard: whether each rank of a process group gets its own part, or everything. Where not every rank is a
                data-parallel one, it is this process's (rank, number of ranks) among those that are.
        """
        return self.loaders.loader("train", device, shard, training=True)

    def val_dataloader(self, *, device: Device = None, shard: Sharding = True) -> Loader | list[Loader]:
        """The validation loader; a list if there is none, or with `test_curve` beside one."""
        loaders = [self.loaders.loader(name, device, shard, training=False) for name in self._validation_splits()]
        if not loaders:  # which is how Lightning is told to skip validation, and nothing to warn about
            warnings.filterwarnings("ignore", message="Total length of `list` across ranks is zero")
        return loaders[0] if len(loaders) == 1 else loaders

    def test_dataloader(self, *, device: Device = None, shard: Sharding = True) -> Loader:
        return self.loaders.loader("test", device, shard, training=False)

    def predict_dataloader(self, *, device: Device = None, shard: Sharding = True) -> Loader:
        """The split `predict_on`, with the samples' ids."""
        return self.loaders.loader(self.predict_split, device, shard, training=False, with_ids=True)

    def train_eval_dataloader(self, *, device: Device = None, shard: Sharding = True) -> Loader:
        """The train split in order, under the evaluation transforms."""
        return self.loaders.loader("train", device, shard, training=False)

    def state_dict(self) -> dict[str, Any]:
        return self.loaders.state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loaders.load_state(state_dict)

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

    def _validation_splits(self) -> list[str]:
        names = ["val"] if "val" in self.split_names or self.contents.is_scored_whole else []
        return [*names, "test"] if self.test_curve and not self.contents.is_scored_whole else names

    # Its arguments in a checkpoint.

    def save_hyperparameters(self, *_: Any, **__: Any) -> None:
        """Keep the constructor's arguments as plain values. Lightning's own way would save objects."""
        paths = {name: vars(self).get(name) for name in self.data_arguments}
        arguments = {name: value for name, value in self._plain_arguments().items() if name not in OF_THIS_MACHINE}
        if isinstance(paths.get("root"), ObjectPath):
            arguments["root"] = str(paths["root"])  # which has no password
        self.hparams.update(arguments)
        self.hparams[FULL_PATHS] = {name: str(path) for name, path in paths.items() if isinstance(path, Path)}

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
            data.loaders.score_checkpoint(state)
            data.seed = state["seed"] if data.seed is None else data.seed
        return data

    @classmethod
    def saved_arguments(cls, checkpoint: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
        """A checkpoint's arguments as plain values, less those that the user has `given` anew."""
        saved = section(checkpoint, cls.CHECKPOINT_HYPER_PARAMS_KEY)
        full_paths = section(saved, FULL_PATHS)
        for name in checks.arguments_of(cls).intersection(cls.data_arguments, full_paths, saved):
            if os.path.exists(str(full_paths[name])):  # noqa: PTH110 (a Path raises for odd text)
                saved[name] = full_paths[name]
        if isinstance(saved.get("classes"), str) and cls.__qualname__ in checkpoint:
            saved["classes"] = section(checkpoint, cls.__qualname__).get("classes")  # as their file may be gone
        left_out = {FULL_PATHS, *given, *cls.written_arguments, *OF_THIS_MACHINE}
        return {name: value for name, value in saved.items() if name not in left_out and not name.startswith("_")}

    def distrust_saved_arguments(self, given: Collection[str]) -> None:
        """Turn off whatever would write or fetch, where a checkpoint and not the user has chosen the arguments."""
        if "root" not in given:
            forbid_downloads(vars(self).get("root"))
