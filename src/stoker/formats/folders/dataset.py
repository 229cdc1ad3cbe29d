"""An image dataset on disk: its splits' files and each file's class."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.formats.dataset import Dataset, Split
from stoker.formats.folder_contents import Folder, broken_link_error, files_under, may_be_folder
from stoker.formats.folder_names import FolderName
from stoker.formats.folders import look_alikes
from stoker.formats.folders.label_files import read_label_file
from stoker.formats.folders.layouts import LABEL_FILES, Layout, find_layout
from stoker.stores.files import Listing
from stoker.stores.locations import Location, is_inside
from stoker.stores.scanning import list_images
from stoker.targets.class_maps import are_imagenet1k, in_terms_of, normalised
from stoker.targets.classes import Classes

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class FolderOptions:
    """What the user has said about a dataset of folders.

    Attributes:
        val_labels, unlabelled: take the place of what is found under the root.
        format: what the folders in the root are. With it, they are not doubted.
        has_labels: False if the images are wanted without any.
        label_column: the label file's column of classes.
    """

    val_labels: Location | None = None
    unlabelled: Location | None = None
    format: str | None = None
    has_labels: bool = True
    label_column: str | None = None


def images_in(path: Location, advice: Callable[[], str | None] = lambda: None) -> Listing:
    """The images in a folder or a tar, of which there must be some. `advice` may say what else it holds."""
    listing = list_images(path)
    for link in listing.broken_links():
        if may_be_folder(link.name) and link.is_symlink():
            raise broken_link_error(link)
    if not len(listing):
        raise DataError(
            f"There are no images in {path}.\n{advice() or 'Check root; image files need their usual extension.'}"
        )
    return listing


def one_class_error(path: Location, name: str, confirmation: str, advice: str | None) -> DataError:
    return DataError(
        f"All images in {path} have the one class {name!r}, so any model would score 100%.\n"
        f"{advice or 'Set root to the folder that has a folder for each class.'}\n"
        f"To train on one class, set format={confirmation}."
    )


class FolderDataset(Dataset):
    """Class folders, in split folders or not, or images alone.

    Args:
        classes: gives the numbers in a label file their meaning, if there is no train split to do so.
    """

    def __init__(self, root: Location, options: FolderOptions, classes: Sequence[str]) -> None:
        val_labels, unlabelled = options.val_labels, options.unlabelled
        self.layout = find_layout(root, options.format) if root.exists() or unlabelled is None else Layout({})
        self.root, self.paths = root, dict(self.layout.splits)
        self.val_labels = val_labels or self.layout.val_labels
        self._named_val_labels, self._doubts_folders = val_labels, options.format is None
        self._has_labels, self._label_column, self._classes = options.has_labels, options.label_column, classes
        self._listings: dict[Location, Listing] = {}
        self._folders: dict[Location, Folder] = {}
        if self._has_labels:
            self._find_unlabelled(unlabelled)
        if val_labels and self.paths and "val" not in self.paths:
            raise ConfigError(f"val_labels is set, but {root} has no val folder for it to label.\nLeave it unset.")
        if unlabelled is not None:
            self.paths["unlabelled"] = unlabelled
        super().__init__({split: partial(self._read, split) for split in self.paths})
        self.task = "classification" if self._has_labels and self.labelled_splits else "unlabelled"
        self.has_named_splits = self.layout.has_split_folders
        if self.layout.has_split_folders:
            self.description = "a folder for each split"
        else:
            self.description = (
                "a folder for each class" if self._has_labels and "train" in self.paths else "images alone"
            )

    @cached_property
    def class_names(self) -> list[str]:
        if self.task == "unlabelled":
            return []
        return self.train_classes or self.split(self.labelled_splits[0]).target.names

    def refuse_one_class(self, name: str, *, with_trainer: bool) -> None:
        """A lone folder is more often a wrapper than a class. In a plain loop, train/NAME is taken at its word."""
        if self._doubts_folders and (with_trainer or not self.layout.has_split_folders):
            raise one_class_error(self.paths["train"], name, self._confirmation, self.other_format())

    def advice_without_train(self) -> str:
        if self.split_names == ["unlabelled"]:
            self.listing("unlabelled")  # which says so if there are no images at all
        advice = super().advice_without_train()
        if self.layout.has_split_folders:
            advice += " If the folders in root are the classes, set format=class_folders."
        return self.other_format() or advice

    @property
    def may_have_labels_elsewhere(self) -> bool:
        return self.other_format() is not None

    def _read(self, split: str) -> Split:
        is_labelled = self._has_labels and split != "unlabelled"
        return Split(self.listing(split), self._classes_of(split) if is_labelled else None)

    def _find_unlabelled(self, named: Location | None) -> None:
        if "train" in self.paths and not self.layout.has_split_folders and self._is_flat("train"):
            self._take_as_flat_images()
        if "test" in self.paths and not self._test_is_labelled(named):
            self.paths["unlabelled"] = self.paths.pop("test")

    @cached_property
    def train_classes(self) -> list[str]:
        """Sorted by code point, as torchvision sorts them. An empty folder keeps its label."""
        if "train" not in self.paths:
            return []
        if self._is_flat("train"):
            raise self._refusal("train", "its images are not in a folder for each class", can_be_overruled=False)
        self._check_names("train")
        return self._top_folders("train")

    def other_format(self, split: str | None = None) -> str | None:
        """What the dataset looks like if not class folders, and what to do about that."""
        own = [self._folder(split)] if split and self.paths[split].is_dir() else []
        return look_alikes.other_format(*self.layout.homes, *own)

    def listing(self, split: str) -> Listing:
        path = self.paths[split]
        if path not in self._listings:
            self._listings[path] = images_in(path, partial(self.other_format, split))
        return self._listings[path]

    def _classes_of(self, split: str) -> Classes:
        """Each file's class among the split's own, or -1 for a file outside all classes."""
        listing = self.listing(split)
        tops = [normalised(folder.partition("/")[0]) for folder in listing.names.folders.tolist()]
        filled = {top for top, size in zip(tops, listing.names.group_sizes.tolist(), strict=True) if size}
        if split == "val" and not any(map(self._may_be_class, filled - {""})):
            return self._classes_from_label_file(listing)
        if split == "val" and self._named_val_labels:
            raise ConfigError(f"val_labels is set, but {listing.root} has class folders.\nLeave it unset.")
        if split == "train" and self.train_classes:
            self._check_contents(listing)
        elif "train" not in self.paths:
            self._check_names(split)
        if "" in filled:
            self._check_loose_images(split, listing)
        names = sorted(filled - {""})
        place = {name: number for number, name in enumerate(names)}
        if all(map(str.isdecimal, names)) and len(self._classes) == 1000 and are_imagenet1k(self._classes):
            names = in_terms_of(self._classes, names)  # as in ImageNet-V2
        return Classes(np.repeat([place.get(top, -1) for top in tops], listing.names.group_sizes), names)

    def _classes_from_label_file(self, listing: Listing) -> Classes:
        if self.val_labels is None:
            raise DataError(
                f"{listing.root} has no class folders, and there is no label file for it.\n"
                f"Put {LABEL_FILES[0]} or the devkit's archive into root, or set val_labels to your own file."
            )
        known = self.train_classes or self._classes
        return Classes.from_names(read_label_file(self.val_labels, list(listing.names), known, self._label_column))

    # Which folders are classes.

    def _is_flat(self, split: str) -> bool:
        """Whether its images are in no folder, or all in one with a name such as `images`."""
        tops = self._top_folders(split)
        if not self._doubts_folders:
            return not tops
        if not self.paths[split].is_dir():
            return not tops or (len(tops) == 1 and FolderName(tops[0]).is_only_layout)
        folder = self._folder(split)
        if folder.broken_links:
            raise broken_link_error(folder.path / folder.broken_links[0])
        if sole := folder.sole_subfolder:
            return FolderName(sole).is_only_layout and sole not in folder.tars
        return not any(map(folder.holds_images, folder.subfolders))

    def _take_as_flat_images(self) -> None:
        """With no classes, the root is a set to predict on, or to validate on with `val_labels`."""
        path = self.paths["train"]
        has_subfolders = path.is_dir() and self._folder("train").sole_subfolder
        if has_subfolders and not self._named_val_labels and self.other_format("train"):
            raise self._refusal("train", f"all of its images are in {has_subfolders}", can_be_overruled=False)
        self.paths = {"val" if self._named_val_labels else "unlabelled": path}

    def _may_be_class(self, name: str) -> bool:
        return (
            name in self.train_classes
            or not FolderName(name).is_only_layout
            or not (self._doubts_folders or self.train_classes)
        )

    def _test_is_labelled(self, unlabelled: Location | None) -> bool:
        """Test images with no labels come flat, or in a folder such as test/images."""
        if unlabelled and is_inside(unlabelled.resolve(), self.paths["test"].resolve()):
            return False
        known = next((set(self._top_folders(split)) for split in ("train", "val") if split in self.paths), set())
        tops = self._top_folders("test")
        if len(known) > 1 and not known.isdisjoint(tops):
            return True
        return any(not FolderName(name).is_only_layout and name != self.paths["test"].name for name in tops)

    def _check_names(self, split: str) -> None:
        if not self._doubts_folders:
            return
        if self.paths[split].is_dir():
            reason = look_alikes.why_not_classes(self._folder(split))
        else:
            reason = look_alikes.why_not_classes_in_tar(self._top_folders(split))
        if reason:
            raise self._refusal(split, reason)

    def _check_contents(self, train: Listing) -> None:
        """Refuse what only the list of train files shows: a table that disagrees, or most images lying elsewhere."""
        if not self._doubts_folders or not self.layout.homes:
            return
        homes = {folder.path: folder for folder in self.layout.homes}
        if train.root.is_dir():
            homes[train.root] = self._folder("train")
        if reason := look_alikes.contradicting_table(train, homes.values()):
            raise self._refusal("train", reason)
        top, taken = self.layout.homes[0].path, [*self.layout.splits.values(), *self.paths.values()]
        taken += [*top.glob("[uU]nlabel*"), *(path.parent / f"{path.name}.tar" for path in taken)]
        # A lone split folder beside others may be one class of several, so there it takes fewer to raise a doubt.
        tolerated = len(train) if len(self.layout.splits) > 1 else len(train) // 2
        unused = list(islice(files_under(top, taken), tolerated + 1))
        if len(unused) > tolerated and len(self.layout.splits) > 1:
            tolerated = sum(len(list_images(path)) for path in self.layout.splits.values())
            unused = list(islice(files_under(top, taken), tolerated + 1))
        if len(unused) > tolerated:
            raise DataError(
                f"Training on {train.root} would leave much of {top} unused, such as {unused[0]}.\n"
                f"If the folders in root are the classes, set format=class_folders. To go on with these images alone, "
                + ("set format=split_folders." if self.layout.has_split_folders else f"set root to {train.root}.")
            )
        if unused:
            log.warning("%s images in %s are in no split, such as %s.", f"{len(unused):,}", top, unused[0])

    def _check_loose_images(self, split: str, listing: Listing) -> None:
        loose = int(listing.names.group_sizes[0])
        if loose > len(listing) / 2 and self._doubts_folders:
            raise self._refusal(split, f"{loose:,} of its {len(listing):,} images are in no class folder")
        log.warning("%d images in %s are in no class folder, and are left out.", loose, listing.root)

    @property
    def _confirmation(self) -> str:
        """The `format` with which the user would say that the folders are classes."""
        return "split_folders" if self.layout.has_split_folders else "class_folders"

    def _refusal(self, split: str, reason: str, *, can_be_overruled: bool = True) -> DataError:
        return look_alikes.refusal(
            self.paths[split], reason, self.other_format(split), self._confirmation if can_be_overruled else None
        )

    def _folder(self, split: str) -> Folder:
        path = self.paths[split]
        if path not in self._folders:
            self._folders[path] = next((home for home in self.layout.homes if home.path == path), None) or Folder(path)
        return self._folders[path]

    def _top_folders(self, split: str) -> list[str]:
        is_dir = self.paths[split].is_dir()
        names = self._folder(split).subfolders if is_dir else self.listing(split).names.folders.tolist()
        return sorted({normalised(name.partition("/")[0]) for name in names} - {""})
