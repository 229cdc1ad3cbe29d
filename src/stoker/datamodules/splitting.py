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
from stoker.targets.base import Ids

AUTO_VAL_SIZE = 0.1


@dataclass(frozen=True, kw_only=True)
class Splitting:
    """The DataModules' options of these names.

    Attributes:
        search_fraction: None unless the train set is divided between the weights and the architecture.
        trains_on_unlabelled: whether images with no labels are the train set, if there is nothing else.
    """

    val_size: int | float | str
    seed: int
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
                raise ConfigError("The dataset has a validation and a test split already. Leave val_size unset.")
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
        if size := self._held_out(stored):
            splits["train"], splits["val"] = _hold_out(whole, _count_of("val_size", size, total), self.seed)
        if self.subset_fraction < 1:
            count = max(1, math.ceil(self.subset_fraction * len(splits["train"].ids) - 1e-9))
            _, splits["train"] = _hold_out(splits["train"], count, self.seed + 1)
        return splits

    def kept_classes(self, found: list[str]) -> list[str]:
        if self.subset_classes is None:
            return found
        checks.integer("subset_classes", self.subset_classes, 1, len(found))
        places = shuffled(np.arange(len(found)), "classes", self.seed)[: self.subset_classes]
        return [found[place] for place in sorted(places)]

    def _held_out(self, stored: Sequence[str]) -> int | float:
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
    return split.changed(ids=split.ids[~held]), split.changed(ids=split.ids[held])


def _stratified_rows(strata: Ids, count: int, seed: int) -> Ids:
    rows = shuffled(np.arange(len(strata)), "split", seed)
    by_stratum = rows[np.argsort(strata[rows], kind="stable")]
    # Evenly spaced picks give every stratum its share to within one sample, and exactly `count` in all.
    return by_stratum[(2 * np.arange(count) + 1) * len(strata) // (2 * count)]
