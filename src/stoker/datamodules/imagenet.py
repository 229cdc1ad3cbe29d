"""ImageNet, and any other folder of classes."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stoker import checks
from stoker.datamodules.image_options import ImageOptions
from stoker.datamodules.photos import PathLike, PhotoDataModule
from stoker.datamodules.splits import Split
from stoker.errors import DataError, did_you_mean
from stoker.loading.order import shuffled
from stoker.sources.class_folders import ClassFolders
from stoker.sources.class_maps import are_imagenet1k, imagenet1k
from stoker.sources.decoding import Decoding
from stoker.sources.demo import write_demo_photos
from stoker.sources.files import FileSource
from stoker.sources.layouts import FORMATS
from stoker.sources.listing import Listing
from stoker.sources.packs.datasets import PackContents, PackedFolders, contents_of_folders
from stoker.sources.packs.format import is_pack
from stoker.storage import cache_folder, data_folder, user_path
from stoker.transforms.base import Transform


class ImageNetDataModule(PhotoDataModule):
    """Image files, read where they lie. The standard geometry is a random resized crop and a flip.

    Args:
        root: holds train and val, a folder for each class, unlabelled images, or a pack. By default
             STOKER_DATA/imagenet.
        image_size, interpolation, scale, keep_aspect_ratio, eval_crop, eval_hflip, eval_vflip, crop_area, data_config:
            see `ImageOptions`.
        eval_image_size: the size for evaluation, if it is to differ from that of training.
        format: what the folders in `root` are, where that is in doubt: `class_folders` or `split_folders`.
        val_labels: the label file of a flat validation folder, if it is not in a usual place.
        subset_classes: keep this many classes, chosen by `split_seed`.
        subset_fraction: keep this share of each class's train images, chosen by `split_seed`.
        exif_orientation: whether to turn images upright, or take their pixels as stored.
        options: those of `PhotoDataModule`. `drop_last` is on.
    """

    path_arguments = ("root", "val_labels", "unlabelled")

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
        eval_image_size: int | Sequence[int] | None = None,
        format: str | None = None,
        val_labels: PathLike | None = None,
        subset_classes: int | None = None,
        subset_fraction: float = 1.0,
        exif_orientation: bool = True,
        drop_last: bool = True,
        **options: Any,
    ) -> None:
        self.root: Path = data_folder() / "imagenet" if root is None else user_path(root)
        self.eval_image_size = (
            None if eval_image_size is None else checks.image_size("eval_image_size", eval_image_size)
        )
        self.format = checks.choice("format", format, (None, *FORMATS))
        self.val_labels = None if val_labels is None else user_path(val_labels)
        self.subset_classes = checks.optional_integer("subset_classes", subset_classes, 1)
        self.subset_fraction = checks.number("subset_fraction", subset_fraction, 0, 1)
        self.exif_orientation = checks.flag("exif_orientation", exif_orientation)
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
        self._traits = replace(self._images.traits, evaluation_size=self.eval_image_size)
        super().__init__(drop_last=drop_last, **options)

    @property
    def image_size(self) -> tuple[int, int]:
        return self._traits.size

    def pack_contents(self) -> PackContents:
        return contents_of_folders(self._folders, self._given_classes or [])

    def _standard_geometry(self, aug: list[Transform]) -> list[Transform]:
        return self._images.training

    def _evaluation_geometry(self, size: tuple[int, int]) -> list[Transform]:
        return self._images.evaluation(size)

    def _origin(self) -> str:
        return f"{self._folders.format_name if self._is_open else 'image files'} in {self.root}"

    @property
    def _preprocessing(self) -> str:
        return f"{super()._preprocessing}, exif_orientation={self.exif_orientation}"

    def check_trainable(self, *, with_trainer: bool) -> None:
        """A lone folder is more often a wrapper than a class. In a plain loop, train/NAME is taken at its word."""
        source, ids = self.samples("train")
        is_wanted = self.format or self.subset_classes == 1 or len(self._given_classes or ()) == 1
        in_plain_loop = self._folders.layout.has_split_folders and not with_trainer
        if np.ptp(source.labels[source.labels >= 0]) or is_wanted or in_plain_loop:
            return
        confirmation = "split_folders" if self._folders.layout.has_split_folders else "class_folders"
        advice = self._folders.other_format() or "Set root to the folder that has a folder for each class."
        name = self.class_names[source.labels[ids[0]]]
        raise DataError(
            f"All images in {self._folders.paths['train']} have the one class {name!r}, "
            f"so any model would score 100%.\n{advice}\nTo train on one class, set format={confirmation}."
        )

    def _remedy_for_missing(self, split: str) -> str:
        remedy = super()._remedy_for_missing(split)
        if split != "train":
            return remedy
        if self.split_names == ("unlabelled",):
            self._folders.listing("unlabelled")  # which says so if there are no images at all
        if self._folders.layout.has_split_folders:
            remedy += " If the folders in root are the classes, set format=class_folders."
        return f"\n{self._folders.other_format() or remedy.strip()}"

    @property
    def _all_listings(self) -> Callable[[], Iterable[Listing]]:
        return self._folders.listings

    @cached_property
    def _folders(self) -> ClassFolders:
        try:
            if is_pack(self.root):
                return PackedFolders(self.root, self.val_labels, self.unlabelled)
            return ClassFolders(self.root, self.val_labels, self.unlabelled, self.format)
        except OSError as error:
            raise DataError(
                f"Cannot list {error.filename}: {error.strerror}.\nCheck root and its permissions."
            ) from error

    @property
    def _stored_splits(self) -> Collection[str]:
        return self._folders.paths

    def _images_of(self, stored: str) -> tuple[Listing, Decoding]:
        return self._folders.listing(stored), replace(self.decoding, exif_orientation=self.exif_orientation)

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
        splits = super()._read_splits(name)
        if "train" in splits and self.subset_fraction < 1:
            count = max(1, math.ceil(self.subset_fraction * len(splits["train"].ids) - 1e-9))
            _, splits["train"] = splits["train"].hold_out(count, self.split_seed + 1)
        return splits

    def _read(self, name: str) -> Split:
        listing, decoding = self._images_of(name)
        labels = np.full(len(listing), -1, np.int64) if name == "unlabelled" else self._labels(name)
        usable = (labels >= 0) | (name == "unlabelled")
        usable[self._skipped(name)] = False
        if not usable.any():
            raise DataError(
                f"No image in {listing.root} is both readable and in a class that is kept.\nCheck the folder."
            )
        return Split(FileSource(listing, labels, decoding), np.flatnonzero(usable))

    def _labels(self, name: str) -> np.ndarray:
        """-1 for a file outside the classes kept."""
        names, places = self._folders.classes_of(name, self.class_names)
        label_of = {class_name: label for label, class_name in enumerate(self.class_names)}
        left_out = set(self._found_classes) - set(self._kept_classes) if self.subset_classes else set()
        unknown = [class_name for class_name in names if class_name not in label_of and class_name not in left_out]
        if unknown:
            hint = did_you_mean(unknown[0], self.class_names)
            if name == "test":
                hint += " If these images have no labels, set unlabelled to their folder."
            raise DataError(
                f"The {name} split has the class {unknown[0]!r} ({len(unknown)} such), which the class map lacks.{hint}"
                f"\nRename or remove it in {self._folders.paths[name]}, or set classes to a map that has it."
            )
        return np.array([*(-1 if each in left_out else label_of[each] for each in names), -1], np.int64)[places]


class DemoImageNetDataModule(ImageNetDataModule):
    """Generated JPEGs of ten shapes, in class folders under `root`: by default the cache folder."""

    def __init__(self, root: PathLike | None = None, **options: Any) -> None:
        super().__init__(write_demo_photos(cache_folder() if root is None else user_path(root)), **options)

    @classmethod
    def saved_arguments(cls, checkpoint: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
        return super().saved_arguments(checkpoint, {*given, "root"})  # which is written to
