"""Splits that take long to read, kept in the cache until their files change."""

import json
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from stoker.errors import DataError
from stoker.formats.dataset import Dataset, Split
from stoker.stores.array_files import arrays_under
from stoker.stores.caching import Arrays, cache_path, cached_for
from stoker.stores.locations import Location
from stoker.stores.members import Members
from stoker.targets.class_maps import in_terms_of
from stoker.targets.kinds import FIELDS

CACHE_VERSION = 1

Splits = dict[str, Split]  # whose stores are `Members`


def cached_splits(root: Location, key: object, version: int, read: Callable[[], Splits]) -> Splits:
    """What `read` gives, or gave for the same `key` when its inputs last had this `version`."""
    arrays = cached_for(cache_path("splits", root.resolve(), key, CACHE_VERSION), version, lambda: _to_arrays(read()))
    splits = {}
    for name, about in json.loads(arrays["about"].tobytes()).items():
        target, *columns = (
            FIELDS[kind].from_arrays(arrays_under(arrays, f"{name}/{place}/"))
            for place, kind in enumerate(about["kinds"])
        )
        store = Members.from_arrays(root, arrays_under(arrays, f"{name}/files/"))
        splits[name] = Split(store, target, dict(zip(about["columns"], columns, strict=True)))
        splits[name].missing = about["missing"]
    return splits


def _to_arrays(splits: Splits) -> Arrays:
    arrays: Arrays = {}
    about = {}
    for name, split in splits.items():
        assert isinstance(split.store, Members)
        fields = [split.target, *split.columns.values()]
        about[name] = {"kinds": [each.kind for each in fields], "columns": [*split.columns], "missing": split.missing}
        parts = {"files": split.store.to_arrays()} | {str(place): each.to_arrays() for place, each in enumerate(fields)}
        arrays |= {f"{name}/{part}/{key}": values for part, own in parts.items() for key, values in own.items()}
    return arrays | {"about": np.frombuffer(json.dumps(about).encode(), np.uint8)}


def under_class_map(split: Split, classes: Sequence[str]) -> Split:
    """With labels that are mere numbers counting in the class map `classes`, if there is one."""
    return split.changed(target=split.target.renamed(in_terms_of(classes, split.target.names)))


class ListedDataset(Dataset):
    """A dataset whose classes are named by cells and not by folders."""

    def __init__(self, splits: Mapping[str, Split | Callable[[], Split]], root: Location, description: str) -> None:
        super().__init__(splits)
        self.root, self.description = root, description

    def refuse_one_class(self, name: str, *, with_trainer: bool) -> None:
        if with_trainer:
            raise DataError(
                f"All train images in {self.root} have the one class {name!r}, so any model would score 100%.\n"
                "Check target. To train on one class, set classes to a list of its name."
            )
