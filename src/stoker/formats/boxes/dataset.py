"""A detection dataset on disk: its splits' images and annotations."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

from stoker.formats.boxes.indexing import BoxReading, BoxSource, load_annotations, without_boxes
from stoker.formats.dataset import Dataset, Split
from stoker.formats.folders.dataset import images_in
from stoker.stores.base import Store
from stoker.stores.locations import Location
from stoker.targets import categories
from stoker.targets.boxes import Boxes, boxes_in

Sources = Mapping[str, Callable[[], BoxSource]]  # by split


def split_of_boxes(store: Store, boxes: Boxes) -> Split:
    split = Split(store, boxes)
    split.missing, split.upright = boxes.annotations.missing, boxes.annotations.upright
    return split


def images_without_boxes(folder: Location) -> Split:
    """A folder of images for a detector to predict on."""
    listing = images_in(folder)
    return split_of_boxes(listing, Boxes.of(without_boxes(listing)))


class BoxDataset(Dataset):
    """Images with boxes, in any format."""

    def __init__(self, root: Location | None, description: str, sources: Sources, reading: BoxReading) -> None:
        self.root, self.description, self._reading = root, description, reading
        super().__init__({name: partial(self._read, source) for name, source in sources.items()})
        self.task = "detection"
        if "test" in self.split_names and not len(boxes_in(self.split("test").target).labels):  # such as test-dev
            self._splits["unlabelled"] = self._splits.pop("test")

    @cached_property
    def class_names(self) -> list[str]:
        return categories.class_names([boxes_in(self.split(name).target).annotations for name in self.labelled_splits])

    def _read(self, source: Callable[[], BoxSource]) -> Split:
        listing, annotations = load_annotations(source(), self._reading)
        split = split_of_boxes(listing, Boxes.of(annotations))
        split.image_sizes = annotations.pixel_sizes
        return split
