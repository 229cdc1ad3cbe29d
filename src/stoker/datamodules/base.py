"""What every DataModule shares."""

import logging
import os
import warnings
import zlib
from abc import ABC, abstractmethod
from typing import Any

import torch
from lightning.pytorch import LightningDataModule

from stoker import checks
from stoker.datamodules import augmentation
from stoker.datamodules.augmentation import Transforms
from stoker.datamodules.contexts import PlainLoop, TrainerRun
from stoker.datamodules.splits import Split, checked_size
from stoker.errors import ConfigError
from stoker.loading.builder import BatchBuilder
from stoker.loading.loader import Loader
from stoker.loading.order import Order
from stoker.loading.sharding import Shard
from stoker.loading.state import VERSION, check_labels_keep_their_meaning, check_resumable, check_version
from stoker.loading.streams import BatchStream, Stream
from stoker.loading.workers import default_workers
from stoker.transforms.base import NoAugmentation, Traits, Transform
from stoker.transforms.pipeline import Pipeline

log = logging.getLogger(__name__)

Device = str | torch.device | None


class StokerDataModule(LightningDataModule, ABC):
    """Loaders over a dataset's splits. A batch is (images, labels): N x 3 x H x W in `dtype`, and int64 N.

    Args:
        aug: transforms for training, added to the geometry.
        geometry: crops and flips in place of the dataset's standard ones, or False for none.
        normalize: a `Normalize`, `dataset` for the dataset's statistics, or `cifar10_legacy`.
        batch_size: for each device.
        global_batch_size: for all ranks together, in place of `batch_size`.
        eval_batch_size: for each device. By default that of training.
        drop_last: whether training leaves out an epoch's last, short batch. Evaluation never does.
        dtype: float32, float16, bfloat16, or uint8 for the pixels before normalisation.
        num_workers: threads that build batches, or 0 for none. By default this rank's share of the cores.
        seed: for order and augmentation. By default that of Lightning's `seed_everything`, or 0.
        val_size: samples, or a fraction, held out of the train set for validation, stratified by class.
        split_seed: for the splits, which depend on nothing else.
        with_ids: whether batches end with the samples' ids (int64 N). Those for prediction always do.
        test_curve: whether validation also runs over the test set.
        predict_on: the split for prediction: train, val or test.
    """

    def __init__(
        self,
        *,
        aug: Transforms = None,
        geometry: Transforms | bool = None,
        normalize: str | Transform = "dataset",
        batch_size: int = 128,
        global_batch_size: int | None = None,
        eval_batch_size: int | None = None,
        drop_last: bool = False,
        dtype: str | torch.dtype = "float32",
        num_workers: int | None = None,
        seed: int | None = None,
        val_size: int | float | None = None,
        split_seed: int = 0,
        with_ids: bool = False,
        test_curve: bool = False,
        predict_on: str = "test",
    ) -> None:
        super().__init__()
        self.batch_size = checks.integer("batch_size", batch_size, 1)
        self.global_batch_size = checks.optional_integer("global_batch_size", global_batch_size, 1)
        self.eval_batch_size = checks.optional_integer("eval_batch_size", eval_batch_size, 1)
        self.drop_last = checks.flag("drop_last", drop_last)
        self.num_workers = checks.optional_integer("num_workers", num_workers, 0, 1024)
        self.seed = checks.optional_integer("seed", seed, 0)
        self.val_size = checked_size("val_size", val_size)
        self.split_seed = checks.integer("split_seed", split_seed, 0)
        self.with_ids = checks.flag("with_ids", with_ids)
        self.test_curve = checks.flag("test_curve", test_curve)
        self.predict_on = checks.choice("predict_on", predict_on, ("train", "val", "test"))

        self.dtype = augmentation.checked_dtype(dtype)
        added, placing = augmentation.checked_aug(aug), augmentation.checked_geometry(geometry)
        if any(isinstance(transform, NoAugmentation) for transform in added):
            added, placing = [], []
        if placing is None:
            placing = self._standard_geometry(added)
        finishing = augmentation.checked_normalize(normalize, self.dtype)
        self._train_pipeline = Pipeline([*placing, *added, *finishing], self._traits, self.dtype)
        self._eval_pipeline = Pipeline(finishing, self._traits, self.dtype)
        self._train_size = self._train_pipeline.output_size(self._size)

        self._splits: dict[str, Split] = {}
        self._latest_loaders: dict[str, Loader] = {}
        self._run: TrainerRun | None = None
        self._settled_seed: int | None = None  # rank 0's, or a checkpoint's

    # What a dataset supplies. Its constructor sets what these need before it calls this class's.

    _traits: Traits
    _size: tuple[int, int]  # height and width under the evaluation transforms

    @property
    @abstractmethod
    def class_names(self) -> list[str]:
        """By label."""

    @property
    @abstractmethod
    def split_names(self) -> tuple[str, ...]:
        """Which of train, arch, val and test it has."""

    @abstractmethod
    def _standard_geometry(self, aug: list[Transform]) -> list[Transform]: ...

    @abstractmethod
    def _read_splits(self, name: str) -> dict[str, Split]:
        """The split `name`, and those that come out of the same files."""

    # What it tells about the data.

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Channels, height and width of a training image."""
        return (3, *self._train_size)

    @property
    def split_sizes(self) -> dict[str, int]:
        return {name: len(self._split(name).ids) for name in self.split_names}

    @property
    def tests_after_fit(self) -> bool:
        return "test" in self.split_names

    def file_name(self, sample_id: int, split: str = "train") -> str:
        """The file of the sample that has this id in the batches of `split`."""
        source = self._split(split).source
        return source.file_name(checks.integer("sample_id", int(sample_id), 0, len(source) - 1))

    # Lightning's hooks.

    def setup(self, stage: str | None = None) -> None:
        self._run = TrainerRun(self.trainer) if self.trainer else None
        if self._run and self._run.running:
            self._run.add_corrections()
        self._settled_seed = None
        self._settle_seed()
        # The test set is read before fitting, so that a fault in it does not wait until the end.
        for_fit = [name for name in self.split_names if name != "test" or self.tests_after_fit]
        names = {"validate": ["val"], "test": ["test"], "predict": [self.predict_on]}.get(stage or "fit", for_fit)
        if stage == "validate" and self.test_curve:
            names = self._validation_splits()
        sizes = ", ".join(f"{len(self._split(name).ids):,} {name}" for name in names)
        log.info("Samples: %s", sizes)

    def teardown(self, stage: str | None = None) -> None:
        if self._run:
            self._run.remove_corrections()

    def state_dict(self) -> dict[str, Any]:
        """What a resumed run must share with this one. The place in the epoch is in Lightning's own state."""
        ranks = (self._run or self._context).shard.world_size
        return {
            **self._identity(),
            "version": VERSION,
            "seed": self._seed,
            "global_batch_size": self._batch_size(ranks) * ranks,
            "mid_epoch": bool(self._run and self._run.mid_epoch),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._run and self._run.running and not self._run.fitting:
            check_labels_keep_their_meaning(state_dict, self.class_names)
            return
        check_version(state_dict)
        if self.seed is None:
            self._settled_seed = state_dict["seed"]
        check_resumable(state_dict, self.state_dict(), mid_epoch=state_dict["mid_epoch"])

    def train_dataloader(self, *, device: Device = None, shard: bool = True) -> Loader:
        """Shuffled and augmented.

        Args:
            device: where the batches should be. A Trainer sees to that itself.
            shard: whether each rank of a process group gets its own part. If not, each gets everything.
        """
        return self._loader(self._train_stream(device, shard), follows_trainer=True)

    def val_dataloader(self, *, device: Device = None, shard: bool = True) -> Loader | list[Loader]:
        """The validation loader; a list if there is none, or with `test_curve` beside one."""
        loaders = [self._eval_loader(name, device, shard) for name in self._validation_splits()]
        if not loaders:  # which is how Lightning is told to skip validation, and nothing to warn about
            warnings.filterwarnings("ignore", message="Total length of `list` across ranks is zero")
        return loaders[0] if len(loaders) == 1 else loaders

    def test_dataloader(self, *, device: Device = None, shard: bool = True) -> Loader:
        return self._eval_loader("test", device, shard)

    def predict_dataloader(self, *, device: Device = None, shard: bool = True) -> Loader:
        """(images, labels, ids) of the split `predict_on`."""
        return self._eval_loader(self.predict_on, device, shard, with_ids=True)

    def train_eval_dataloader(self, *, device: Device = None, shard: bool = True) -> Loader:
        """The train split in order, under the evaluation transforms."""
        return self._eval_loader("train", device, shard)

    # Building loaders.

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

    def _batch_size(self, ranks: int) -> int:
        if self.global_batch_size is None:
            return self.batch_size
        if self.global_batch_size % ranks:
            raise ConfigError(
                f"global_batch_size={self.global_batch_size} cannot be divided among {ranks} ranks. "
                f"Use a multiple of {ranks}."
            )
        return self.global_batch_size // ranks

    def _split(self, name: str) -> Split:
        if name not in self.split_names:
            remedy = " Set val_size to hold one out of the train set." if name == "val" else ""
            raise ConfigError(f"This DataModule has no {name} split, only {', '.join(self.split_names)}.{remedy}")
        if name not in self._splits:
            self._splits |= self._read_splits(name)
        return self._splits[name]

    def _validation_splits(self) -> list[str]:
        return ["val"] * ("val" in self.split_names) + ["test"] * self.test_curve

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
        source, ids = self._split(name)
        shard = self._context.shard if sharded else Shard()
        if sharded and training:
            self._settle_seed()
        pipeline, size = (self._train_pipeline, self._train_size) if training else (self._eval_pipeline, self._size)
        seed = self._seed
        return BatchStream(
            BatchBuilder(source, pipeline, size, with_ids=with_ids or self.with_ids),
            Order(ids=ids, name=name, seed=seed, length=length or len(ids), training=training, shuffle=training),
            batch_size=(not training and self.eval_batch_size) or self._batch_size(shard.world_size),
            drop_last=self.drop_last and training,
            shard=shard,
            workers=default_workers(self._context.ranks_on_node) if self.num_workers is None else self.num_workers,
            device=None if device is None else torch.device(device),
        )

    def _identity(self) -> dict[str, Any]:
        source, ids = self._split("train")
        return {
            "classes": self.class_names,
            "dataset": source.fingerprint(),
            "split": f"{len(ids)} train samples, checksum {zlib.crc32(ids.tobytes()):08x}",
        }
