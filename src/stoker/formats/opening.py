"""Tell a dataset's format from its root, and open it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from stoker.errors import ConfigError, DataError
from stoker.formats.coco.dataset import CocoDataset, NamedFiles, images_without_boxes
from stoker.formats.dataset import Dataset, Split
from stoker.formats.folders.dataset import FolderDataset, FolderOptions, images_in
from stoker.formats.own_datasets import ItemOptions, OwnDatasets
from stoker.formats.packs import PackDataset
from stoker.stores.items import Indexable
from stoker.stores.packs.format import is_pack

Format = Callable[[Path], Dataset]


def open_images(root: Path, own_format: Format | None, options: FolderOptions, classes: Sequence[str]) -> Dataset:
    """The dataset under `root`. `classes` is the class map, if one is known already."""
    try:
        if own_format:
            dataset = own_format(root)
        elif is_pack(root):
            dataset = PackDataset(root, options, classes)
        else:
            return FolderDataset(root, options, classes)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.\nCheck root and its permissions.") from error
    if not isinstance(dataset, Dataset):
        raise ConfigError(f"A format must return a stoker.formats.Dataset, not a {type(dataset).__name__}.")
    return _with_unlabelled(dataset, options.unlabelled, _without_targets)


def open_own(
    given: Mapping[str, Indexable], options: ItemOptions, unlabelled: Path | None, classes: Sequence[str]
) -> Dataset:
    """A user's own datasets, by split."""
    return _with_unlabelled(OwnDatasets(given, options, classes), unlabelled, _without_targets)


def open_boxes(
    root: Path | None,
    named: NamedFiles,
    unlabelled: Path | None,
    box_frame: str,
    box_format: str | None,
    _classes: Sequence[str],
) -> Dataset:
    """The detection dataset under `root`, or in the `named` files."""
    dataset: Dataset
    if root is not None and is_pack(root):
        if any(path for paths in named.values() for path in paths):
            raise ConfigError(f"The pack {root} holds its images and annotations. Leave their paths unset.")
        dataset = PackDataset(root)
        if dataset.task != "detection":
            raise ConfigError(f"The pack {root} holds no boxes. Use data=images.")
    else:
        is_only_to_predict = root is not None and unlabelled is not None and not root.exists()
        dataset = CocoDataset(None if is_only_to_predict else root, named, box_frame, box_format)
    return _with_unlabelled(dataset, unlabelled, images_without_boxes)


def as_it_is(dataset: Dataset, _classes: Sequence[str]) -> Dataset:
    """For a dataset that needs no opening."""
    return dataset


def _with_unlabelled(dataset: Dataset, folder: Path | None, read: Callable[[Path], Split]) -> Dataset:
    if folder is not None:
        dataset.add_split("unlabelled", partial(read, folder))
    return dataset


def _without_targets(folder: Path) -> Split:
    return Split(images_in(folder))
