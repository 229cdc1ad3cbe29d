"""What a format gives: splits, each of a store and its targets, and the names of the classes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from stoker import checks
from stoker.errors import ConfigError
from stoker.stores.base import Store
from stoker.stores.locations import Location
from stoker.targets.base import Field, Ids
from stoker.targets.classes import NoTargets

SPLITS = ("train", "val", "test", "unlabelled")


class Split:
    """Images with their targets.

    Args:
        target: a field with an entry for each image of the store. By default the images have none.
        columns: more such fields, which batches carry along by name.

    Attributes:
        ids: the samples that are used, by default all.
        groups: for each image a number, shared by those that must not be parted between splits; or None.
        missing: the images that the dataset names, but that were not found.
        upright: whether its targets are for images turned by EXIF; None if they do not depend on it.
        image_sizes: N x 2, the sizes that its targets were read for, or 0; None if they do not depend on them.
    """

    groups: Ids | None = None
    missing: Sequence[str] = ()
    upright: bool | None = None
    image_sizes: Ids | None = None

    def __init__(self, store: Store, target: Field | None = None, columns: Mapping[str, Field] | None = None) -> None:
        if not isinstance(store, Store):
            raise ConfigError(f"A Split takes a store, such as Files(paths), not a {type(store).__name__}.")
        self.store = store
        self.target = NoTargets(len(store)) if target is None else target
        self.columns = dict(columns or {})
        for name, field in {"target": self.target, **self.columns}.items():
            if not isinstance(field, Field):
                raise ConfigError(
                    f"A Split's {name} must be a field from stoker.targets, not a {type(field).__name__}."
                )
            if len(field) != len(store):
                raise ConfigError(f"There are {len(store)} images, but {len(field)} entries in {name}.")

    @cached_property
    def ids(self) -> Ids:
        return np.arange(len(self.store), dtype=np.int64)

    def changed(self, *, ids: Ids | None = None, target: Field | None = None) -> Self:
        """The same images, with these samples or this target."""
        other = copy(self)
        other.ids = self.ids if ids is None else ids
        other.target = self.target if target is None else target
        return other


class Dataset:
    """A dataset as it is stored.

    Args:
        splits: any of train, val, test and unlabelled. A function in place of a split is called when it is needed.
        class_names: the classes by label. By default those of the first split's target.

    Attributes:
        description: its format, in words.
        root: the folder that it is under, if it has one.
        has_named_splits: False if its images are in no split, and so may be evaluated on as well as trained on.
        why_not_packed: the reason, if making a pack of it would be a mistake.
    """

    description = "a format of your own"
    root: Location | None = None
    has_named_splits = True
    why_not_packed: str | None = None

    def __init__(
        self, splits: Mapping[str, Split | Callable[[], Split]], class_names: Sequence[str] | None = None
    ) -> None:
        self._splits = {checks.choice("A split's name", name, SPLITS): split for name, split in splits.items()}
        self._class_names = None if class_names is None else list(class_names)

    @property
    def split_names(self) -> list[str]:
        return [name for name in SPLITS if name in self._splits]

    @property
    def labelled_splits(self) -> list[str]:
        return [name for name in self.split_names if name != "unlabelled"]

    def split(self, name: str) -> Split:
        found = self._splits[name]
        if not isinstance(found, Split):
            self._splits[name] = found = found()
        return found

    def prepare(self) -> None:
        """Put on disk whatever is missing, or index what is there, so that the other ranks find it done."""
        for name in self.labelled_splits:
            self.split(name)

    def add_split(self, name: str, split: Split | Callable[[], Split]) -> None:
        self._splits[name] = split

    def stores(self) -> Iterator[Store]:
        return (self.split(name).store for name in self.split_names)

    @cached_property
    def task(self) -> str:
        """The name of the task that its targets are for."""
        return self.split(self.labelled_splits[0]).target.task if self.labelled_splits else "unlabelled"

    @cached_property
    def class_names(self) -> list[str]:
        if self._class_names is not None:
            return self._class_names
        return self.split(self.labelled_splits[0]).target.names if self.labelled_splits else []

    @property
    def stated_classes(self) -> list[str]:
        """`class_names`, unless those are mere numbers that only a pass over all targets would give."""
        return self.class_names

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def may_have_labels_elsewhere(self) -> bool:
        """Whether there are signs of labels in a form that is not read, such as a table."""
        return False

    def refuse_one_class(self, name: str, *, with_trainer: bool) -> None:
        """Called before training on the one class `name`. A format that may have invented it raises an error."""

    def advice_without_train(self) -> str:
        """What to do for a user who wants to train, though there is no train split."""
        return "Set root to a folder that holds labelled images to train on."
