"""A pack as a dataset, in each version of the format, and the index that is written for a dataset."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.formats.boxes.dataset import split_of_boxes
from stoker.formats.dataset import Dataset, Split
from stoker.formats.folders.dataset import FolderOptions, one_class_error
from stoker.formats.folders.label_files import read_label_file
from stoker.stores.locations import Location
from stoker.stores.packs.index import REMEDY
from stoker.stores.packs.reader import Pack
from stoker.targets import categories
from stoker.targets.annotations import Annotations
from stoker.targets.base import Field
from stoker.targets.boxes import Boxes
from stoker.targets.classes import Classes
from stoker.targets.kinds import FIELDS


def index_of(dataset: Dataset) -> tuple[dict[str, object], dict[str, np.ndarray]]:
    """What a pack holds beside its images: plain values, and arrays."""
    sizes, kinds = {}, {}
    arrays: dict[str, np.ndarray] = {}
    for name in dataset.split_names:
        split = dataset.split(name)
        fields = {"target": split.target.loaded()}
        fields |= {f"columns/{number}": column.loaded() for number, column in enumerate(split.columns.values())}
        if unknown := [field.kind for field in fields.values() if field.kind not in FIELDS]:
            raise ConfigError(f"A pack cannot hold a field of the kind {unknown[0]}. Use those of stoker.targets.")
        sizes[name] = len(split.store)
        kinds[name] = {
            "target": fields["target"].kind,
            "columns": [[key, column.loaded().kind] for key, column in split.columns.items()],
        }
        parts = {"files": split.store.names.to_arrays()} | {key: field.to_arrays() for key, field in fields.items()}
        arrays |= {f"{name}/{part}/{key}": values for part, named in parts.items() for key, values in named.items()}
    about = {"splits": sizes, "fields": kinds, "task": dataset.task, "class_names": dataset.class_names}
    return about, arrays


class PackDataset(Dataset):
    """A dataset as it was when it was packed. Of `options`, a label file and a `format` still count."""

    def __init__(self, root: Location, options: FolderOptions | None = None, classes: Sequence[str] = ()) -> None:
        self.pack, self._options = Pack(root), options or FolderOptions()
        about = self.pack.about
        self.description = f"a pack ({about['settings']['mode']})"
        self.has_named_splits = about.get("has_named_splits", True)
        self.why_not_packed = f"{root} is a pack already. Set root to the original images."
        super().__init__({name: partial(self._read, name) for name in about["splits"]})
        if self.pack.version > 1:
            self.task, self.class_names = about["task"], about["class_names"]
        elif about["kind"] == "boxes":
            self.task = "detection"
            self.class_names = categories.class_names([self._annotations(name) for name in self.labelled_splits])
        else:
            self.task = "classification" if self.labelled_splits else "unlabelled"
            self.class_names = about["train_classes"] or next(iter(about["classes"].values()), [])
        # The label file that the pack was made with need not be on this machine.
        if (label_file := self._options.val_labels) and label_file.exists():
            self._label_val_anew(label_file, self.class_names if "train" in self.split_names else classes)

    def refuse_one_class(self, name: str, *, with_trainer: bool) -> None:
        if with_trainer and self._options.format is None:
            raise one_class_error(self.pack.root, name, "split_folders", None)

    def _read(self, name: str) -> Split:
        store = self.pack.split(name)
        try:
            target, columns = self._fields(name) if self.pack.version > 1 else (self._target_of_version_1(name), {})
            split = split_of_boxes(store, target) if isinstance(target, Boxes) else Split(store, target, columns)
            return split.changed(ids=self.pack.ids[: len(store)])
        except (LookupError, ValueError, TypeError) as error:
            raise DataError(
                f"The {name} targets in the pack {self.pack.root} are not valid: {error}.\n{REMEDY}"
            ) from error

    def _fields(self, name: str) -> tuple[Field, dict[str, Field]]:
        kinds = self.pack.about["fields"][name]
        columns = {
            key: FIELDS[kind].from_arrays(self.pack.arrays(f"{name}/columns/{number}/"))
            for number, (key, kind) in enumerate(kinds["columns"])
        }
        return FIELDS[kinds["target"]].from_arrays(self.pack.arrays(f"{name}/target/")), columns

    def _target_of_version_1(self, name: str) -> Field | None:
        about = self.pack.about
        if about["kind"] == "boxes":
            return Boxes.of(self._annotations(name))
        if name == "unlabelled":
            return None
        return Classes(self.pack.arrays(f"{name}/labels/")["places"], about["classes"][name])

    def _annotations(self, name: str) -> Annotations:
        return Annotations.from_arrays(self.pack.arrays(f"{name}/boxes/"))

    def _label_val_anew(self, label_file: Location, classes: Sequence[str]) -> None:
        store = self.pack.split("val") if "val" in self.split_names else None
        if store is None or np.count_nonzero(store.names.group_sizes) > 1:
            raise ConfigError(
                f"val_labels is set, but the pack {self.pack.root} has no flat val split.\nLeave it unset."
            )
        self.add_split(
            "val",
            Split(
                store,
                Classes.from_names(read_label_file(label_file, list(store.names), classes, self._options.label_column)),
            ),
        )
