"""An image dataset on disk: its splits' files and each file's class."""

import logging
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stoker.errors import DataError
from stoker.sources.class_maps import normalised
from stoker.sources.label_files import read_label_file
from stoker.sources.layouts import LABEL_FILES, class_folders, find_layout
from stoker.sources.listing import Listing
from stoker.sources.scanning import list_images

log = logging.getLogger(__name__)


class ClassFolders:
    """The splits are train, val, test and unlabelled, as far as they exist.

    Args:
        val_labels, unlabelled: take the place of what is found under `root`.
    """

    def __init__(self, root: Path, val_labels: Path | None, unlabelled: Path | None) -> None:
        layout = find_layout(root) if root.exists() or unlabelled is None else None
        self.paths = dict(layout.splits) if layout else {}
        self.val_labels = val_labels or (layout.val_labels if layout else None)
        self._listings: dict[Path, Listing] = {}
        self._tops: dict[Path, list[str]] = {}
        if self.paths.get("train") == root and not self._top_folders("train"):
            self.paths = {"val" if val_labels else "unlabelled": root}
        if "test" in self.paths and not self._test_is_labelled():
            self.paths["unlabelled"] = self.paths.pop("test")
        if unlabelled is not None:
            self.paths["unlabelled"] = unlabelled

    @cached_property
    def train_classes(self) -> list[str]:
        """Sorted by code point, as torchvision sorts them. An empty folder keeps its label."""
        if "train" in self.paths and not self._top_folders("train"):
            raise DataError(
                f"{self.paths['train']} has no class folders.\nPut each class's images into a folder of its own."
            )
        return self._top_folders("train") if "train" in self.paths else []

    def listing(self, split: str) -> Listing:
        path = self.paths[split]
        if path not in self._listings:
            if not path.exists():
                raise DataError(f"There is no {path}.\nCheck the path.")
            self._listings[path] = list_images(path)
        if not len(self._listings[path]):
            raise DataError(f"There are no images in {path}.\nCheck root; image files need their usual extension.")
        return self._listings[path]

    def classes_of(self, split: str, class_map: list[str]) -> tuple[list[str], NDArray[np.int64]]:
        """The split's class names, and for each file its place among them, or -1 for a file outside all classes.

        `class_map` gives numbers in a label file their meaning, if there is no train split to do so.
        """
        listing = self.listing(split)
        tops = [normalised(folder.partition("/")[0]) for folder in listing.folders.tolist()]
        filled = {top for top, size in zip(tops, listing.group_sizes.tolist(), strict=True) if size}
        if split == "val" and filled <= {"", "images"} and "images" not in self.train_classes:
            if self.val_labels is None:
                raise DataError(
                    f"{listing.root} has no class folders, and there is no label file for it.\n"
                    f"Put {LABEL_FILES[0]} or the devkit's archive into root, or set val_labels to your own file."
                )
            files = [listing.relative_path(file) for file in range(len(listing))]
            of_file = read_label_file(self.val_labels, files, self.train_classes or class_map)
            distinct, places = np.unique(of_file, return_inverse=True)
            return distinct.tolist(), places
        if "" in filled:
            log.warning(
                "%d images in %s are in no class folder, and are left out.", listing.group_sizes[0], listing.root
            )
        names = sorted(filled - {""})
        place = {name: number for number, name in enumerate(names)}
        return names, np.repeat([place.get(top, -1) for top in tops], listing.group_sizes)

    def _test_is_labelled(self) -> bool:
        """Test images with no labels come flat, or in a folder such as test/images."""
        known = {name for split in ("train", "val") if split in self.paths for name in self._top_folders(split)}
        return any(name in known or not known for name in self._top_folders("test"))

    def _top_folders(self, split: str) -> list[str]:
        path = self.paths[split]
        if path not in self._tops:
            names = class_folders(path) if path.is_dir() else self.listing(split).folders.tolist()
            self._tops[path] = sorted({normalised(name.partition("/")[0]) for name in names} - {""})
        return self._tops[path]
