"""The options that DataModules share. Each is a constructor argument, with its one default here."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from stoker import checks
from stoker.datamodules.bad_images import BadImages
from stoker.datamodules.weights import Weights
from stoker.errors import ConfigError
from stoker.formats.tables.headers import TableOptions, TableSource
from stoker.formats.tables.reading import DataFrame
from stoker.images.conversion import ALPHA_RULES
from stoker.images.decoding import Decoding
from stoker.loading.device_batches import DeviceBatches
from stoker.loading.order import MOST_REPEATS
from stoker.storage import user_path
from stoker.stores.objects.disk_cache import DiskCache
from stoker.stores.objects.paths import ObjectPath
from stoker.stores.roots import Named, Root, user_root
from stoker.targets.class_maps import load_class_map
from stoker.transforms.base import Transform
from stoker.transforms.output import Output

PathLike = str | os.PathLike[str]
Transforms = Transform | Sequence[Transform | None] | Mapping[str, Transform | None] | None
Normalization = str | Transform | Mapping[str, Any]


@dataclass(kw_only=True, eq=False, repr=False)
class LoaderOptions:
    """What every DataModule takes.

    Args:
        aug: transforms for training, added to the geometry.
        geometry: crops and flips in place of the dataset's standard ones, or False for none.
        normalize: `dataset`, `symmetric`, `per_image`, `none`, `cifar10_legacy`, or a `Normalize` or its arguments.
        channels: 3 for RGB, or 1 for grey.
        batch_size: for each device.
        global_batch_size: for all ranks together, in place of `batch_size`.
        eval_batch_size: for each device. By default that of training.
        shuffle: whether training has a new order in each epoch. `blocks` keeps stored neighbours in one read.
        block_size: how many neighbours that are. By default 16.
        weights: to draw train samples unevenly: `balanced`, a weight by class name, or one for each sample id.
        repeats: how many times in a row training takes each image, each with its own augmentation.
        size_schedule: the image size of training from each of some epochs on, as in `{0: 160, 70: 192}`.
        aug_epochs: for transforms by name, their first epoch and their end, as in `{"mixup": [0, 90]}`. A negative one
            counts from the run's end.
        schedule_length: the run's length for that, if no Trainer has it.
        drop_last: whether training leaves out an epoch's last, short batch. Evaluation never does.
        dtype: float32, float16, bfloat16, or uint8 for the pixels before normalisation.
        output: the images' layout, channels and range: an `Output` or its arguments.
        device_batches: a `DeviceBatches` or its arguments, for padded dicts with an axis of devices.
        preprocess_on: where float work runs: `host`, `device`, or `auto` for a running Trainer's accelerator.
        num_workers: threads that build batches, or 0 for none. By default this rank's share of the cores.
        seed: for order and augmentation. By default that of Lightning's `seed_everything`, or 0.
        val_size: samples, or a fraction, held out of the train set, stratified. A stored validation split then serves
            as the test. `auto` holds out a tenth only if there is none.
        folds: into how many stratified parts the train set is divided, in place of `val_size`. With `fold`, 5.
        fold: the part that is held out for validation, from 0.
        group_by: a column, or `folder`. Images with the same value are never parted by `val_size` or `folds`.
        split_seed: for the splits, which depend on nothing else.
        with_ids: whether batches end with the samples' ids (int64 N). Those for prediction always do.
        test_curve: whether validation also runs over the test set.
        predict_on: the split for prediction. By default the first that exists of unlabelled, test, val and train.
    """

    aug: Transforms = None
    geometry: Transforms | bool = None
    normalize: Normalization | None = "dataset"
    channels: int = 3
    batch_size: int = 128
    global_batch_size: int | None = None
    eval_batch_size: int | None = None
    shuffle: bool | str = True
    block_size: int | None = None
    weights: Weights = None
    repeats: int = 1
    size_schedule: Mapping[int, int | Sequence[int]] | None = None
    aug_epochs: Mapping[str, Sequence[int | None]] | None = None
    schedule_length: int | None = None
    drop_last: bool = False
    dtype: str | torch.dtype = "float32"
    output: Output | Mapping[str, Any] | None = None
    device_batches: DeviceBatches | Mapping[str, Any] | None = None
    preprocess_on: str = "auto"
    num_workers: int | None = None
    seed: int | None = None
    val_size: int | float | str | None = None
    folds: int | None = None
    fold: int | None = None
    group_by: str | None = None
    split_seed: int = 0
    with_ids: bool = False
    test_curve: bool = False
    predict_on: str | None = None

    def _check_loader_options(self) -> None:
        """Check those that need no other form, and bring their numbers to plain types."""
        self.channels = checks.choice("channels", checks.integer("channels", self.channels, 1), (1, 3))
        self.batch_size = checks.integer("batch_size", self.batch_size, 1)
        self.global_batch_size = checks.optional_integer("global_batch_size", self.global_batch_size, 1)
        self.eval_batch_size = checks.optional_integer("eval_batch_size", self.eval_batch_size, 1)
        self.num_workers = checks.optional_integer("num_workers", self.num_workers, 0, 1024)
        self.seed = checks.optional_integer("seed", self.seed, 0)
        checks.flags(self, "drop_last", "with_ids", "test_curve")
        self.block_size = checks.optional_integer("block_size", self.block_size, 2, 4096)
        if self.shuffle != "blocks":
            checks.flag("shuffle, unless it is blocks,", self.shuffle)
            if self.block_size:
                raise ConfigError("Nothing reads block_size. Set shuffle=blocks, or leave it unset.")
        elif self.weights is not None:
            raise ConfigError("weights draws single samples, which leaves no blocks. Set shuffle=true.")
        checks.choice("preprocess_on", self.preprocess_on, ("auto", "host", "device"))
        checks.choice("predict_on", self.predict_on, (None, "train", "val", "test", "unlabelled"))
        self.repeats = checks.integer("repeats", self.repeats, 1, MOST_REPEATS)
        self.schedule_length = checks.optional_integer("schedule_length", self.schedule_length, 1)
        if not self.shuffle and (self.weights is not None or self.repeats > 1):
            raise ConfigError(
                f"{'repeats' if self.repeats > 1 else 'weights'} draws samples at random. Set shuffle=true."
            )


@dataclass(kw_only=True, eq=False, repr=False)
class FileOptions:
    """What the DataModules for image files take as well.

    Args:
        table: the file or DataFrame that lists the images, or one for each split, if it is not found by itself.
        image_column: the column or key of the images, unless it is a usual one.
        target: that of the targets likewise, or a list of those whose values form a row.
        split_column: the column that says train, val or test, unless it is a usual one.
        data_config: a pretrained model's, as from `timm.data.resolve_model_data_config`, for the statistics and sizes.
        classes: the class map: `imagenet1k`, a file, or names. By default the train split's, or a checkpoint's.
        unlabelled: a folder of images to predict on.
        on_bad_image: `error`, or `skip` to decode all images once beforehand and leave out those that fail.
        max_bad_images: the most that a split may lose so.
        max_pixels: a larger image is a bad one, and is not decoded.
        bit_depth: how many of their bits the 16-bit images use, from 8 to 16. By default all, unless none does.
        alpha: `drop` transparency, or put images on `white` or `black`. By default it is dropped, unless that would
            leave one flat colour.
        eval_cache_gb: memory for evaluation pixels, on the whole node. By default what the job can spare, at most 8.
        train_cache_gb: the same for the decoded train set, which is kept only if a rank's part of it holds all images.
        storage_options: for a root in a bucket: its endpoint, region, profile or keys. They are never saved.
        disk_cache: a folder on local disk that keeps what is fetched from there.
        disk_cache_gb: the most that it may hold. By default half of the free space.
    """

    table: PathLike | DataFrame | Mapping[str, PathLike | DataFrame] | None = None
    image_column: str | None = None
    target: str | int | Sequence[str | int] | None = None
    split_column: str | None = None
    data_config: Mapping[str, Any] | None = None
    classes: PathLike | Sequence[str] | None = None
    unlabelled: PathLike | None = None
    on_bad_image: str = "error"
    max_bad_images: int = 100
    max_pixels: int = Decoding.max_pixels
    bit_depth: int | None = None
    alpha: str | None = None
    eval_cache_gb: float | None = None
    train_cache_gb: float | None = None
    storage_options: Mapping[str, Any] | None = None
    disk_cache: PathLike | None = None
    disk_cache_gb: float | None = None

    def _user_root(self, root: Named) -> Root:
        if self.disk_cache is None:
            if self.disk_cache_gb is not None:
                raise ConfigError("Nothing reads disk_cache_gb. Set disk_cache to a folder, or leave it unset.")
            return user_root(root, self.storage_options)
        size = None if self.disk_cache_gb is None else 1e9 * checks.number("disk_cache_gb", self.disk_cache_gb, 0)
        found = user_root(root, self.storage_options, DiskCache(user_path(self.disk_cache), size))
        if not isinstance(found, ObjectPath):
            raise ConfigError("disk_cache is for a root in a bucket or on a web server. Leave it unset.")
        return found

    def _table_options(self, columns: Sequence[str] = (), task: str | None = None) -> TableOptions:
        tables: dict[str | None, TableSource] | None = None
        if isinstance(self.table, Mapping):
            splits = ("train", "val", "test")
            tables = {
                checks.choice("A split in table", name, splits): _source(each) for name, each in self.table.items()
            }
        elif self.table is not None:
            tables = {None: _source(self.table)}
        target = self.target
        return TableOptions(
            tables=tables,
            image_column=None if self.image_column is None else str(self.image_column),
            target=None if target is None else str(target) if isinstance(target, str | int) else list(map(str, target)),
            split_column=None if self.split_column is None else str(self.split_column),
            columns=columns,
            task=task,
        )

    def _file_handling(self, *, exif_orientation: bool = True) -> dict[str, Any]:
        """The arguments of `Contents` that these options decide."""
        checks.number("eval_cache_gb", self.eval_cache_gb or 0, 0)
        checks.number("train_cache_gb", self.train_cache_gb or 0, 0)
        return {
            "given_classes": None if self.classes is None else load_class_map(self.classes),
            "takes_checkpoints_classes": True,
            "base_decoding": Decoding(
                exif_orientation=checks.flag("exif_orientation", exif_orientation),
                max_pixels=checks.integer("max_pixels", self.max_pixels, 1),
                bit_depth=checks.optional_integer("bit_depth", self.bit_depth, 8, 16),
                alpha=checks.choice("alpha", self.alpha, (None, *ALPHA_RULES)),
            ),
            "bad_images": BadImages(
                skips=checks.choice("on_bad_image", self.on_bad_image, ("error", "skip")) == "skip",
                most=checks.integer("max_bad_images", self.max_bad_images, 0),
            ),
        }


def _source(table: PathLike | DataFrame) -> TableSource:
    """A path stays relative, as it is looked for under the root first."""
    if isinstance(table, str | os.PathLike):
        return Path(table).expanduser()
    if not hasattr(table, "columns"):
        raise ConfigError(f"table takes a path or a DataFrame, not a {type(table).__name__}.")
    return table
