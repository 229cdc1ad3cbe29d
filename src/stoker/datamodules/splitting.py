"""Which samples go into which split."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from stoker import checks
from stoker.errors import ConfigError
from stoker.formats.dataset import Split
from stoker.loading.order import shuffled
from stoker.targets.base import Ids, rarest_classes, starts_of

AUTO_VAL_SIZE, DEFAULT_FOLDS = 0.1, 5
BY_FOLDER = "folder"


@dataclass(frozen=True, kw_only=True)
class Splitting:
    """The DataModules' options of these names.

    Attributes:
        search_fraction: None unless the train set is divided between the weights and the architecture.
        trains_on_unlabelled: whether images with no labels are the train set, if there is nothing else.
    """

    val_size: int | float | str
    seed: int
    folds: int | None = None
    fold: int = 0
    group_by: str | None = None
    search_fraction: float | None = None
    stratified: bool = True
    subset_classes: int | None = None
    subset_fraction: float = 1.0
    trains_on_unlabelled: bool = False

    def origins(self, stored: Sequence[str]) -> dict[str, str]:
        """For each split, the `stored` one that it is read from."""
        origins = {name: name for name in stored}
        if self.trains_on_unlabelled and list(stored) == ["unlabelled"]:
            origins["train"] = "unlabelled"
        if self.search_fraction is not None:
            origins |= {"arch": "train", "val": "train"}
        elif self._held_out(stored) and "train" in origins:
            if {"val", "test"} <= origins.keys():
                raise ConfigError(
                    "The dataset has a validation and a test split already. Leave val_size and folds unset."
                )
            if "val" in origins:
                origins["test"] = "val"
            origins["val"] = origins["train"]
        return {name: origins[name] for name in ("train", "arch", "val", "test", "unlabelled") if name in origins}

    def divide(self, whole: Split, stored: Sequence[str]) -> dict[str, Split]:
        """The splits that come out of the stored train set."""
        total = len(whole.ids)
        if self.search_fraction is not None:
            second_size = total - _count_of("search_fraction", self.search_fraction, total)
            first, second = _hold_out(whole, second_size, self.seed, stratified=self.stratified)
            return {"train": first, "arch": second, "val": second}
        splits = {"train": whole}
        size = self._held_out(stored)
        if self.folds or (size and whole.groups is not None):
            count = 0 if self.folds else _count_of("val_size", size, total)
            shares, part = ([1] * self.folds, self.fold) if self.folds else ([total - count, count], 1)
            is_held = _dealt(whole, shares, self.seed) == part
            splits["train"], splits["val"] = _parted(whole, is_held)
        elif size:
            splits["train"], splits["val"] = _hold_out(whole, _count_of("val_size", size, total), self.seed)
        if self.subset_fraction < 1:
            count = max(1, math.ceil(self.subset_fraction * len(splits["train"].ids) - 1e-9))
            _, splits["train"] = _hold_out(splits["train"], count, self.seed + 1)
        return splits

    def groups_in(self, split: Split) -> Ids | None:
        """A number for each image's group, or None if there are no groups."""
        if self.group_by is None:
            return None
        if self.group_by in split.columns:
            return split.columns[self.group_by].strata()
        if self.group_by == BY_FOLDER:
            return np.unique([name.rpartition("/")[0] for name in split.store.names], return_inverse=True)[1]
        raise ConfigError(
            f"This dataset has no column {self.group_by} to group by.\n"
            "Name a table that has it, or set group_by=folder."
        )

    def kept_classes(self, found: list[str]) -> list[str]:
        if self.subset_classes is None:
            return found
        checks.integer("subset_classes", self.subset_classes, 1, len(found))
        places = shuffled(np.arange(len(found)), "classes", self.seed)[: self.subset_classes]
        return [found[place] for place in sorted(places)]

    def _held_out(self, stored: Sequence[str]) -> int | float:
        if self.folds:
            return 1 / self.folds
        if isinstance(self.val_size, str):
            return 0 if "val" in stored else AUTO_VAL_SIZE
        return self.val_size


def checked_size(name: str, size: object) -> int | float | str:
    """A number of samples, a fraction of them, or `auto`. None is 0."""
    if size == "auto":
        return "auto"
    if size is None or isinstance(size, Integral):
        return checks.integer(name, 0 if size is None else size, 0)
    if (fraction := checks.number(name, size, 0)) >= 1:
        raise ConfigError(f"{name} must be a fraction below 1 or a whole number of samples, not {size!r}.")
    return fraction


def _count_of(name: str, size: int | float, total: int) -> int:
    count = size if isinstance(size, int) else round(size * total)
    if not 0 < count < total:
        raise ConfigError(f"{name}={size} takes {count} of {total} samples. Both parts need at least one.")
    return count


def _hold_out(split: Split, count: int, seed: int, *, stratified: bool = True) -> tuple[Split, Split]:
    """The rest and `count` samples, both in stored order: each class's fair share, or else the last ones."""
    held = np.zeros(len(split.ids), np.bool_)
    if stratified:
        held[_stratified_rows(split.target.strata()[split.ids], count, seed)] = True
    else:
        held[len(held) - count :] = True
    return _parted(split, held)


def _parted(split: Split, is_held: np.ndarray) -> tuple[Split, Split]:
    return split.changed(ids=split.ids[~is_held]), split.changed(ids=split.ids[is_held])


def _dealt(split: Split, shares: list[int], seed: int) -> Ids:
    """For each of the split's samples a part, so that the parts take their `shares` of each stratum in whole groups."""
    strata = np.unique(split.target.strata()[split.ids], return_inverse=True)[1]
    groups = np.unique(split.ids if split.groups is None else split.groups[split.ids], return_inverse=True)[1]
    sizes = np.bincount(groups)
    if len(sizes) < len(shares):
        raise ConfigError(
            f"{len(sizes)} images or groups are too few for {len(shares)} parts. Check folds and group_by."
        )
    # A stratum's large groups go first, so that its small ones can even the parts out.
    group_strata = rarest_classes(strata[groups.argsort(kind="stable")], starts_of(sizes))
    order = shuffled(np.arange(len(sizes)), "split", seed)
    order = order[np.lexsort((-np.log2(sizes[order]).astype(np.int64), group_strata[order]))]
    parts = np.empty(len(sizes), np.int64)
    if split.groups is None:
        parts[order] = np.arange(len(order)) % len(shares)
        return parts[groups]
    totals, places = [0] * len(shares), range(len(shares))
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        loads = [(total + size / 2) / share for total, share in zip(totals, shares, strict=True)]
        parts[group] = part = min(places, key=loads.__getitem__)
        totals[part] += size
    if not all(totals):
        raise ConfigError("The groups are too large to leave any for validation. Raise val_size, or check group_by.")
    return parts[groups]


def _stratified_rows(strata: Ids, count: int, seed: int) -> Ids:
    rows = shuffled(np.arange(len(strata)), "split", seed)
    by_stratum = rows[np.argsort(strata[rows], kind="stable")]
    # Evenly spaced picks give every stratum its share to within one sample, and exactly `count` in all.
    return by_stratum[(2 * np.arange(count) + 1) * len(strata) // (2 * count)]
