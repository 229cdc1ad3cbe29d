"""What every DataModule shares."""

import logging
import math
import warnings
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.plugins import TorchCheckpointIO

from stoker import checks
from stoker.arguments import KeepsArguments, from_plain
from stoker.datamodules import augmentation
from stoker.datamodules.augmentation import Normalization, Transforms
from stoker.datamodules.contexts import TrainerRun
from stoker.datamodules.loaders import Device, LoaderFactory
from stoker.datamodules.splits import checked_size
from stoker.datamodules.weights import Weights
from stoker.errors import ConfigError
from stoker.loading.device_batches import DeviceBatches
from stoker.loading.loader import Loader
from stoker.loading.state import VERSION, check_labels_keep_their_meaning, check_resumable, check_version
from stoker.transforms.base import Traits, Transform
from stoker.transforms.output import Output

log = logging.getLogger(__name__)


class StokerDataModule(LightningDataModule, LoaderFactory, KeepsArguments):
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
    ) -> None:
        super().__init__()
        self.hparams.update(self._plain_arguments())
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
            self._evaluation_geometry(),
            self._traits,
            self.dtype,
            self.output,
        )

        self._latest_loaders = {}
        self._run = None
        self._settled_seed = None

    _traits: Traits  # a dataset's constructor sets this before it calls the one above

    @abstractmethod
    def _standard_geometry(self, aug: list[Transform]) -> list[Transform]: ...

    def _evaluation_geometry(self) -> list[Transform]:
        """Needed where the images differ in size."""
        return []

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
        self._run = TrainerRun(self.trainer) if self.trainer else None
        if self._run and self._run.running:
            self._run.add_corrections()
        self._settled_seed = None
        self._settle_seed()
        # The test set is read before fitting, so that a fault in it does not wait until the end.
        for_fit = [
            "train",
            *(name for name in ("arch", "val") if name in self.split_names),
            *["test"] * self.tests_after_fit,
        ]
        by_stage = {"validate": self._validation_splits() or ["val"], "test": ["test"], "predict": [self.predict_split]}
        names = by_stage.get(stage or "fit", for_fit if stage or "train" in self.split_names else self.split_names)
        sizes = ", ".join(f"{len(self.samples(name).ids):,} {name}" for name in names)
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
            "global_batch_size": math.prod(self._batch_axes(ranks, training=True)) * ranks,
            "mid_epoch": bool(self._run and self._run.mid_epoch),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._only_evaluating:
            self._take_classes(state_dict)
            return
        check_version(state_dict)
        if self.seed is None:
            self._settled_seed = state_dict["seed"]
        check_resumable(state_dict, self.state_dict(), mid_epoch=state_dict["mid_epoch"])

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = "cpu", weights_only: bool = True, **options: Any
    ) -> Self:
        """The DataModule that a checkpoint was trained with. `options` take the place of its arguments.

        Lightning's own version could not rebuild transforms, and would insist on the data being fit to resume with.
        """
        checkpoint = TorchCheckpointIO().load_checkpoint(checkpoint_path, map_location, weights_only)
        saved = checkpoint.get(cls.CHECKPOINT_HYPER_PARAMS_KEY, {})
        data = cls(**{key: from_plain(key, value) for key, value in saved.items() if key not in options} | options)
        if state := checkpoint.get(cls.__qualname__):
            data.prepare_data()
            data._take_classes(state)
            data.seed = state["seed"] if data.seed is None else data.seed
        return data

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
        return self._eval_loader(self.predict_split, device, shard, with_ids=True)

    def train_eval_dataloader(self, *, device: Device = None, shard: bool = True) -> Loader:
        """The train split in order, under the evaluation transforms."""
        return self._eval_loader("train", device, shard)

    @property
    def _only_evaluating(self) -> bool:
        """Whether a Trainer is running `validate`, `test` or `predict`."""
        return bool(self._run and self._run.running and not self._run.fitting)

    def _take_classes(self, state: dict[str, Any]) -> None:
        """For evaluating a checkpoint."""
        check_labels_keep_their_meaning(state, self.class_names)

    def _validation_splits(self) -> list[str]:
        return ["val"] * ("val" in self.split_names) + ["test"] * self.test_curve
