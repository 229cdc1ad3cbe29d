"""A dataset as a run uses it: under one class map, less its bad images, and divided into the run's splits."""

import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from stoker.datamodules import held_out
from stoker.datamodules.bad_images import BadImages
from stoker.datamodules.splitting import Splitting
from stoker.errors import ConfigError, DataError
from stoker.formats.dataset import Dataset, Split
from stoker.images.decoding import Decoding
from stoker.images.depth import DepthSurvey
from stoker.loading.state import check_labels_keep_their_meaning
from stoker.targets.base import Field
from stoker.targets.class_maps import are_imagenet1k, imagenet1k
from stoker.targets.classes import NoTargets
from stoker.tasks.base import Task

REMEDIES = {
    "val": "Set val_size to hold one out of the train set.",
    "test": "Score its val split instead, with mode=validate.",
}


@dataclass(kw_only=True, eq=False)
class Contents:
    """Nothing is opened or read until it is needed.

    Attributes:
        open_dataset: gives the dataset, for the class map if one is known and otherwise for none.
        tasks: those that the DataModule serves, by name.
        wanted_task: the name of the one that the user has asked for.
        wanted_columns: those that batches are to carry. By default all that the dataset has, but for its groups.
        given_classes: the class map that the user has asked for.
        takes_checkpoints_classes: whether a checkpoint's class map replaces the data's, which may lack classes.
    """

    open_dataset: Callable[[Sequence[str]], Dataset]
    splitting: Splitting
    tasks: Mapping[str, Task]
    wanted_task: str | None = None
    wanted_columns: Sequence[str] = ()
    given_classes: list[str] | None = None
    takes_checkpoints_classes: bool = False
    base_decoding: Decoding = field(default_factory=Decoding)
    bad_images: BadImages = field(default_factory=BadImages)

    def __post_init__(self) -> None:
        self.read_splits: dict[str, Split] = {}
        self.is_only_evaluated = False
        self._checkpoint_classes: list[str] | None = None
        self._scored_state: Mapping[str, Any] | None = None  # of the checkpoint that is being evaluated
        self._scored_split: Split | None = None

    @cached_property
    def dataset(self) -> Dataset:
        dataset = self.open_dataset(self.given_classes or self._checkpoint_classes or ())
        if dataset.task not in self.tasks and dataset.task != "unlabelled":
            group = dataset.task if dataset.task in ("detection", "segmentation") else "images"
            raise ConfigError(f"This dataset is for {dataset.task}. Use data={group}.")
        if self.wanted_task not in (None, "unlabelled", dataset.task) and dataset.task != "unlabelled":
            raise ConfigError(f"task={self.wanted_task}, but this dataset's targets are for {dataset.task}.")
        return dataset

    @property
    def task(self) -> Task:
        """Images with no labels are predicted on as the checkpoint's task asks."""
        name = self.wanted_task or self.dataset.task
        if name == "unlabelled" and self.wanted_task is None:
            if self._scored_state is not None:
                name = self._scored_state.get("task") or "classification"
            elif self.given_classes:
                name = "classification"
        return self.tasks.get(name) or next(iter(self.tasks.values()))

    @property
    def class_names(self) -> list[str]:
        """By label. For numbers, their names."""
        return self.given_classes or self._checkpoint_classes or self._own_classes

    @property
    def stated_classes(self) -> list[str]:
        """`class_names`, or none where they are mere numbers that only a pass over all targets would give."""
        is_known = self.given_classes or self._checkpoint_classes or self.splitting.subset_classes
        return self.class_names if is_known or self.dataset.stated_classes else []

    @property
    def num_classes(self) -> int:
        has_own_map = self.takes_checkpoints_classes or self.given_classes
        return len(self.class_names) if has_own_map else self.dataset.num_classes

    @cached_property
    def origins(self) -> dict[str, str]:
        """For each split, the stored one that it is read from."""
        trains_on_unlabelled = self.splitting.trains_on_unlabelled and not self.dataset.may_have_labels_elsewhere
        return replace(self.splitting, trains_on_unlabelled=trains_on_unlabelled).origins(self.dataset.split_names)

    def samples(self, name: str) -> Split:
        """One split. While a checkpoint is evaluated, what is held out of the train set is what its run held out."""
        if name in ("val", "test") and self.is_scored_whole:
            return self._whole_for_scoring()
        if name not in self.origins:
            remedy = self.dataset.advice_without_train() if name == "train" else REMEDIES.get(name, "")
            raise ConfigError(f"This DataModule has no {name} split, only {', '.join(self.origins)}. {remedy}")
        if name not in self.read_splits:
            self._read(name)
        if self._scored_state is None or name not in ("val", "arch") or not self.holds_out:
            return self.read_splits[name]
        if self._scored_split is None:
            train, val = self.read_splits["train"], self.read_splits["val"]
            self._scored_split = held_out.as_in_checkpoint(train, val, self._scored_state, self.train_identity)
        return self._scored_split

    @property
    def is_scored_whole(self) -> bool:
        """Whether the dataset has no splits and is only evaluated, as ImageNet-A is."""
        return self.is_only_evaluated and list(self.origins) == ["train"] and not self.dataset.has_named_splits

    def _whole_for_scoring(self) -> Split:
        saved = self._scored_state
        if saved and (saved["dataset"] == self.train_identity["dataset"] or saved.get("root") == self._root_digest):
            raise ConfigError(
                "This DataModule has no val split, and the checkpoint was trained on its images.\n"
                "Set root to other images, or train with val_size."
            )
        return self.samples("train")

    @property
    def _root_digest(self) -> str:
        root = self.dataset.root or self.samples("train").store.root
        return f"{zlib.crc32(os.fsencode(str(root.resolve()))):08x}" if root else ""

    @property
    def holds_out(self) -> bool:
        """Whether the validation split comes out of the train set."""
        return "train" in self.origins and self.origins.get("val") == self.origins["train"]

    def decoding(self, split: Split) -> Decoding:
        if split.upright is None:
            return self._decoding
        return replace(self._decoding, exif_orientation=split.upright)

    def prepare(self) -> None:
        """Fetch and index the labelled splits, and check their images if bad ones are to be skipped."""
        self.dataset.prepare()
        for name in self.dataset.labelled_splits if self.bad_images.skips else ():
            self.skipped_in(name)

    def skipped_in(self, stored: str) -> list[int]:
        """The bad samples of a stored split, if they are to be skipped. Otherwise missing ones are an error."""
        split = self.dataset.split(stored)
        return self.bad_images.to_leave_out(split, stored, self.decoding(split))

    def tolerant(self) -> Self:
        """A copy that reads its splits anew, and lists missing files where this one would stop."""
        other = replace(self, bad_images=replace(self.bad_images, stops_at_missing=False, causes={}))
        other.dataset, other._checkpoint_classes = self.dataset, self._checkpoint_classes
        return other

    def check_trainable(self, *, with_trainer: bool) -> None:
        """Refuse a train split of one class, unless it was asked for."""
        train = self.samples("train")
        is_wanted = self.splitting.subset_classes == 1 or len(self.given_classes or ()) == 1
        if train.target.kind == "classes" and not is_wanted:
            labels = train.target.strata()
            if labels.max() == labels[labels >= 0].min():
                self.dataset.refuse_one_class(self.class_names[labels.max()], with_trainer=with_trainer)

    @cached_property
    def train_identity(self) -> dict[str, Any]:
        """What must be the same of the data for a run to be resumed."""
        train = self.samples("train")
        return {
            "classes": self.stated_classes,
            "dataset": train.store.fingerprint(train.target.checksum()) + train.target.fingerprint(),
            "split": f"{len(train.ids)} train samples, checksum {zlib.crc32(np.ascontiguousarray(train.ids).data):08x}",
        }

    @cached_property
    def identity(self) -> dict[str, Any]:
        """That, and what evaluating a checkpoint needs to know of its data."""
        identity = self.train_identity | {"task": self.task.name}
        if not self.dataset.has_named_splits:
            identity["root"] = self._root_digest
        if self.holds_out:
            identity["held_out"] = held_out.describe(self.read_splits["val"])
        return identity

    def score_checkpoint(self, state: Mapping[str, Any] | None) -> None:
        """From now on, serve the evaluation of the checkpoint with this state, or of none."""
        self._scored_state, self._scored_split = state, None
        if state is None:
            return
        takes_classes = self.takes_checkpoints_classes and self.given_classes is None and state["classes"]
        if takes_classes and self.stated_classes != state["classes"]:
            self._checkpoint_classes = state["classes"]
            self.read_splits.clear()
            for name in ("dataset", "_decoding", "train_identity", "identity"):
                vars(self).pop(name, None)
        check_labels_keep_their_meaning(state, self.stated_classes)

    @cached_property
    def _decoding(self) -> Decoding:
        survey = DepthSurvey(self.dataset.stores, self.base_decoding.max_pixels)
        return replace(self.base_decoding, dataset_is_deep=survey)

    @cached_property
    def _own_classes(self) -> list[str]:
        if self.wanted_task == "unlabelled":
            return []
        kept = self.splitting.kept_classes(self.dataset.class_names)
        # With no train split to say which classes there are, a part of ImageNet's must not be renumbered.
        return imagenet1k() if kept and "train" not in self.dataset.split_names and are_imagenet1k(kept) else kept

    def _read(self, name: str) -> None:
        """Read this split, and those that come out of the same stored one."""
        stored = self.origins[name]
        whole = self._usable(stored)
        is_divided = name in ("train", "arch", "val") and stored == self.origins.get("train")
        splits = self.splitting.divide(whole, self.dataset.split_names) if is_divided else {name: whole}
        self.read_splits |= {name: self.task.select(split, name) for name, split in splits.items()}

    def _usable(self, stored: str) -> Split:
        split = self.dataset.split(stored)
        if self.wanted_task == "unlabelled":
            target: Field = NoTargets(len(split.store))
        else:
            found = self.dataset.class_names if self.splitting.subset_classes else []
            left_out = frozenset(found).difference(self.splitting.kept_classes(found)) if found else frozenset()
            target = split.target.relabelled(self.stated_classes, stored, left_out)
        usable = target.usable()
        usable[self.skipped_in(stored)] = False
        if not usable.any():
            raise DataError(
                f"No image of the {stored} split is both readable and in a class that is kept.\n"
                f"Check {split.store.root or 'the dataset'}."
            )
        is_thinned = not usable.all() or len(split.ids) < len(usable)  # otherwise the ranks may share the ids
        split = split.changed(ids=np.flatnonzero(usable) if is_thinned else split.ids, target=target)
        if stored == self.origins.get("train"):
            split.groups = self.splitting.groups_in(split)
        split.columns = self._carried(split, stored)
        return self.task.prepare(split, stored)

    def _carried(self, split: Split, stored: str) -> dict[str, Field]:
        if not self.wanted_columns:
            return {name: column for name, column in split.columns.items() if name != self.splitting.group_by}
        if stored == "train" and (unknown := [name for name in self.wanted_columns if name not in split.columns]):
            raise ConfigError(f"This dataset has no column {unknown[0]}.\nName a table that has it, or unset columns.")
        return {name: split.columns[name] for name in self.wanted_columns if name in split.columns}
