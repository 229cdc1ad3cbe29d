"""A user's own datasets, one for each split: torchvision's, Hugging Face's, or anything that can be indexed."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch.utils.data import Subset

from stoker.errors import BadImageError, ConfigError
from stoker.formats.dataset import Dataset, Split
from stoker.stores.items import Indexable, Items, Values
from stoker.targets.reading import Reading, has_text, plain, reading_of
from stoker.targets.unread import Unread

TARGET_COLUMNS = ("label", "labels", "target", "targets", "class", "cls", "fine_label", "y", "1")
EXAMPLES = 16  # items that are looked at, if the first does not show what the targets are


@dataclass(frozen=True, kw_only=True)
class ItemOptions:
    """`ImageDataModule`'s options of these names."""

    image_column: str | None
    target: Sequence[str] | None
    columns: Sequence[str]
    task: str | None
    worker_type: str


class OwnDatasets(Dataset):
    """The kind of target is told from a few items of the first split. The others are read with their images.

    Args:
        classes: the names of the labels, if the user or a checkpoint has given them.
    """

    description = "your own dataset"

    def __init__(self, given: Mapping[str, Indexable], options: ItemOptions, classes: Sequence[str]) -> None:
        self._given, self._options, self._classes = given, options, classes
        super().__init__({name: partial(self._read, name) for name in given})
        self._first_reading: Reading | None = None
        self._has_named_labels = self._needs_names = False
        if self.labelled_splits:
            self.split(self.labelled_splits[0])
        has_labels_beside_test = "test" in given and len(given) > 1 and self.task != "unlabelled"
        if has_labels_beside_test and self.split("test").target.task == "unlabelled":
            self._splits["unlabelled"] = self._splits.pop("test")

    @cached_property
    def class_names(self) -> list[str]:
        targets = [self.split(name).target for name in self.labelled_splits]
        if not targets or targets[0].stated_names or self._has_named_labels:
            return targets[0].names if targets else []
        return max((target.names for target in targets), key=len)  # the numbers up to the highest label

    @property
    def stated_classes(self) -> list[str]:
        if self._needs_names or not self.labelled_splits:
            return self.class_names
        return self.split(self.labelled_splits[0]).target.stated_names

    def _read(self, name: str) -> Split:
        dataset, options = self._given[name], self._options
        if not len(dataset):
            raise ConfigError(f"The dataset in {name} is empty.")
        store = Items(undecoded(dataset), name, options.image_column, options.worker_type)
        examples = _examples(store, 1)
        keys = self._target_keys(name, examples[0])
        if missing := [key for key in (*keys, *options.columns) if key not in examples[0]]:
            raise ConfigError(f"The items of {name} have no {missing[0]}, only an image and: {', '.join(examples[0])}.")
        reader = _AllValues(store, [*keys, *options.columns])
        columns = {key: Unread(count=len(store), keys=[key], reading=None, read_all=reader) for key in options.columns}
        reading = self._reading(store, keys, examples) if keys else None
        if reading is None:
            return Split(store, None, columns)
        return Split(store, Unread(count=len(store), keys=keys, reading=reading, read_all=reader), columns)

    def _target_keys(self, name: str, example: Values) -> Sequence[str]:
        options = self._options
        if options.task == "unlabelled":
            return []
        others = [key for key in example if key not in options.columns]
        if name == "test" and self._first_reading and not others:
            return []
        if options.target is not None:
            return options.target
        found = [key for key in TARGET_COLUMNS if key in others]
        if others and len(found) != 1:
            raise ConfigError(
                f"Which of {', '.join(others)} is the target in {name}?\nSet target to it, or set task=unlabelled."
            )
        return found

    def _reading(self, store: Items, keys: Sequence[str], examples: list[Values]) -> Reading | None:
        """How a split's targets are read, or None if it has none."""
        first = plain(examples[0][keys[0]])
        is_plain_class = len(keys) == 1 and isinstance(first, int | str) and first != -1
        examples = examples if is_plain_class else _examples(store, EXAMPLES)
        rows = [example.get(keys[0]) if len(keys) == 1 else [example.get(key) for key in keys] for example in examples]
        if all(plain(row) in (None, -1) for row in rows) and self._options.task != "regression":
            return None
        own_names = class_names_in(store.dataset, keys)
        if self._first_reading:
            return replace(self._first_reading, names=own_names or self._first_reading.names)
        reading = reading_of(rows, self._options.task, own_names or self._classes or None)
        if reading.names is None and (reading.task == "regression" or reading.as_flags):
            width = np.size(plain(rows[0]))  # type: ignore[arg-type]
            only_name = "target" if keys[0] == "1" else keys[0]
            reading = replace(reading, names=[only_name] if width == 1 else list(map(str, range(width))))
        self._has_named_labels = has_text(list(map(plain, rows)))
        self._needs_names = reading.names is None and (self._has_named_labels or reading.task == "multilabel")
        self._first_reading = reading
        return reading


class _AllValues:
    """Reads some values of all of a store's items when any is first asked for, in one pass."""

    def __init__(self, store: Items, keys: Sequence[str]) -> None:
        self._store, self._keys = store, keys
        self._columns: Mapping[str, Sequence[object]] | None = None

    def __call__(self, keys: Sequence[str]) -> Mapping[str, Sequence[object]]:
        if self._columns is None:
            self._columns = self._without_images() or self._store.all_values(self._keys)
        return {key: self._columns[key] for key in keys}

    def _without_images(self) -> Mapping[str, Sequence[object]] | None:
        """The values from where torchvision and Hugging Face keep them, if a few items confirm that."""
        dataset: Any = self._store.dataset
        if _is_plain_hugging_face(dataset):
            return dataset.select_columns(list(self._keys)).to_dict()
        if list(self._keys) != ["1"] or getattr(dataset, "target_transform", True) is not None:
            return None
        targets = plain(getattr(dataset, "targets", None))
        if not isinstance(targets, list) or len(targets) != len(dataset):
            return None
        with suppress(BadImageError):
            if all(
                plain((self._store.item(sample).values or {})["1"]) == targets[sample]
                for sample in _spread(len(targets), EXAMPLES)
            ):
                return {"1": targets}
        return None


def _spread(length: int, count: int) -> list[int]:
    return np.unique(np.linspace(0, length - 1, count).astype(np.int64)).tolist()


def _examples(store: Items, count: int) -> list[Values]:
    """The values of `count` items from all over the dataset, less those whose image is bad."""
    examples = []
    for sample in _spread(len(store), count):
        with suppress(BadImageError):
            examples.append(store.item(sample).values or {})
    if not examples and count < EXAMPLES:
        return _examples(store, EXAMPLES)
    return examples or store.values_of([0])  # which names the fault


def _is_plain_hugging_face(dataset: Any) -> bool:
    """Whether it is a `datasets.Dataset` with no transform set."""
    return hasattr(dataset, "cast_column") and dataset.format["type"] != "custom"


def undecoded(dataset: Any) -> Indexable:
    """The same items with their images' paths or bytes, where Hugging Face or torchvision would only decode those."""
    if type(dataset) is Subset:
        return Subset(undecoded(dataset.dataset), dataset.indices)  # type: ignore[arg-type]
    if _only_opens_files(dataset):
        dataset = copy(dataset)
        dataset.loader = str
    elif _is_plain_hugging_face(dataset):
        for name, feature in dataset.features.items():
            if type(feature).__name__ == "Image" and feature.mode is None:
                dataset = dataset.with_format(None).cast_column(name, type(feature)(decode=False))
    return dataset


def _only_opens_files(dataset: Any) -> bool:
    """Whether it is torchvision's `ImageFolder` or `ImageNet`, with no transform and no loader of the user's."""
    folder = sys.modules.get("torchvision.datasets.folder")  # which is slow to import, and loaded if it is one
    is_folder = folder is not None and type(dataset).__getitem__ is folder.DatasetFolder.__getitem__
    return is_folder and dataset.transform is None and dataset.loader is folder.default_loader  # type: ignore[union-attr]


def class_names_in(dataset: Any, keys: Sequence[str]) -> list[str] | None:
    """The names that a dataset has for its labels, if nothing stands between those and its items."""
    if len(keys) > 1:
        return list(keys)
    if _is_plain_hugging_face(dataset):
        feature = dataset.features[keys[0]]
        return getattr(getattr(feature, "feature", feature), "names", None)
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    if getattr(dataset, "target_transform", None) is not None or not isinstance(names, list | tuple):
        return None
    return [str(name) for name in names] if len(set(map(str, names))) == len(names) else None
