"""Datasets of masks. Each mask is read once, checked, and kept in the cache as run lengths."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from PIL import Image

from stoker.errors import ConfigError, DataError, ImageError
from stoker.formats.dataset import Dataset, Split
from stoker.formats.masks.pairs import Pairs
from stoker.formats.masks.values import (
    COLOUR,
    EXAMPLE,
    MaskOptions,
    Meaning,
    described,
    meaning_of,
    stated_in,
    values_in,
)
from stoker.images.decoding import measure
from stoker.stores.caching import Arrays, cache_path, cached_for
from stoker.targets.base import NO_CLASS, Ids, starts_of
from stoker.targets.boxes import boxes_in
from stoker.targets.masks import Masks
from stoker.targets.shapes import Runs, Shapes, shapes_by_value
from stoker.workers import map_on_all_cores

CACHE_VERSION = 1
MOST_VALUES = 4096  # in one mask

Encoded = tuple[Ids, list[Runs], Ids]  # a mask's values, and their shapes and areas


def encode_mask(
    read: Callable[[], object], name: str, image_size: Sequence[int], *, by_colour: bool, is_turned: bool = False
) -> Encoded:
    """`read` gives a file's bytes, a Pillow image or an array. An image size of 0 is not known."""
    try:
        mask = read()
        mask = Image.open(io.BytesIO(mask)) if isinstance(mask, bytes | bytearray) else mask
        values = values_in(mask if isinstance(mask, Image.Image) else np.asarray(mask), by_colour=by_colour)
        encoded = shapes_by_value(values, MOST_VALUES)
    except (OSError, ImageError, ConfigError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(
            f"Cannot use the mask {name}: {error}.\nSave it as a PNG with a value for each class."
        ) from error
    (height, width), (image_height, image_width) = values.shape, image_size
    if image_height and (height, width) != (image_height, image_width):
        fits_stored = is_turned and (width, height) == (image_height, image_width)
        raise DataError(
            f"The mask {name} is {width} x {height}, and its image is {image_width} x {image_height}.\n"
            + ("The image is turned by EXIF; set exif_orientation=false." if fits_stored else "Give both one size.")
        )
    return encoded


def unlabelled_masks(encoded: Iterable[Encoded]) -> Masks:
    """With the masks' own values in place of labels."""
    values, shapes, areas = zip(*encoded, strict=True)
    return Masks(
        shapes=Shapes.of(shape for own in shapes for shape in own),
        labels=np.concatenate(values),
        areas=np.concatenate(areas),
        starts=starts_of(np.array(list(map(len, values)))),
        sizes=np.array([own[0]["size"] for own in shapes], np.int64),
        class_names=[],
    )


def labelled(masks: Masks, meaning: Meaning, name_of: Callable[[int], str]) -> Masks:
    labels = meaning.labels_of(masks.labels)
    if (labels < NO_CLASS).any():
        shape = int(labels.argmin())
        raise DataError(
            f"The mask {name_of(int(masks.starts.searchsorted(shape, 'right')) - 1)} has the value "
            f"{described(masks.labels[shape])}, which none of the {len(meaning.names)} classes has.\n"
            f"Correct it, or check classes and ignore_value. {EXAMPLE}"
        )
    return replace(masks, labels=labels, class_names=meaning.names)


class MaskDataset(Dataset):
    """Image files with mask files. `classes` names the masks' values, unless something gives a map of them."""

    description = "images and masks"

    def __init__(self, root: Path, pairs: Mapping[str, Pairs], options: MaskOptions, classes: Sequence[str]) -> None:
        self.root, self._pairs, self._options = root, pairs, options
        stated = options.values or stated_in(root)
        self._values = stated if isinstance(stated, dict) else None
        self._names = stated if isinstance(stated, list) else classes
        super().__init__({name: partial(self._read, name) for name in pairs})
        self.task = "segmentation" if self.labelled_splits else "unlabelled"
        self.has_named_splits = list(pairs) != ["train"]

    @cached_property
    def _meaning(self) -> Meaning:
        if self._values:
            return Meaning.of(self._values)
        return meaning_of(list(self._stored.values()), self._names, self._options.ignore_value, self.root)

    @cached_property
    def _stored(self) -> dict[str, Masks]:
        by_colour = max(self._values or [0]) >= COLOUR
        found = {}
        for name in self.labelled_splits:
            images, masks, _ = pairs = self._pairs[name]
            key = images.root.resolve(), name, self._options.folder, by_colour, self._options.exif_orientation
            version = images.version() ^ (masks.version() >> 1)
            arrays = cached_for(
                cache_path("masks", *key, CACHE_VERSION), version, partial(self._index, pairs, by_colour)
            )
            found[name] = Masks.from_arrays(arrays)
        return found

    def _index(self, pairs: Pairs, by_colour: bool) -> Arrays:
        def encode(sample: int) -> Encoded:
            (*size, orientation), mask = measure(pairs.images, sample), int(pairs.places[sample])
            is_turned = orientation >= 5 and self._options.exif_orientation
            read, name = partial(pairs.masks.read, mask), pairs.masks.describe(mask)
            return encode_mask(read, name, size[:: -1 if is_turned else 1], by_colour=by_colour, is_turned=is_turned)

        parts = map_on_all_cores(lambda samples: list(map(encode, samples)), len(pairs.images), "Reading masks")
        return unlabelled_masks(each for part in parts for each in part).to_arrays()

    def _read(self, name: str) -> Split:
        images, masks, places = self._pairs[name]
        if name == "unlabelled":
            return Split(images)
        target = labelled(self._stored[name], self._meaning, lambda sample: masks.describe(int(places[sample])))
        split = Split(images, target)
        split.image_sizes = target.sizes
        return split


def from_objects(objects: Dataset) -> Dataset:
    """Masks of classes from those of objects. Label 0 is the background, and crowds are ignored."""
    names = ["background", *(f"{name} (object)" if name == "background" else name for name in objects.class_names)]
    dataset = Dataset({name: partial(_painted, objects, name, names) for name in objects.split_names}, names)
    dataset.root, dataset.description = objects.root, objects.description
    return dataset


def _painted(objects: Dataset, name: str, names: list[str]) -> Split:
    """Small objects lie on top of large ones."""
    split = objects.split(name)
    if name == "unlabelled":
        return Split(split.store)
    boxes = boxes_in(split.target.relabelled(objects.class_names, name))
    annotations = boxes.annotations
    assert annotations.shapes is not None
    if len(other := np.flatnonzero((annotations.shapes.sizes != annotations.sizes[annotations.image_rows]).any(1))):
        image = split.store.describe(int(annotations.image_rows[other[0]]))
        raise DataError(f"A mask of {image} has another size than the image.\nGive both one size.")
    order = np.lexsort((-annotations.areas, annotations.image_rows))
    masks = Masks(
        shapes=annotations.shapes.take(order),
        labels=np.where(annotations.crowd, NO_CLASS, boxes.labels)[order],
        areas=annotations.areas[order].astype(np.int64),
        starts=annotations.box_starts,
        sizes=annotations.sizes,
        class_names=names,
        background=0,
    )
    return split.changed(target=masks)
