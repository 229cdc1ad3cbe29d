"""A dataset of image files that tables list."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.formats.dataset import Dataset, Split
from stoker.formats.folders.dataset import images_in
from stoker.formats.indexed import ListedDataset, Splits, cached_splits, under_class_map
from stoker.formats.tables import headers
from stoker.formats.tables.cells import column_field, target_field
from stoker.formats.tables.headers import TableOptions
from stoker.formats.tables.locating import Locator, Tables, split_of_folder
from stoker.formats.tables.table import ABSENT, Table, is_empty
from stoker.stores.files import Listing
from stoker.stores.locations import Location, stamps_at
from stoker.stores.members import Members
from stoker.stores.scanning import list_images
from stoker.stores.stamps import digest
from stoker.targets.base import Field
from stoker.targets.classes import Classes, ClassSets, NoTargets

log = logging.getLogger(__name__)

BOX_HEADERS = {"xmin", "bbox", "x1", "xcenter"}


def open_tables(root: Location, tables: Tables, options: TableOptions, classes: Sequence[str]) -> Dataset:
    """The images under `root` that the tables list, in the order of their rows."""
    listing = images_in(root) if options.tables is None else list_images(root)
    read = partial(_read, listing, tables, options)
    paths = [source for source in tables.values() if isinstance(source, Location)]
    if len(paths) < len(tables):
        splits = read()
    else:
        key = [(split, str(path)) for split, path in tables.items()], options.key, options.tables is None
        splits = cached_splits(root, key, digest(np.concatenate([stamps_at(paths), listing.stamps])), read)
    splits = {name: under_class_map(split, classes) for name, split in splits.items()}
    dataset = ListedDataset(splits, root, "a table")
    if "train" in splits and dataset.task in ("classification", "multilabel"):
        dataset.class_names = _train_classes(splits["train"].target)
    return dataset


def _train_classes(target: Field) -> list[str]:
    """Without the names that only other splits have, which may be misspelt. Numbers keep their places."""
    assert isinstance(target, Classes | ClassSets)
    if isinstance(target, ClassSets) or target.names != sorted(target.names) or all(map(str.isdecimal, target.names)):
        return target.names
    return [target.names[label] for label in np.unique(target.labels[target.labels >= 0])]


def _read(listing: Listing, tables: Tables, options: TableOptions) -> Splits:
    locator = Locator(listing, options)
    parts = [locator.rows_of(source, split) for split, source in tables.items()]
    parts.sort(key=lambda part: "train" not in part.splits)
    first, missing = parts[0], defaultdict(list)
    if options.target is None and options.task != "unlabelled" and headers.among(first.table.columns, BOX_HEADERS):
        raise ConfigError(f"{first.table.title} seems to list boxes.\nUse data=detection, or set target.")
    table, taken = Table.joined([part.table for part in parts]), [name for part in parts for name in part.taken]
    candidates = table if table.title.endswith(headers.ROBOFLOW) else first.table
    target = headers.target_columns(candidates, options, taken)
    files, splits = [file for part in parts for file in part.files], [each for part in parts for each in part.splits]
    named = [target] if isinstance(target, str) else target
    if named and all(map(is_empty, (table.columns[name][row] for name in named for row in _rows_of("test", splits)))):
        splits = ["unlabelled" if split == "test" else split for split in splits]
    for part, start in zip(parts, np.cumsum([0, *(len(part.table) for part in parts)]), strict=False):
        for row in (row for row, file in enumerate(part.files) if file is None):
            missing[splits[start + row]].append(part.describe(row))

    labelled = [row for row, split in enumerate(splits) if split != "unlabelled"]
    field, places = target_field(table.take(labelled), target, options.task), np.zeros(len(table), np.int64)
    places[labelled] = np.arange(len(labelled))
    found: Splits = {}
    for name in dict.fromkeys(splits):
        rows = [row for row in _rows_of(name, splits) if files[row] is not None]
        if not rows:
            raise DataError(
                f"There is no file under {listing.root} for {missing[name][0]}, nor for any other {name} image.\n"
                "Check root and image_column."
            )
        own = NoTargets(len(rows)) if name == "unlabelled" else field.take(places[rows])
        rows, own = _one_row_for_each_image(table, rows, files, own)
        own_table, store = table.take(rows), Members.among(listing, [files[row] for row in rows])  # type: ignore[misc]
        found[name] = Split(
            store, own, {column: column_field(own_table, column) for column in _carried(own_table, name, options)}
        )
        found[name].missing = missing[name]
    return found | _unlisted_test_images(listing, files, found)


def _rows_of(split: str, splits: list[str]) -> list[int]:
    return [row for row, own in enumerate(splits) if own == split]


def _carried(table: Table, split: str, options: TableOptions) -> list[str]:
    """A test table often lacks the columns that only training needs."""
    return [name for name in options.columns if split == "train" or table.columns.get(name, [None])[0] is not ABSENT]


def _one_row_for_each_image(
    table: Table, rows: list[int], files: Sequence[object], target: Field
) -> tuple[list[int], Field]:
    """An image that is listed twice could end up in two splits. With several classes, it has those of all its rows."""
    firsts: dict[object, int] = {}
    owners = np.array([firsts.setdefault(files[row], place) for place, row in enumerate(rows)])
    kept = np.array(list(firsts.values()))
    if len(kept) == len(rows):
        return rows, target
    if isinstance(target, ClassSets):
        sets = defaultdict(set)
        for owner, label in zip(owners.repeat(np.diff(target.starts)).tolist(), target.labels.tolist(), strict=True):
            sets[owner].add(label)
        return [rows[place] for place in kept], ClassSets((sets[place] for place in kept), target.names)
    values = target.dense().reshape(len(rows), -1)
    if len(differing := np.flatnonzero((values != values[owners]).any(1))):
        raise DataError(
            f"One image has different targets in {table.where(rows[owners[differing[0]]])} and in "
            f"{table.where(rows[differing[0]])}.\nRemove one of the rows, or set task=multilabel if both hold."
        )
    log.warning("%d rows of %s repeat earlier ones, and are left out.", len(rows) - len(kept), table.title)
    return [rows[place] for place in kept], target.take(kept)


def _unlisted_test_images(listing: Listing, files: Sequence[object], found: Splits) -> Splits:
    """A competition's test images come with no table, and are there to be predicted on."""
    if found.keys() & {"test", "unlabelled"}:
        return {}
    is_test = np.repeat(
        [split_of_folder(name) == "test" for name in listing.names.folders.tolist()], listing.names.group_sizes
    )
    is_test[[file for file in files if isinstance(file, int)]] = False
    return {"unlabelled": Split(Members.among(listing, np.flatnonzero(is_test).tolist()))} if is_test.any() else {}
