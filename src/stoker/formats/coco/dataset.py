"""A detection dataset on disk: its splits' images and annotations."""

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path

from stoker.errors import ConfigError
from stoker.formats.coco.indexing import load_annotations, without_boxes
from stoker.formats.coco.layouts import SplitFiles, find_splits, images_beside
from stoker.formats.dataset import Dataset, Split
from stoker.formats.folders.dataset import images_in
from stoker.stores.base import Store
from stoker.targets import categories
from stoker.targets.boxes import Boxes, boxes_in

NamedFiles = Mapping[str, tuple[Path | None, Path | None]]  # for each split an annotation file and a folder of images


def split_of_boxes(store: Store, boxes: Boxes) -> Split:
    split = Split(store, boxes)
    split.missing, split.upright = boxes.annotations.missing, boxes.annotations.upright
    return split


def images_without_boxes(folder: Path) -> Split:
    """A folder of images for a detector to predict on."""
    listing = images_in(folder)
    return split_of_boxes(listing, Boxes.of(without_boxes(listing)))


class CocoDataset(Dataset):
    """Annotation files in COCO's format, with their images.

    Args:
        named: the files that take the place of those under `root`.
    """

    description = "COCO annotations"

    def __init__(self, root: Path | None, named: NamedFiles, box_frame: str, box_format: str | None) -> None:
        self.root, self._box_frame, self._box_format = root, box_frame, box_format
        super().__init__({name: partial(self._read, files) for name, files in _files_of(root, named).items()})
        self.task = "detection"
        if "test" in self.split_names and not len(boxes_in(self.split("test").target).labels):  # such as test-dev
            self._splits["unlabelled"] = self._splits.pop("test")

    @cached_property
    def class_names(self) -> list[str]:
        return categories.class_names([boxes_in(self.split(name).target).annotations for name in self.labelled_splits])

    def _read(self, files: SplitFiles) -> Split:
        listing, annotations = load_annotations(*files, self._box_frame, self._box_format)
        split = split_of_boxes(listing, Boxes.of(annotations))
        split.image_sizes = annotations.pixel_sizes
        return split


def _files_of(root: Path | None, named: NamedFiles) -> dict[str, SplitFiles]:
    files = {}
    if root is not None and root.is_file():
        files["train"] = SplitFiles(root, images_beside(root))
    elif root is not None:
        with_annotations = {split for split, (annotations, _) in named.items() if annotations}
        files = find_splits(root, with_annotations, {split: images for split, (_, images) in named.items() if images})
    for name, (annotations, images) in named.items():
        if annotations:
            files[name] = SplitFiles(annotations, images or images_beside(annotations))
        elif images and name in files:
            files[name] = files[name]._replace(images=images)
        elif images:
            raise ConfigError(f"{name}_images needs {name}_annotations. For images alone, set unlabelled.")
    return files
