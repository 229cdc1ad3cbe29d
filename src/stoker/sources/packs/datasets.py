"""What a pack holds beside its images: class folders' labels, or a detection dataset's annotations."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.errors import ConfigError
from stoker.sources.annotations import Annotations
from stoker.sources.class_folders import ClassFolders
from stoker.sources.layouts import Layout
from stoker.sources.listing import Listing
from stoker.sources.packs.reader import Pack

NAME_FIELDS = ("folders", "group_ends", "names", "name_ends")


class PackContents(NamedTuple):
    """Each split's images, and what goes into the index: plain values, and arrays."""

    listings: dict[str, Listing]
    about: dict[str, Any]
    arrays: dict[str, np.ndarray]


def _contents(listings: dict[str, Listing], about: dict[str, Any], arrays: dict[str, np.ndarray]) -> PackContents:
    names = {
        f"{split}/files/{name}": getattr(listing, name) for split, listing in listings.items() for name in NAME_FIELDS
    }
    return PackContents(
        listings, about | {"splits": {split: len(each) for split, each in listings.items()}}, names | arrays
    )


def contents_of_folders(folders: ClassFolders, class_map: list[str]) -> PackContents:
    labelled = {split: folders.classes_of(split, class_map) for split in folders.paths if split != "unlabelled"}
    about = {"kind": "classes", "train_classes": folders.train_classes}
    return _contents(
        {split: folders.listing(split) for split in folders.paths},
        about | {"classes": {split: names for split, (names, _) in labelled.items()}},
        {f"{split}/labels/places": places for split, (_, places) in labelled.items()},
    )


def contents_of_boxes(splits: dict[str, tuple[Listing, Annotations]]) -> PackContents:
    arrays = {
        f"{split}/boxes/{name}": values
        for split, (_, annotations) in splits.items()
        for name, values in annotations.to_arrays().items()
    }
    return _contents({split: listing for split, (listing, _) in splits.items()}, {"kind": "boxes"}, arrays)


def packed_boxes(pack: Pack, split: str) -> tuple[Listing, Annotations]:
    return pack.listing(split), Annotations.from_arrays(pack.arrays(f"{split}/boxes/"))


class PackedFolders(ClassFolders):
    """Class folders as they were when they were packed."""

    def __init__(self, root: Path, val_labels: Path | None, unlabelled: Path | None) -> None:
        self._pack = Pack(root)
        self._pack.check_kind("classes")
        self.paths = {split: root / split for split in self._pack.about["splits"]}
        self._listings = {path: self._pack.listing(split) for split, path in self.paths.items()}
        self.paths |= {"unlabelled": unlabelled} if unlabelled else {}
        # The label file that the pack was made with need not be on this machine.
        self.val_labels = self._named_val_labels = val_labels if val_labels and val_labels.exists() else None
        if self.val_labels and "val" not in self.paths:
            raise ConfigError(f"val_labels is set, but the pack {root} has no val split.\nLeave it unset.")
        self.layout, self._doubts_folders = Layout({}, has_split_folders=True), True
        self.train_classes = self._pack.about["train_classes"]

    @property
    def format_name(self) -> str:
        return f"a pack ({self._pack.about['settings']['mode']})"

    def classes_of(self, split: str, class_map: list[str]) -> tuple[list[str], NDArray[np.int64]]:
        if split == "val" and self.val_labels:
            return super().classes_of(split, class_map)
        return self._pack.about["classes"][split], self._pack.arrays(f"{split}/labels/")["places"]
