"""COCO, and any other boxes in its format."""

import io
import logging
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stoker import checks
from stoker.datamodules.augmentation import Normalization
from stoker.datamodules.image_options import traits_of
from stoker.datamodules.photos import PathLike, PhotoDataModule
from stoker.datamodules.splits import Split
from stoker.detection import Anchors, Detections, scoring
from stoker.detection.builder import DetectionBuilder
from stoker.detection.targets import Targets
from stoker.errors import ConfigError, DataError
from stoker.sources import categories
from stoker.sources.annotations import Annotations
from stoker.sources.box_formats import BOX_FORMATS
from stoker.sources.coco_dataset import CocoDataset
from stoker.sources.coco_images import BOX_FRAMES
from stoker.sources.decoding import Decoding
from stoker.sources.demo import write_demo_scenes
from stoker.sources.files import FileSource
from stoker.sources.listing import Listing
from stoker.sources.packs.datasets import PackContents, contents_of_boxes
from stoker.storage import cache_folder, data_folder, user_path
from stoker.transforms import ColorJitter, RandomHorizontalFlip, Resize, SSDCrop, ZoomOut
from stoker.transforms.base import Transform

log = logging.getLogger(__name__)


class CocoDataModule(PhotoDataModule):
    """Images with boxes. Training is MLPerf's SSD recipe: crop, flip, resize, jitter, normalise, match to anchors.

    Its batches are those of `stoker.detection.batches`. Labels count from 1, and 0 is the background.

    Args:
        root: COCO's folder, a labelling tool's export, or a pack. By default STOKER_DATA/coco.
        image_size: a side; without matching also a height and width. Images are squashed to it.
        train_annotations, train_images, ...: a split's file and folder, in place of those under `root`.
        match: whether training boxes are matched to anchors. If not, all batches are torchvision's (images, targets).
        anchors: an `Anchors`, or its table. By default those for `image_size`.
        crop: the rule of `SSDCrop`, `mlperf` or `torchvision`, or None for no crop.
        zoom_out: whether `ZoomOut` comes before it.
        jitter: whether training has the recipe's colour jitter. One in `aug` takes its place.
        train_on_crowds: whether crowd boxes are targets.
        drop_empty: where images with no target are left out: `never`, in `train`, or `always`.
        box_frame: what boxes are measured on: the image `upright` or as `stored`, or the `stated` size. `auto` tells
            from the sizes and boxes, or fails if it cannot.
        box_format: what a `bbox` holds, such as `xyxy` or `cxcywh_fractions`. By default COCO's `xywh` in pixels,
            unless the file as a whole contradicts that.
        normalize: by default `dataset`, and without matching `none`, as torchvision's detectors normalise themselves.
        data_config: a pretrained backbone's, for its mean and std.
        options: those of `PhotoDataModule`.
    """

    path_arguments: tuple[str, ...] = (  # type: ignore[misc]
        "root",
        "unlabelled",
        *(f"{split}_{kind}" for split in ("train", "val", "test") for kind in ("annotations", "images")),
    )

    def __init__(
        self,
        root: PathLike | None = None,
        image_size: int | Sequence[int] = 300,
        *,
        train_annotations: PathLike | None = None,
        train_images: PathLike | None = None,
        val_annotations: PathLike | None = None,
        val_images: PathLike | None = None,
        test_annotations: PathLike | None = None,
        test_images: PathLike | None = None,
        match: bool = True,
        anchors: Anchors | Mapping[str, Any] | None = None,
        crop: str | None = "mlperf",
        zoom_out: bool = False,
        jitter: bool = True,
        train_on_crowds: bool = False,
        drop_empty: str = "never",
        box_frame: str = "auto",
        box_format: str | None = None,
        normalize: Normalization | None = None,
        data_config: Mapping[str, Any] | None = None,
        batch_size: int = 32,
        **options: Any,
    ) -> None:
        given = {
            "train": (train_annotations, train_images),
            "val": (val_annotations, val_images),
            "test": (test_annotations, test_images),
        }
        self._given = {
            split: tuple(None if path is None else user_path(path) for path in paths) for split, paths in given.items()
        }
        names_files = any(annotations for annotations, _ in self._given.values())
        self.root = user_path(root) if root is not None else None if names_files else data_folder() / "coco"
        self.image_size = checks.image_size("image_size", image_size)
        self.anchors: Anchors | None = None
        if checks.flag("match", match):
            if len(set(self.image_size)) > 1:
                raise ConfigError(f"Anchors need a square image_size, not {image_size}. Or set match=false.")
            self.anchors = Anchors.for_size(self.image_size[0], anchors)
        self.crop = checks.choice("crop", crop, ("mlperf", "torchvision", None))
        self.zoom_out = checks.flag("zoom_out", zoom_out)
        self.jitter = checks.flag("jitter", jitter)
        self.train_on_crowds = checks.flag("train_on_crowds", train_on_crowds)
        self.drop_empty = checks.choice("drop_empty", drop_empty, ("never", "train", "always"))
        self.box_frame = checks.choice("box_frame", box_frame, BOX_FRAMES)
        self.box_format = checks.choice("box_format", box_format, (None, *BOX_FORMATS))
        self._traits = traits_of(self.image_size, data_config)
        self._targets: dict[str, Targets] = {}
        if normalize is None:
            normalize = "dataset" if match else "none"
        super().__init__(normalize=normalize, batch_size=batch_size, **options)
        self._check_pipelines()

    @property
    def label_map(self) -> dict[int, int]:
        """From the category ids of the annotations, the train file's if they differ, to labels."""
        return {category: label for label, category in self.inverse_label_map.items()}

    @property
    def inverse_label_map(self) -> dict[int, int]:
        return dict(enumerate(categories.category_ids(self._dataset.labelled(1), self.class_names), 1))

    def image_files(self, split: str = "val") -> dict[int, str]:
        """Each image's file, by its id in the annotations."""
        (source, rows), (_, annotations) = self.samples(split), self._dataset.split(self._origins[split])
        return dict(zip(annotations.image_ids[rows].tolist(), map(source.file_name, rows.tolist()), strict=True))

    def ground_truth(self, split: str = "val") -> Any:
        """A `pycocotools.coco.COCO` of the split's images, with its boxes repaired and the ids of `label_map`."""
        from pycocotools.coco import COCO

        rows, (annotations, labels) = self.samples(split).ids, self._labelled(split)
        ids = self.inverse_label_map
        truth = COCO()
        category_ids = np.array([0, *ids.values()])[labels]
        truth.dataset = scoring.as_coco(annotations, rows, annotations.image_ids[rows], category_ids)
        truth.dataset["categories"] = [
            {"id": ids[label], "name": name} for label, name in enumerate(self.class_names, 1)
        ]
        for image, file in zip(truth.dataset["images"], self.image_files(split).values(), strict=True):
            image["file_name"] = file
        with redirect_stdout(io.StringIO()):
            truth.createIndex()
        return truth

    def score(self, detections: Detections, split: str = "val", image_ids: ArrayLike | None = None) -> dict[str, float]:
        """COCO's twelve scores and each class's AP, on all of the split's images or on those with `image_ids`."""
        rows, (annotations, labels) = self.samples(split).ids, self._labelled(split)
        if image_ids is not None:
            rows = rows[np.isin(annotations.image_ids[rows], np.asarray(image_ids))]
        return scoring.score(annotations, labels, rows, detections, self.class_names)

    def pack_contents(self) -> PackContents:
        splits = {name: self._dataset.split(name) for name in self._dataset.names}
        for name, (_, annotations) in splits.items():
            if self.on_bad_image == "error":
                self._skipped(name, annotations.missing)
        return contents_of_boxes(splits)

    def _standard_geometry(self, aug: list[Transform]) -> list[Transform]:
        crop = [SSDCrop(self.crop)] if self.crop else []
        jitters = self.jitter and not any(isinstance(transform, ColorJitter) for transform in aug)
        return [
            *[ZoomOut()] * self.zoom_out,
            *crop,
            *self._evaluation_geometry(self.image_size),
            RandomHorizontalFlip(),
            *[ColorJitter(0.125, 0.5, 0.5, 0.05)] * jitters,
        ]

    def _evaluation_geometry(self, size: tuple[int, int]) -> list[Transform]:
        return [Resize(size, keep_aspect_ratio=False)]

    def _paths(self) -> dict[str, Path | None]:
        paths = {"root": self.root, "unlabelled": self.unlabelled}
        for split, (annotations, images) in self._given.items():
            paths |= {f"{split}_annotations": annotations, f"{split}_images": images}
        return paths

    def _origin(self) -> str:
        kind = "a pack" if self._is_open and self._dataset.is_packed else "COCO annotations"
        return f"{kind} in {self.root or next(files[0] for files in self._given.values() if files[0])}"

    @property
    def _all_listings(self) -> Callable[[], Iterable[Listing]]:
        return self._dataset.listings

    def _check_pipelines(self) -> None:
        for transform in (*self._train_pipeline.transforms, *self._eval_pipeline.transforms):
            if transform.moves_pixels:
                raise ConfigError(
                    f"{type(transform).__name__} can move pixels away from their boxes, so it cannot be used for "
                    "detection. Use color_jitter, cutout, random_erasing, or a policy of colour operations.\n"
                    "If a transform of your own leaves every pixel in its place, give it keeps_positions = True."
                )
        if self.anchors and {self.resolution, self._eval_pipeline.size} != {self.image_size}:
            raise ConfigError(f"The geometry gives images of {self.resolution}, not of image_size={self.image_size}.")
        if self.device_batches:
            raise ConfigError("device_batches is for classification. Leave it unset.")

    def builder(self, name: str, *, training: bool, with_ids: bool = False) -> DetectionBuilder:
        source, pipeline = self._source_and_pipeline(name, training)
        stored = self._origins[name]
        return DetectionBuilder(
            source,
            pipeline,
            self._dataset.split(stored)[1],
            self._targets[stored],
            self.anchors,
            training=training,
            with_ids=with_ids,
            is_packed=self._dataset.is_packed,
        )

    def _identity_of(self, train: Split) -> dict[str, Any]:
        identity, targets = super()._identity_of(train), self._targets["train"]
        checksum = zlib.crc32(
            targets.corners.tobytes(), zlib.crc32(targets.labels.tobytes() + targets.starts.tobytes())
        )
        return identity | {"dataset": f"{identity['dataset']}; {len(targets.labels)} boxes, checksum {checksum:08x}"}

    @cached_property
    def _dataset(self) -> CocoDataset:
        return CocoDataset(self.root, self._given, self.unlabelled, self.box_frame, self.box_format)

    @property
    def _stored_splits(self) -> Collection[str]:
        return self._dataset.names

    @cached_property
    def _own_classes(self) -> list[str]:
        splits = self._dataset.labelled()
        return categories.class_names(splits) if splits else []

    def _images_of(self, stored: str) -> tuple[Listing, Decoding]:
        listing, annotations = self._dataset.split(stored)
        return listing, replace(self.decoding, exif_orientation=annotations.upright)

    def _labelled(self, name: str) -> tuple[Annotations, np.ndarray]:
        _, annotations = self._dataset.split(self._origins[name])
        return annotations, categories.box_labels(annotations, self.class_names, name)

    def _read_splits(self, name: str) -> dict[str, Split]:
        splits = super()._read_splits(name)
        for split, (source, ids) in splits.items():
            if (self.drop_empty == "always" and split != "unlabelled") or self.drop_empty == split:
                splits[split] = Split(source, ids[self._targets[self._origins[split]].counts[ids] > 0])
            if not len(splits[split].ids):
                raise DataError(f"The {split} split has no image left.\nCheck its annotations, and drop_empty.")
        return splits

    def _read(self, stored: str) -> Split:
        listing, annotations = self._dataset.split(stored)
        usable = np.ones(len(listing), np.bool_)
        usable[self._skipped(stored, annotations.missing)] = False
        if annotations.repairs:
            counts = ", ".join(f"{count:,} {kind}" for kind, count in annotations.repairs.items())
            log.warning("Repairs to the %s annotations: %s.", stored, counts)
        labels = categories.box_labels(annotations, self.class_names, stored)
        targets = self._targets[stored] = Targets.of(annotations, labels, crowds=self.train_on_crowds)
        return Split(FileSource(listing, targets.rarest_classes(), self._images_of(stored)[1]), np.flatnonzero(usable))


class DemoCocoDataModule(CocoDataModule):
    """Generated scenes of shapes, in COCO's layout under `root`: by default the cache folder."""

    def __init__(self, root: PathLike | None = None, **options: Any) -> None:
        super().__init__(write_demo_scenes(cache_folder() if root is None else user_path(root)), **options)

    @classmethod
    def saved_arguments(cls, checkpoint: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
        return super().saved_arguments(checkpoint, {*given, "root"})  # which is written to
