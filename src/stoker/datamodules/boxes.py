"""What the DataModules for boxes share: where their annotations are, and what those say."""

import io
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from stoker import checks
from stoker.datamodules.base import StokerDataModule
from stoker.datamodules.contents import Contents
from stoker.datamodules.options import FileOptions, PathLike
from stoker.datamodules.recipes import Recipe
from stoker.detection import scoring
from stoker.errors import ConfigError
from stoker.formats.boxes.coco_layouts import NamedFiles
from stoker.formats.boxes.conventions import BOX_FORMATS
from stoker.formats.boxes.frames import BOX_FRAMES
from stoker.formats.boxes.indexing import BoxReading
from stoker.formats.dataset import Dataset
from stoker.formats.opening import DETECTION_FORMATS, BoxOptions, open_boxes
from stoker.storage import data_folder, optional_path
from stoker.stores.roots import Root
from stoker.targets import categories
from stoker.targets.annotations import Annotations
from stoker.targets.base import Ids
from stoker.targets.boxes import boxes_in
from stoker.tasks import detection

NAMED_SPLITS = ("train", "val", "test")
PATHS = ("unlabelled", *(f"{split}_{kind}" for split in NAMED_SPLITS for kind in ("annotations", "images")))


@dataclass(eq=False, repr=False)
class BoxDataModule(FileOptions, StokerDataModule):
    """Images with boxes. Labels count from 1, and 0 is the background.

    Args:
        root: a dataset of boxes in any known format, or a pack. It may be a URL. By default STOKER_DATA/coco.
        format: `coco`, `yolo`, `voc`, `table` or `huggingface`, where the root leaves a doubt.
        train_annotations: the train split's file, in place of the one under `root`.
        train_images: its folder of images, likewise.
        val_annotations: the same for validation.
        val_images: its folder of images.
        test_annotations: the same for the test.
        test_images: its folder of images.
        train_on_crowds: whether crowd boxes are targets.
        drop_empty: where images with no target are left out: `never`, in `train`, or `always`.
        box_frame: what boxes are measured on: the image `upright` or as `stored`, or the `stated` size. `auto` tells
            from the sizes and boxes, or fails if it cannot.
        box_format: what a `bbox` holds, such as `xyxy` or `cxcywh_fractions`. By default COCO's `xywh` in pixels,
            unless the file as a whole contradicts that.
    """

    root: PathLike | Root | None = None
    _: KW_ONLY
    format: str | None = None
    train_annotations: PathLike | None = None
    train_images: PathLike | None = None
    val_annotations: PathLike | None = None
    val_images: PathLike | None = None
    test_annotations: PathLike | None = None
    test_images: PathLike | None = None
    train_on_crowds: bool = False
    drop_empty: str = "never"
    box_frame: str = "auto"
    box_format: str | None = None

    data_arguments = ("root", *PATHS, "format", "table", "image_column", "target", "split_column", "group_by")

    def _files(self, *, masks: bool = False) -> tuple[Callable[[Sequence[str]], Dataset], str]:
        """What opens the annotations, and where those are, in words."""
        paths = {name: optional_path(vars(self)[name]) for name in PATHS}
        vars(self).update(paths)
        named = {split: (paths[f"{split}_annotations"], paths[f"{split}_images"]) for split in NAMED_SPLITS}
        self.root = root = self._root(named)
        options = BoxOptions(
            format=checks.choice("format", self.format, (None, *DETECTION_FORMATS)),
            named=named,
            tables=self._table_options(),
            unlabelled=paths["unlabelled"],
            reading=BoxReading(checks.choice("box_frame", self.box_frame, BOX_FRAMES), self._box_format, masks),
        )
        origin = root or next(annotations for annotations, _ in named.values() if annotations)
        return partial(open_boxes, root, options), f"in {origin}"

    @property
    def _box_format(self) -> str | None:
        return checks.choice("box_format", self.box_format, (None, *BOX_FORMATS))

    def _assemble_for(
        self, open_dataset: Callable[[Sequence[str]], Dataset], origin: str, recipe: Recipe, **of_task: Any
    ) -> None:
        task = detection.Detection(
            train_on_crowds=checks.flag("train_on_crowds", self.train_on_crowds),
            drop_empty=checks.choice("drop_empty", self.drop_empty, ("never", "train", "always")),
            **of_task,
        )
        contents = Contents(
            open_dataset=open_dataset, splitting=self._splitting(), tasks={task.name: task}, **self._file_handling()
        )
        self._assemble(contents, recipe, origin, eval_cache_gb=self.eval_cache_gb, train_cache_gb=self.train_cache_gb)
        if self.device_batches:
            raise ConfigError("device_batches is for classification. Leave it unset.")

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

    def _truth(self, name: str) -> tuple[Ids, Annotations, Ids]:
        """A split's images, its annotations, and the label of each of their boxes, crowds included."""
        split = self.contents.samples(name)
        annotations = boxes_in(split.target).annotations
        return split.ids, annotations, categories.box_labels(annotations, self.class_names, name)

    def _root(self, named: NamedFiles) -> Root | None:
        names_files = any(annotations for annotations, _ in named.values())
        if self.root is not None:
            return self._user_root(self.root)
        return None if names_files else data_folder() / "coco"
