"""Images of any size with a target for each: in folders, tables, shards, a pack or a dataset of your own."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from stoker import checks
from stoker.datamodules.base import StokerDataModule
from stoker.datamodules.contents import Contents
from stoker.datamodules.options import FileOptions, PathLike
from stoker.datamodules.own import OwnDatasetOptions
from stoker.datamodules.recipes import Photos, completed, traits_of
from stoker.datamodules.splitting import BY_FOLDER
from stoker.errors import ConfigError
from stoker.formats.dataset import Dataset
from stoker.formats.demo import write_demo_photos
from stoker.formats.folders.dataset import FolderOptions
from stoker.formats.opening import IMAGE_FORMATS, open_images, open_own
from stoker.formats.own_datasets import ItemOptions
from stoker.storage import data_folder, optional_path
from stoker.stores.items import Indexable
from stoker.stores.roots import Root
from stoker.tasks.images import IMAGE_TASKS


@dataclass(eq=False, repr=False)
class ImageDataModule(OwnDatasetOptions, FileOptions, StokerDataModule):
    """Images with a class, several classes, numbers or no target. Training takes a random resized crop and a flip.

    A size, interpolation, scale or aspect that is None follows `data_config`, or else ImageNet's usual one.

    Args:
        root: a folder of splits, classes, listed images or shards; a pack; or a pattern of shards. It may be a URL.
        image_size: a side, or a height and width.
        task: `classification`, `multilabel`, `regression` or `unlabelled`. By default the targets tell.
        columns: more columns, keys or places in a tuple, whose values a batch carries along in a dict.
        format: `class_folders`, `split_folders`, `table`, `huggingface` or `webdataset` where the root leaves a doubt,
            or a function from the root to a `stoker.formats.Dataset`.
        val_labels: the label file of a flat validation folder, if it is not in a usual place.
        subset_classes: keep this many classes, chosen by `split_seed`.
        subset_fraction: keep this share of each class's train images, chosen by `split_seed`.
        exif_orientation: whether to turn images upright, or take their pixels as stored.
        interpolation: `bilinear` or `bicubic`.
        crop_area: the range of the share of an image that a training crop takes.
        eval_image_size: the size for evaluation, if it is to differ from that of training.
        scale: evaluation resizes to its size / scale before it crops.
        keep_aspect_ratio: whether that is the shorter side's size, or both sides'.
        eval_crop: `center` or `random`. Evaluation's draws are the same in every pass.
        eval_hflip: whether evaluation mirrors half of its images.
        eval_vflip: whether it turns half of them upside down.
    """

    root: PathLike | Root | None = None
    image_size: int | Sequence[int] | None = None
    _: KW_ONLY
    task: str | None = None
    columns: Sequence[str | int] = ()
    format: str | Callable[[Path], Dataset] | None = None
    val_labels: PathLike | None = None
    subset_classes: int | None = None
    subset_fraction: float = 1.0
    exif_orientation: bool = True
    interpolation: str | None = None
    crop_area: Sequence[float] = (0.08, 1.0)
    eval_image_size: int | Sequence[int] | None = None
    scale: float | None = None
    keep_aspect_ratio: bool | None = None
    eval_crop: str = "center"
    eval_hflip: bool = False
    eval_vflip: bool = False

    data_arguments = (
        "root",
        "val_labels",
        "unlabelled",
        "train",
        "val",
        "test",
        "format",
        "table",
        "split_column",
        "group_by",
        "image_column",
        "target",
        "columns",
    )
    _trains_on_unlabelled: ClassVar[bool] = True

    def __post_init__(self) -> None:
        checks.choice("task", self.task, (None, *IMAGE_TASKS))
        own = self._own("val_labels")
        self.root = root = None if own else self._root()
        self.val_labels, self.unlabelled = optional_path(self.val_labels), optional_path(self.unlabelled)
        splitting = self._splitting(
            subset_classes=checks.optional_integer("subset_classes", self.subset_classes, 1),
            subset_fraction=checks.number("subset_fraction", self.subset_fraction, 0, 1),
            trains_on_unlabelled=self._trains_on_unlabelled,
        )
        contents = Contents(
            open_dataset=self._own_datasets(own) if own else self._files_under(root or Path()),
            splitting=splitting,
            tasks=IMAGE_TASKS,
            wanted_task=self.task,
            wanted_columns=_keys(self.columns),
            **self._file_handling(exif_orientation=self.exif_orientation),
        )
        recipe = self._recipe()
        self.image_size = recipe.traits.size
        self._assemble(
            contents,
            recipe,
            "" if own else f"in {root}",
            eval_cache_gb=self.eval_cache_gb,
            train_cache_gb=self.train_cache_gb,
        )

    def _root(self) -> Root:
        if self.root is None and self.unlabelled is None:
            raise ConfigError("Set root to a folder of images, or give a dataset of your own as train.")
        return data_folder() / "images" if self.root is None else self._user_root(self.root)

    def _files_under(self, root: Root) -> Callable[[Sequence[str]], Dataset]:
        format = self.format if callable(self.format) else checks.choice("format", self.format, (None, *IMAGE_FORMATS))
        tables = self._table_options(self._read_columns, self.task)
        folders = FolderOptions(
            val_labels=optional_path(self.val_labels),
            unlabelled=optional_path(self.unlabelled),
            format=None if callable(format) else format,
            has_labels=self.task != "unlabelled",
            label_column=next(iter(tables.named_targets), None),
        )
        return partial(open_images, root, format, folders, tables)

    @property
    def _read_columns(self) -> list[str]:
        """Those that batches carry, and the one with the groups."""
        groups = [] if self.group_by in (None, BY_FOLDER) else [str(self.group_by)]
        return list(dict.fromkeys([*_keys(self.columns), *groups]))

    def _own_datasets(self, own: dict[str, Indexable]) -> Callable[[Sequence[str]], Dataset]:
        options = ItemOptions(
            image_column=self.image_column,
            target=None if self.target is None else _keys(self.target),
            columns=self._read_columns,
            task=self.task,
            worker_type=self.worker_type,
        )
        return partial(open_own, own, options, optional_path(self.unlabelled))

    def _recipe(self) -> Photos:
        config = completed(self.data_config)
        size = checks.image_size("image_size", config["input_size"][1:] if self.image_size is None else self.image_size)
        traits = traits_of(size, self.data_config)
        if self.eval_image_size is not None:
            traits = replace(traits, evaluation_size=checks.image_size("eval_image_size", self.eval_image_size))
        keep_aspect_ratio = self.keep_aspect_ratio
        if keep_aspect_ratio is None:
            mode = checks.choice(
                "Unless keep_aspect_ratio is set, crop_mode", config["crop_mode"], ("center", "squash")
            )
            keep_aspect_ratio = mode == "center"
        interpolation = checks.choice(
            "interpolation", self.interpolation or config["interpolation"], ("bilinear", "bicubic")
        )
        return Photos(
            traits=replace(traits, interpolation=interpolation),
            interpolation=interpolation,
            scale=checks.number("scale", config["crop_pct"] if self.scale is None else self.scale, 0.1, 2),
            keep_aspect_ratio=keep_aspect_ratio,
            crop_area=checks.interval("crop_area", self.crop_area, 0, 1),
            eval_crop=checks.choice("eval_crop", self.eval_crop, ("center", "random")),
            eval_hflip=checks.flag("eval_hflip", self.eval_hflip),
            eval_vflip=checks.flag("eval_vflip", self.eval_vflip),
        )


def _keys(given: str | int | Sequence[str | int]) -> list[str]:
    return [str(given)] if isinstance(given, str | int) else list(map(str, given))


@dataclass(eq=False, repr=False, kw_only=True)
class ImageNetDataModule(ImageDataModule):
    """`ImageDataModule` with ImageNet's defaults.

    The root is `imagenet` in STOKER_DATA, training drops its last batch, and unlabelled images are only predicted on.
    """

    drop_last: bool = True

    _trains_on_unlabelled = False

    def _root(self) -> Root:
        return data_folder() / "imagenet" if self.root is None else self._user_root(self.root)


@dataclass(eq=False, repr=False)
class DemoImageNetDataModule(ImageNetDataModule):
    """Generated JPEGs of ten shapes, in class folders under `root`: by default the cache folder."""

    written_arguments = ("root",)

    def _root(self) -> Path:
        return write_demo_photos(self.root)
