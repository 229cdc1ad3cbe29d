"""A user's own datasets with boxes or masks. Their targets are read together with their images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, Self

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.formats.boxes.conventions import to_xywh
from stoker.formats.dataset import Dataset, Split
from stoker.formats.masks.dataset import encode_mask, labelled, unlabelled_masks
from stoker.formats.masks.values import COLOUR, MaskOptions, Meaning, meaning_of
from stoker.formats.own_datasets import undecoded
from stoker.images.decoding import Decoding, open_image
from stoker.images.fetching import naming
from stoker.progress import progress_bar
from stoker.stores.items import Indexable, Items, image_in
from stoker.targets.annotations import Annotations
from stoker.targets.base import Field, Ids, Values, starts_of
from stoker.targets.boxes import Boxes
from stoker.targets.masks import Masks
from stoker.targets.shapes import Runs, Shapes, encoded, runs_of
from stoker.targets.unread import LazyField

MASK_KEYS = ("1", "mask", "annotation", "label", "segmentation", "target")
OBJECT_KEYS = ("1", "target", "annotations")
OBJECTS = (
    "Give each item a dict with boxes (M x 4 corners in pixels) and labels (M, from 1), or COCO's list of objects."
)

Convert = Callable[[Ids, Values, Ids], Field]  # from some samples' ids, values and image sizes


@dataclass(frozen=True, kw_only=True)
class PlacedOptions:
    """The DataModules' options of these names. `mask_reading` is for segmentation, and the last two for detection."""

    task: str
    image_column: str | None
    target: str | None
    worker_type: str
    mask_reading: MaskOptions | None = None
    box_format: str | None = None
    masks: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class UnreadPlaced(LazyField):
    """Boxes or masks.

    Attributes:
        changes: what is done to each field that is read.
        batch: the ids and the values of the samples that it was taken for.
    """

    task: str
    store: Items
    convert: Convert
    changes: tuple[Callable[[Any], Field], ...] = ()
    batch: tuple[Ids, Values] | None = None

    def __len__(self) -> int:
        return len(self.store if self.batch is None else self.batch[0])

    def take(self, ids: Ids, values: Values = ()) -> Field:
        return replace(self, batch=(ids, values)) if values else self.loaded().take(ids)

    def opened(self, image_sizes: Ids) -> Field:
        assert self.batch is not None
        return self._changed(self.convert(*self.batch, image_sizes))

    def changed_by(self, change: Callable[[Any], Field]) -> Self:
        return replace(self, changes=(*self.changes, change))

    def relabelled(self, names: Sequence[str], split: str, left_out: frozenset[str] = frozenset()) -> Self:
        return self.changed_by(methodcaller("relabelled", names, split))

    def _read_all(self) -> Field:
        values = _EveryItem(self.store, self.convert)
        return self._changed(self.convert(np.arange(len(self)), values, values.sizes))

    def _changed(self, field: Field) -> Field:
        for change in self.changes:
            field = change(field)
        return field


class _EveryItem(Sequence[Mapping[str, object]]):
    """A store's values, each read as it is reached, as all masks at once would not fit. It fills `sizes` meanwhile."""

    def __init__(self, store: Items, convert: Any) -> None:
        self._store, self._decoding, self.sizes = store, convert.decoding, np.zeros((len(store), 2), np.int64)

    def __len__(self) -> int:
        return len(self._store)

    def __iter__(self) -> Any:
        return map(self.__getitem__, progress_bar(range(len(self)), "Reading the targets", unit=" items"))

    def __getitem__(self, sample: Any) -> Any:
        with naming(self._store, sample):
            item = self._store.item(sample)
            self.sizes[sample] = open_image(item.image, self._decoding).size
        return item.values or {}


@dataclass(frozen=True)
class _Reader:
    """What turns a split's items into a field."""

    store: Items
    options: PlacedOptions

    @property
    def decoding(self) -> Decoding:
        reading = self.options.mask_reading
        return Decoding(exif_orientation=reading is None or reading.exif_orientation)

    def _target_in(self, values: Mapping[str, object], usual: Sequence[str], sample: int) -> Any:
        for key in [self.options.target] if self.options.target else usual:
            if key in values:
                return values[key]
        raise ConfigError(
            f"Which of {', '.join(values)} is the target in {self.store.describe(sample)}?\nSet target to it."
        )


@dataclass(frozen=True)
class _MaskReader(_Reader):
    meaning: Meaning | None = None

    def __call__(self, ids: Ids, values: Values, sizes: Ids) -> Masks:
        by_colour = self.meaning is not None and max(self.meaning.labels) >= COLOUR

        def name_of(row: int) -> str:
            return f"of {self.store.describe(int(ids[row]))}"

        masks = unlabelled_masks(
            encode_mask(partial(self._mask_in, own, ids[row]), name_of(row), sizes[row].tolist(), by_colour=by_colour)
            for row, own in enumerate(values)
        )
        return masks if self.meaning is None else labelled(masks, self.meaning, name_of)

    def _mask_in(self, values: Mapping[str, object], sample: int) -> object:
        mask = image_in(self._target_in(values, MASK_KEYS, sample))
        return Path(mask).read_bytes() if isinstance(mask, str | Path) else mask


@dataclass(frozen=True)
class _BoxReader(_Reader):
    """`names` are the classes from label 1 on. Without them, the labels are their own names."""

    names: Sequence[str] = ()

    def __call__(self, ids: Ids, values: Values, sizes: Ids) -> Boxes:
        parts = [self._objects(own, int(ids[row]), sizes[row]) for row, own in enumerate(values)]
        boxes, labels, crowd = (np.concatenate([part[place] for part in parts]) for place in range(3))
        names = self.names or list(map(str, range(1, labels.max(initial=0) + 1)))
        annotations = Annotations(
            image_ids=ids,
            sizes=sizes,
            pixel_sizes=sizes,
            box_starts=starts_of(np.array([len(part[0]) for part in parts])),
            boxes=boxes,
            areas=boxes[:, 2] * boxes[:, 3],
            crowd=crowd,
            category_rows=labels - 1,
            categories=[{"id": label, "name": name, "supercategory": ""} for label, name in enumerate(names, 1)],
            text_ids=[],
            upright=True,
            repairs={},
            missing=[],
            shapes=Shapes.of(shape for part in parts for shape in part[3]) if self.options.masks else None,
        )
        return Boxes.of(annotations)

    def _objects(self, values: Mapping[str, object], sample: int, size: Ids) -> tuple[Any, Any, Any, list[Runs]]:
        """One item's boxes as COCO has them, clipped, with their labels, crowd flags and shapes."""
        target = values if "boxes" in values else self._target_in(values, OBJECT_KEYS, sample)
        try:
            boxes, layout, labels, crowd, shapes = _columns_of(target, (int(size[0]), int(size[1])), self.options.masks)
            boxes = to_xywh(boxes, layout or self.options.box_format or "xyxy", size[None, ::-1])
            if not len(boxes) == len(labels) == len(crowd) or not np.isfinite(boxes).all() or (boxes[:, 2:] < 0).any():
                raise ValueError("each object needs a label, and a box that ends after it begins")
            if len(wrong := labels[(labels < 1) | (labels > (len(self.names) or 10**6))]):
                raise ValueError(f"it has the label {wrong[0]}, and labels count from 1 to {len(self.names) or 'any'}")
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise DataError(f"Cannot use the target of {self.store.describe(sample)}: {error}.\n{OBJECTS}") from error
        near, far = boxes[:, :2].clip(0, size[::-1]), (boxes[:, :2] + boxes[:, 2:]).clip(0, size[::-1])
        kept = np.flatnonzero((far > near).all(1))
        return np.hstack([near, far - near])[kept], labels[kept], crowd[kept], [shapes[row] for row in kept if shapes]


def _columns_of(target: Any, size: tuple[int, int], with_masks: bool) -> tuple[Any, str | None, Any, Any, list[Runs]]:
    """The boxes, their layout if the target tells it, the labels, the crowd flags and the shapes."""
    if isinstance(target, Mapping):
        labels = target["labels"] if "labels" in target or len(target.get("boxes", ())) else ()
        boxes, crowd = target.get("boxes", ()), target.get("iscrowd", np.zeros(len(labels)))
        layout = boxes.format.name.lower() if hasattr(boxes, "canvas_size") else None  # torchvision's BoundingBoxes
        masks = np.asarray(target["masks"]) if with_masks and len(labels) else np.empty((0, *size))
        if with_masks and masks.shape != (len(labels), *size):
            raise ValueError(f"its masks are {masks.shape}, for {len(labels)} objects in an image of {size}")
        shapes = encoded(masks)
    else:
        boxes, labels = ([each[key] for each in target] for key in ("bbox", "category_id"))
        layout, crowd = "xywh", [each.get("iscrowd", 0) for each in target]
        shapes = [runs_of(each["segmentation"], size) for each in target] if with_masks else []
    numbers = np.asarray(boxes, np.float64).reshape(-1, 4)
    return numbers, layout, np.asarray(labels).astype(np.int64), np.asarray(crowd).astype(np.bool_), shapes


def own_placed_datasets(given: Mapping[str, Indexable], options: PlacedOptions, classes: Sequence[str]) -> Dataset:
    """Unless `classes` or a map of values says which classes there are, all targets are read to find them."""
    if empty := [name for name, dataset in given.items() if not len(dataset)]:
        raise ConfigError(f"The dataset in {empty[0]} is empty.")
    stores = {
        name: Items(undecoded(own), name, options.image_column, options.worker_type) for name, own in given.items()
    }

    def unread(reader: Any) -> UnreadPlaced:
        return UnreadPlaced(task=options.task, store=reader.store, convert=reader)

    readers: list[_Reader]
    if (reading := options.mask_reading) is None:
        found: list[Any] = [] if classes else [unread(_BoxReader(store, options)).loaded() for store in stores.values()]
        names = list(classes or map(str, range(1, max(each.labels.max(initial=1) for each in found) + 1)))
        readers = [_BoxReader(store, options, names) for store in stores.values()]
    else:
        if reading.values:
            meaning = Meaning.of(reading.values)
        elif len(classes) > 2:
            meaning = Meaning.by_place(classes, reading.ignore_value)
        else:  # two classes may be 0 and 1, or 0 and 255
            found = [unread(_MaskReader(store, options)).loaded() for store in stores.values()]
            meaning = meaning_of(found, classes, reading.ignore_value, "your dataset")
        names, readers = meaning.names, [_MaskReader(store, options, meaning) for store in stores.values()]
    splits = {name: Split(reader.store, unread(reader)) for name, reader in zip(stores, readers, strict=True)}
    dataset = Dataset(splits, names)
    dataset.description = "your own dataset"
    return dataset
