"""A dataset of shards, read where they lie."""

import logging
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from stoker.errors import ConfigError, DataError
from stoker.formats.dataset import Split
from stoker.formats.indexed import ListedDataset, cached_splits, under_class_map
from stoker.formats.shards import huggingface, webdataset
from stoker.formats.shards.finding import Shards, by_split
from stoker.formats.shards.shard import Shard, store_of
from stoker.formats.tables import headers
from stoker.formats.tables.cells import column_field, target_field
from stoker.formats.tables.headers import TableOptions
from stoker.formats.tables.table import Table, is_empty
from stoker.progress import progress_bar
from stoker.stores.locations import volume_of
from stoker.stores.members import CODECS, SNAPPY, Members
from stoker.stores.objects.paths import ObjectPath
from stoker.stores.stamps import digest
from stoker.targets.base import NO_CLASS, Field
from stoker.targets.classes import NoTargets
from stoker.workers import map_ahead

log = logging.getLogger(__name__)

SHARDS_AT_ONCE = 32
DESCRIPTIONS = {".tar": "WebDataset shards", ".parquet": "Parquet shards", ".arrow": "Arrow shards"}


def indexed(shards: Shards, options: TableOptions) -> tuple[Members, Table, list[str]]:
    """The shards' images, their other values, and the samples that have no image."""
    index = webdataset.index_shard if shards.ending == ".tar" else huggingface.index_shard
    # From a bucket, an Arrow file comes whole.
    workers = SHARDS_AT_ONCE if isinstance(shards.root, ObjectPath) and shards.ending != ".arrow" else 0
    indexes = map_ahead(lambda file: index(shards.root, file, options), shards.files, workers)
    parts: list[Shard] = list(progress_bar(indexes, f"Indexing {shards.root}", len(shards.files), unit=" shards"))
    filled = [part for part in parts if len(part.cells)]
    if not filled:
        raise DataError(f"There are no images in {shards.root / shards.files[0]}.\nCheck root and image_column.")
    names = dict.fromkeys(name for part in filled for name in part.table.columns)
    for part in filled:
        part.table.columns |= {name: [None] * len(part.cells) for name in names if name not in part.table.columns}
    missing = [sample for part in parts for sample in part.missing]
    return store_of(shards.root, filled), Table.joined([part.table for part in filled]), missing


def shards_version(shards: Shards) -> int:
    return digest(volume_of(shards.root).stamps(f"{shards.root}/{file}" for file in shards.files))


class ShardDataset(ListedDataset):
    """Each split is indexed when it is first needed. `classes` is the class map, if one is known already."""

    def __init__(self, shards: Shards, options: TableOptions, classes: Sequence[str]) -> None:
        if options.split_column:
            raise ConfigError("Shards are put into splits by their names. Leave split_column unset.")
        self._options, self._classes, files = options, classes, by_split(shards)
        splits = {name or "train": partial(self._read, shards._replace(files=own), name) for name, own in files.items()}
        super().__init__(splits, shards.root, DESCRIPTIONS[shards.ending])
        self.has_named_splits = None not in files
        if "test" in splits and self.split("test").target.task == "unlabelled" and self.task != "unlabelled":
            self._splits["unlabelled"] = self._splits.pop("test")

    @cached_property
    def class_names(self) -> list[str]:
        """Numbers run up to the highest of any split."""
        first = self.split(self.labelled_splits[0]).target.names
        if not first or first != list(map(str, range(len(first)))):
            return first
        return max((self.split(name).target.names for name in self.labelled_splits), key=len)

    def _read(self, shards: Shards, name: str | None) -> Split:
        key = shards.files, self._options.key
        split = cached_splits(shards.root, key, shards_version(shards), lambda: {"": self._index(shards, name)})[""]
        assert isinstance(split.store, Members)
        if (codec := split.store.compression["codec"].max(initial=0)) > SNAPPY:
            log.warning(
                "The images in %s are compressed with %s, so a whole page is expanded for each. "
                "`stoker pack` makes a faster copy.",
                shards.root / shards.files[0],
                CODECS[codec],
            )
        if unlabelled := np.count_nonzero(~split.target.usable()):
            log.warning("%d images in %s have no label, and are left out.", unlabelled, shards.root)
        return under_class_map(split, self._classes)

    def _index(self, shards: Shards, name: str | None) -> Split:
        store, table, missing = indexed(shards, self._options)
        columns = {column: column_field(table, column) for column in self._options.columns}
        split = Split(store, self._target(table, name) or NoTargets(len(store)), columns)
        split.missing = missing
        return split

    def _target(self, table: Table, split: str | None) -> Field | None:
        options = self._options
        if options.target is None and "objects" in table.columns and options.task != "unlabelled":
            raise ConfigError(f"{table.title} seems to hold boxes.\nUse data=detection, or set target.")
        target = headers.target_columns(table, options, ())
        names = [target] if isinstance(target, str) else target
        has_none = all(is_empty(cell) or cell in (NO_CLASS, "-1") for name in names for cell in table.columns[name])
        if has_none and (options.target is None or split == "test"):
            return None
        return target_field(table, target, options.task)
