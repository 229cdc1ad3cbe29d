"""ImageNet, and any other folder of classes."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import psutil

from stoker import checks
from stoker.datamodules.base import StokerDataModule
from stoker.datamodules.image_options import ImageOptions
from stoker.datamodules.splits import Split
from stoker.errors import ConfigError, DataError
from stoker.loading.order import shuffled
from stoker.loading.state import check_version
from stoker.sources.base import Source
from stoker.sources.class_folders import ClassFolders
from stoker.sources.class_maps import are_imagenet1k, imagenet1k, load_class_map
from stoker.sources.decoding import Decoding
from stoker.sources.demo import write_demo_photos
from stoker.sources.files import FileSource
from stoker.sources.remembered import PixelMemory, RememberedSource
from stoker.sources.screening import bad_images
from stoker.storage import cache_folder, data_folder, user_path
from stoker.transforms.base import Transform

log = logging.getLogger(__name__)

AUTO_VAL_SIZE = 0.1

PathLike = str | os.PathLike[str]


class ImageNetDataModule(StokerDataModule):
    """Image files, read where they lie. The standard geometry is a random resized crop and a flip.

    Args:
        root: holds train and val, or a folder for each class, or unlabelled images. By default STOKER_DATA/imagenet.
        image_size, interpolation, scale, keep_aspect_ratio, eval_crop, eval_hflip, eval_vflip, crop_area, data_config:
            see `ImageOptions`.
        classes: the class map: `imagenet1k`, a file, or names. By default the train folders', or a checkpoint's.
        val_labels: the label file of a flat validation folder, if it is not in a usual place.
        unlabelled: a folder of images to predict on.
        subset_classes: keep this many classes, chosen by `split_seed`.
        subset_fraction: keep this share of each class's train images, chosen by `split_seed`.
        exif_orientation: whether to turn images upright, or take their pixels as stored.
        on_bad_image: `error`, or `skip` to decode all images once beforehand and leave out those that fail.
        max_bad_images: the most that a split may lose so.
        max_pixels: a larger image is a bad one, and is not decoded.
        eval_cache_gb: memory for evaluation pixels, on the whole node. By default half of what is free, at most 8.
        val_size: held out of the train set; a validation split on disk then serves as the test. `auto` holds out a
            tenth only if there is none.
        options: those of `StokerDataModule`. `drop_last` is on.
    """

    def __init__(
        self,
        root: PathLike | None = None,
        image_size: int | Sequence[int] | None = None,
        *,
        interpolation: str | None = None,
        scale: float | None = None,
        keep_aspect_ratio: bool | None = None,
        eval_crop: str = "center",
        eval_hflip: bool = False,
        eval_vflip: bool = False,
        crop_area: Sequence[float] = (0.08, 1.0),
        data_config: Mapping[str, Any] | None = None,
        classes: PathLike | Sequence[str] | None = None,
        val_labels: PathLike | None = None,
        unlabelled: PathLike | None = None,
        subset_classes: int | None = None,
        subset_fraction: float = 1.0,
        exif_orientation: bool = True,
        on_bad_image: str = "error",
        max_bad_images: int = 100,
        max_pixels: int = 250_000_000,
        eval_cache_gb: float | None = None,
        val_size: int | float | str | None = None,
        drop_last: bool = True,
        **options: Any,
    ) -> None:
        self.root = data_folder() / "imagenet" if root is None else user_path(root)
        self.val_labels, self.unlabelled = (
            None if path is None else user_path(path) for path in (val_labels, unlabelled)
        )
        self.subset_classes = checks.optional_integer("subset_classes", subset_classes, 1)
        self.subset_fraction = checks.number("subset_fraction", subset_fraction, 0, 1)
        self.on_bad_image = checks.choice("on_bad_image", on_bad_image, ("error", "skip"))
        self.max_bad_images = checks.integer("max_bad_images", max_bad_images, 0)
        self.eval_cache_gb = None if eval_cache_gb is None else checks.number("eval_cache_gb", eval_cache_gb, 0)
        self.bad_images: dict[str, str] = {}  # path: cause, for the splits read so far
        self._given_classes = None if classes is None else load_class_map(classes)
        self._checkpoint_classes: list[str] | None = None
        self._decoding = Decoding(
            exif_orientation=checks.flag("exif_orientation", exif_orientation),
            max_pixels=checks.integer("max_pixels", max_pixels, 1),
        )
        self._images = ImageOptions(
            image_size,
            interpolation,
            scale,
            keep_aspect_ratio,
            eval_crop,
            eval_hflip,
            eval_vflip,
            crop_area,
            data_config,
        )
        self._traits = self._images.traits
        self._auto_val_size = val_size == "auto"
        held_out: Any = None if self._auto_val_size else val_size
        super().__init__(val_size=held_out, drop_last=drop_last, **options)

    @property
    def image_size(self) -> tuple[int, int]:
        return self._traits.size

    @property
    def class_names(self) -> list[str]:
        return self._given_classes or self._checkpoint_classes or self._own_classes

    @property
    def split_names(self) -> tuple[str, ...]:
        return tuple(name for name in ("train", "val", "test", "unlabelled") if name in self._origins)

    def prepare_data(self) -> None:
        """List the labelled splits, and check their images if bad ones are to be skipped."""
        fitting = self.trainer is None or self.trainer.state.fn == "fit"
        for name in self._folders.paths if fitting else ():
            if name != "unlabelled":
                self._skipped(name)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Outside `fit`, the checkpoint's class map replaces the folders', which may lack classes."""
        if self._only_evaluating and self._given_classes is None:
            check_version(state_dict)
            if self.class_names != state_dict["classes"]:
                self._checkpoint_classes = state_dict["classes"]
                self._splits.clear()
        super().load_state_dict(state_dict)

    def _standard_geometry(self, aug: list[Transform]) -> list[Transform]:
        return self._images.training

    def _evaluation_geometry(self) -> list[Transform]:
        return self._images.evaluation

    def _evaluation_source(self, name: str) -> Source:
        source = self._split(name).source
        if self._eval_pipeline.holds_gil or self._only_evaluating:
            return source  # it would be read in other processes, or only once
        return RememberedSource(source, self._memory, (name, self._seed))

    @cached_property
    def _memory(self) -> PixelMemory:
        default = min(8e9, psutil.virtual_memory().available / 2)
        return PixelMemory(
            (default if self.eval_cache_gb is None else self.eval_cache_gb * 1e9) / self._context.ranks_on_node
        )

    @cached_property
    def _folders(self) -> ClassFolders:
        try:
            return ClassFolders(self.root, self.val_labels, self.unlabelled)
        except OSError as error:
            raise DataError(
                f"Cannot list {error.filename}: {error.strerror}.\nCheck root and its permissions."
            ) from error

    @property
    def _held_out(self) -> int | float:
        return (0 if "val" in self._folders.paths else AUTO_VAL_SIZE) if self._auto_val_size else self.val_size

    @cached_property
    def _origins(self) -> dict[str, str]:
        """For each split, the one on disk that it is read from."""
        origins = {name: name for name in self._folders.paths}
        if self._held_out and "train" in origins:
            if {"val", "test"} <= set(origins):
                raise ConfigError(f"{self.root} has a validation and a test split already. Leave val_size unset.")
            origins |= {"test": "val", "val": "train"} if "val" in origins else {"val": "train"}
        return origins

    @cached_property
    def _found_classes(self) -> list[str]:
        folders = self._folders
        labelled = [name for name in ("val", "test") if name in folders.paths]
        return folders.train_classes or (
            folders.classes_of(labelled[0], self._given_classes or [])[0] if labelled else []
        )

    @cached_property
    def _kept_classes(self) -> list[str]:
        found, count = self._found_classes, self.subset_classes
        if count is None:
            return found
        checks.integer("subset_classes", count, 1, len(found))
        return [found[place] for place in sorted(shuffled(np.arange(len(found)), "classes", self.split_seed)[:count])]

    @cached_property
    def _own_classes(self) -> list[str]:
        # With no train split to say which classes there are, a part of ImageNet's must not be renumbered.
        found = self._kept_classes
        return imagenet1k() if found and "train" not in self._folders.paths and are_imagenet1k(found) else found

    def _read_splits(self, name: str) -> dict[str, Split]:
        if self._origins[name] == "train":
            splits = self._read("train").with_validation(self._held_out, self.split_seed)
            if self.subset_fraction < 1:
                count = max(1, math.ceil(self.subset_fraction * len(splits["train"].ids) - 1e-9))
                _, splits["train"] = splits["train"].hold_out(count, self.split_seed + 1)
            return splits
        return {name: self._read(self._origins[name])}

    def _read(self, name: str) -> Split:
        listing = self._folders.listing(name)
        labels = np.full(len(listing), -1, np.int64) if name == "unlabelled" else self._labels(name)
        usable = (labels >= 0) | (name == "unlabelled")
        usable[self._skipped(name)] = False
        if not usable.any():
            raise DataError(
                f"No image in {listing.root} is both readable and in a class that is kept.\nCheck the folder."
            )
        return Split(FileSource(listing, labels, self._decoding), np.flatnonzero(usable))

    def _labels(self, name: str) -> np.ndarray:
        """-1 for a file outside the classes kept."""
        names, places = self._folders.classes_of(name, self.class_names)
        label_of = {class_name: label for label, class_name in enumerate(self.class_names)}
        left_out = set(self._found_classes) - set(self._kept_classes) if self.subset_classes else set()
        unknown = [class_name for class_name in names if class_name not in label_of and class_name not in left_out]
        if unknown:
            raise DataError(
                f"The {name} split has the class {unknown[0]!r} ({len(unknown)} such), which the class map lacks."
                f"\nRename or remove it in {self._folders.paths[name]}, or set classes to a map that has it."
            )
        return np.array([*(-1 if each in left_out else label_of[each] for each in names), -1], np.int64)[places]

    def _skipped(self, name: str) -> list[int]:
        listing = self._folders.listing(name)
        if self.on_bad_image == "error":
            return []
        faults = bad_images(listing, self._decoding)
        named = {listing.describe(file): cause for file, cause in faults.items()}
        lines = [f"\n  {path}: {cause}" for path, cause in named.items()]
        if len(faults) > self.max_bad_images:
            raise DataError(
                f"{len(faults)} of the {name} images cannot be read, more than max_bad_images={self.max_bad_images}:"
                f"{''.join(lines[:3])}\nRepair them, or raise max_bad_images."
            )
        if named.keys() - self.bad_images.keys():
            log.warning("Skipping %d of the %s images, which cannot be read:%s", len(faults), name, "".join(lines))
        self.bad_images |= named
        return list(faults)


class DemoImageNetDataModule(ImageNetDataModule):
    """Generated JPEGs of ten shapes, in class folders under `root`: by default the cache folder."""

    def __init__(self, root: PathLike | None = None, **options: Any) -> None:
        super().__init__(write_demo_photos(cache_folder() if root is None else user_path(root)), **options)
