"""Find the tables in a dataset's folder, and the image file and the split of each of their rows."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from stoker.errors import ConfigError, DataError
from stoker.formats.folder_contents import Folder
from stoker.formats.folder_names import SPLIT_WORDS, TARGET_WORDS, FolderName
from stoker.formats.tables import headers
from stoker.formats.tables.cells import text_of
from stoker.formats.tables.headers import ROBOFLOW, TableOptions, TableSource
from stoker.formats.tables.reading import ENDINGS, read_table
from stoker.formats.tables.table import Table, is_empty
from stoker.stores.files import Listing
from stoker.stores.finding import FileFinder
from stoker.stores.locations import Location, location, relative

IN_SPLIT_FOLDERS = (ROBOFLOW, "_annotations.csv", "metadata.csv", "metadata.jsonl", "metadata.parquet")
MAX_WRAPPERS = 3

Tables = dict[str | None, TableSource]  # by split, or under None for the whole dataset


def tables_under(root: Location) -> Tables:
    """The tables in a folder, in its split folders, or under the folders that only wrap it."""
    folder = Folder(root)
    for _ in range(MAX_WRAPPERS):
        if found := _in_split_folders(folder) or _beside_images(folder):
            return found
        if len(folder.subfolders) != 1 or (inner := folder.inner(*folder.subfolders)) is None:
            break
        folder = inner
    return {}


def _in_split_folders(folder: Folder) -> Tables:
    paths = [
        location(path) / name
        for path in folder.subfolders.values()
        if FolderName(location(path).name).split
        for name in IN_SPLIT_FOLDERS
    ]
    found = [path for path in paths if path.is_file()]
    return _one_for_each_split(found, [FolderName(path.parent.name).split for path in found])


def _beside_images(folder: Folder) -> Tables:
    names = [
        name for name in sorted(folder.files) if name.lower().endswith(ENDINGS) and "submission" not in name.lower()
    ]
    paths = [folder.path / name for name in names]
    splits = [FolderName(path.stem).mentioned_split for path in paths]
    if "train" in splits or (paths and all(splits)):
        named = [(path, split) for path, split in zip(paths, splits, strict=True) if split]
        return _one_for_each_split([path for path, _ in named], [split for _, split in named])
    others = [path for path, split in zip(paths, splits, strict=True) if not split]
    return _one_for_each_split(others, [None] * len(others))


def _one_for_each_split(paths: Sequence[Location], splits: Sequence[str | None]) -> Tables:
    chosen: Tables = {}
    for split in dict.fromkeys(splits):
        own = [path for path, each in zip(paths, splits, strict=True) if each == split]
        own = [path for path in own if path.stem.lower() in (*SPLIT_WORDS, "labels")] or own
        if len(own) > 1:
            raise ConfigError(f"Both {own[0]} and {own[1]} could list the images.\nSet table to one of them.")
        chosen[split] = own[0]
    return chosen


@dataclass
class LocatedRows:
    """A table whose rows have been matched to files.

    Attributes:
        taken: the columns that name the images and the splits.
        files: for each row a place in the listing, a path from its root, or None if there is no such file.
        splits: each row's.
    """

    table: Table
    taken: list[str]
    files: list[int | str | None]
    splits: list[str]

    def stated(self, row: int) -> str:
        return _stated(self.table.columns[self.taken[0]][row])

    def describe(self, row: int) -> str:
        return f"{self.stated(row)} ({self.table.where(row)})"


class Locator:
    """Matches tables to the images under a root. Only a table that the user has named may lead out of the root."""

    def __init__(self, listing: Listing, options: TableOptions) -> None:
        self._listing, self._options, self._finder = listing, options, FileFinder(listing.names)
        self._splits_with_folders = set(map(split_of_folder, listing.names.folders.tolist()))

    def rows_of(self, source: TableSource, split: str | None) -> LocatedRows:
        table = read_table(source)
        if not len(table):
            raise DataError(f"{table.title} has no rows.\nGive it one for each image.")
        column = headers.image_column(table, self._options.image_column)
        split_column = (
            None
            if split and not self._options.split_column
            else headers.split_column(table, self._options.split_column)
        )
        splits = _splits_in(table, split_column) if split_column else [split] * len(table)
        home = source.parent if isinstance(source, Location) else self._listing.root
        prefix = relative(home, self._listing.root)
        candidates = [self._candidates(table, row, column, prefix) for row in range(len(table))]
        # Where splits share their files' names, a row whose own file is missing must not get another split's.
        is_strict = any(splits) or any(len(paths) > 1 for paths in candidates)
        located = LocatedRows(table, [column, *filter(None, [split_column])], [], [])
        for row, (paths, own_split) in enumerate(zip(candidates, splits, strict=True)):
            stated = _stated(table.columns[column][row])
            if is_strict and paths and not split_of_folder(stated.rpartition("/")[0]):
                paths = self._narrowed(paths, own_split or "train")
            if len(paths) > 1:
                raise table.fault(row, column, f"both {paths[0]} and {paths[1]} fit it", "Give its path from root.")
            located.files.append(self._finder.numbers[paths[0]] if paths else self._outside(home, stated))
            located.splits.append(own_split or (paths and split_of_folder(paths[0].rpartition("/")[0])) or "train")
        return located

    def _candidates(self, table: Table, row: int, column: str, prefix: str) -> list[str]:
        if not (stated := _stated(table.columns[column][row])):
            raise table.fault(row, column, "the row names no image", "Fill it in, or remove the row.")
        for path in (stated if prefix == "." else posixpath.normpath(f"{prefix}/{stated}"), stated):
            if path in self._finder.numbers:
                return [path]
        if ("/.." in f"/{stated}" or Path(stated).is_absolute()) and self._outside(self._listing.root / prefix, stated):
            return []
        return self._finder.candidates(stated)

    def _narrowed(self, paths: list[str], split: str) -> list[str]:
        """Those that may be of this split, and that are no masks."""
        folders = [path.rpartition("/")[0] for path in paths]
        has_folder = split in self._splits_with_folders
        own = [
            path
            for path, folder in zip(paths, folders, strict=True)
            if split_of_folder(folder) == (split if has_folder else "train")
        ]
        if not own:
            own = [
                path
                for path, folder in zip(paths, folders, strict=True)
                if not (has_folder and split_of_folder(folder))
            ]
        if len(own) > 1:
            own = [path for path in own if not FolderName(path.rpartition("/")[0]).has(TARGET_WORDS)] or own
        return own

    def _outside(self, home: Location, stated: str) -> str | None:
        if not (isinstance(home, Path) and isinstance(self._listing.root, Path)):
            return None
        if self._options.tables is None or not os.path.isfile(home / stated):  # noqa: PTH113 (a Location raises for odd text)
            return None
        return os.path.relpath((home / stated).parent.resolve() / Path(stated).name, self._listing.root.resolve())


@lru_cache(2**16)
def split_of_folder(folder: str) -> str | None:
    """The split that the first such part of a relative path stands for. A class such as `freight_train` is none."""
    names = map(FolderName, folder.split("/"))
    return next((name.split for name in names if name.split and name.is_only_layout), None)


def _stated(cell: object) -> str:
    cell = cell.get("path") if isinstance(cell, dict) else cell  # as Hugging Face keeps an image
    return "" if is_empty(cell) else text_of(cell).replace("\\", "/")


def _splits_in(table: Table, column: str) -> list[str | None]:
    words = [SPLIT_WORDS.get(str(cell).lower()) for cell in table.columns[column]]
    if None in words:
        raise table.fault(
            words.index(None), column, "a split is train, val or test", "Correct it, or rename the column."
        )
    return words
