"""Images with boxes, for SSD."""

import io
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stoker import checks
from stoker.datamodules.base import StokerDataModule
from stoker.datamodules.contents import Contents
from stoker.datamodules.options import FileOptions, Normalization, PathLike
from stoker.datamodules.recipes import SingleShot, traits_of
from stoker.detection import Anchors, Detections, scoring
from stoker.errors import ConfigError
from stoker.formats.boxes.coco_layouts import NamedFiles
from stoker.formats.boxes.conventions import BOX_FORMATS
from stoker.formats.boxes.frames import BOX_FRAMES
from stoker.formats.demo import write_demo_scenes
from stoker.formats.opening import DETECTION_FORMATS, BoxOptions, open_boxes
from stoker.storage import cache_folder, data_folder, optional_path, user_path
from stoker.stores.roots import Root, optional_root
from stoker.targets import categories
from stoker.targets.annotations import Annotations
from stoker.targets.base import Ids
from stoker.targets.boxes import boxes_in
from stoker.tasks import detection

NAMED_SPLITS = ("train", "val", "test")
PATHS = ("unlabelled", *(f"{split}_{kind}" for split in NAMED_SPLITS for kind in ("annotations", "images")))


@dataclass(eq=False, repr=False)
class CocoDataModule(FileOptions, StokerDataModule):
    """Images with boxes. Training is MLPerf's SSD recipe: crop, flip, resize, jitter, normalise, match to anchors.

    Its batches are those of `stoker.detection.batches`. Labels count from 1, and 0 is the background.

    Args:
        root: a dataset of boxes in any known format, a pack, or an `hf://` URL. By default STOKER_DATA/coco.
        image_size: a side; without matching also a height and width. Images are squashed to it.
        format: `coco`, `yolo`, `voc`, `table` or `huggingface`, where the root leaves a doubt.
        train_annotations: the train split's file, in place of the one under `root`.
        train_images: its folder of images, likewise.
        val_annotations: the same for validation.
        val_images: its folder of images.
        test_annotations: the same for the test.
        test_images: its folder of images.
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
    """

    root: PathLike | Root | None = None
    image_size: int | Sequence[int] = 300
    _: KW_ONLY
    format: str | None = None
    train_annotations: PathLike | None = None
    train_images: PathLike | None = None
    val_annotations: PathLike | None = None
    val_images: PathLike | None = None
    test_annotations: PathLike | None = None
    test_images: PathLike | None = None
    match: bool = True
    anchors: Anchors | Mapping[str, Any] | None = None
    crop: str | None = "mlperf"
    zoom_out: bool = False
    jitter: bool = True
    train_on_crowds: bool = False
    drop_empty: str = "never"
    box_frame: str = "auto"
    box_format: str | None = None
    normalize: Normalization | None = None
    batch_size: int = 32

    data_arguments = ("root", *PATHS, "format", "table", "image_column", "target", "split_column", "group_by")

    def __post_init__(self) -> None:
        checks.flags(self, "match", "zoom_out", "jitter", "train_on_crowds")
        paths = {name: optional_path(vars(self)[name]) for name in PATHS}
        vars(self).update(paths)
        named = {split: (paths[f"{split}_annotations"], paths[f"{split}_images"]) for split in NAMED_SPLITS}
        self.root = root = self._root(named)
        self.image_size = size = checks.image_size("image_size", self.image_size)
        if self.match and len(set(size)) > 1:
            raise ConfigError(f"Anchors need a square image_size, not {size}. Or set match=false.")
        self.anchors = anchors = Anchors.for_size(size[0], self.anchors) if self.match else None
        if self.normalize is None:
            self.normalize = "dataset" if self.match else "none"

        options = BoxOptions(
            format=checks.choice("format", self.format, (None, *DETECTION_FORMATS)),
            named=named,
            tables=self._table_options(),
            unlabelled=paths["unlabelled"],
            box_frame=checks.choice("box_frame", self.box_frame, BOX_FRAMES),
            box_format=checks.choice("box_format", self.box_format, (None, *BOX_FORMATS)),
        )
        drop_empty = checks.choice("drop_empty", self.drop_empty, ("never", "train", "always"))
        task = detection.Detection(anchors=anchors, train_on_crowds=self.train_on_crowds, drop_empty=drop_empty)
        contents = Contents(
            open_dataset=partial(open_boxes, root, options),
            splitting=self._splitting(),
            tasks={task.name: task},
            **self._file_handling(),
        )
        crop = checks.choice("crop", self.crop, ("mlperf", "torchvision", None))
        recipe = SingleShot(
            traits=replace(traits_of(size, self.data_config), has_placed_targets=True),
            crop=crop,
            zoom_out=self.zoom_out,
            jitter=self.jitter,
        )
        origin = root or next(annotations for annotations, _ in named.values() if annotations)
        self._assemble(
            contents, recipe, f"in {origin}", eval_cache_gb=self.eval_cache_gb, train_cache_gb=self.train_cache_gb
        )
        self._check_pipelines()

    @property
    def label_map(self) -> dict[int, int]:
        """From the category ids of the annotations, the train file's if they differ, to labels."""
        return {category: label for label, category in self.inverse_label_map.items()}

    @property
    def inverse_label_map(self) -> dict[int, int]:
        return detection.category_ids(self.contents.dataset, self.class_names)

    def image_files(self, split: str = "val") -> dict[int, str]:
        """Each image's file, by its id in the annotations."""
        return detection.image_files(self.contents.samples(split))

    def ground_truth(self, split: str = "val") -> Any:
        """A `pycocotools.coco.COCO` of the split's images, with its boxes repaired and the ids of `label_map`."""
        from pycocotools.coco import COCO

        (rows, annotations, labels), ids = self._truth(split), self.inverse_label_map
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
        rows, annotations, labels = self._truth(split)
        if image_ids is not None:
            rows = rows[np.isin(annotations.image_ids[rows], np.asarray(image_ids))]
        return scoring.score(annotations, labels, rows, detections, self.class_names)

    def _truth(self, name: str) -> tuple[Ids, Annotations, Ids]:
        """A split's images, its annotations, and the label of each of their boxes, crowds included."""
        split = self.contents.samples(name)
        annotations = boxes_in(split.target).annotations
        return split.ids, annotations, categories.box_labels(annotations, self.class_names, name)

    def _root(self, named: NamedFiles) -> Root | None:
        names_files = any(annotations for annotations, _ in named.values())
        return optional_root(self.root) or (None if names_files else data_folder() / "coco")

    def _check_pipelines(self) -> None:
        train, evaluation = self.loaders.pipelines.train[0], self.loaders.pipelines.evaluation
        for transform in (*train.transforms, *evaluation.transforms):
            if transform.moves_pixels:
                raise ConfigError(
                    f"{type(transform).__name__} can move pixels away from their boxes, so it cannot be used for "
                    "detection. Use color_jitter, cutout, random_erasing, or a policy of colour operations.\n"
                    "If a transform of your own leaves every pixel in its place, give it keeps_positions = True."
                )
        if self.anchors and {train.size, evaluation.size} != {self.image_size}:
            raise ConfigError(f"The geometry gives images of {train.size}, not of image_size={self.image_size}.")
        if self.device_batches:
            raise ConfigError("device_batches is for classification. Leave it unset.")


@dataclass(eq=False, repr=False)
class DemoCocoDataModule(CocoDataModule):
    """Generated scenes of shapes, in COCO's layout under `root`: by default the cache folder."""

    written_arguments = ("root",)

    def _root(self, named: NamedFiles) -> Path:
        return write_demo_scenes(user_path(str(self.root or cache_folder())))
