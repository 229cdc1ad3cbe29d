"""A user's own arrays."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from stoker.datamodules.base import StokerDataModule
from stoker.datamodules.splits import Split
from stoker.errors import ConfigError
from stoker.sources.arrays import ArraySource
from stoker.sources.user_arrays import channel_statistics, checked_source
from stoker.transforms import RandomCrop, RandomHorizontalFlip
from stoker.transforms.base import Traits, Transform

MAX_CLASSES = 10_000_000


class ArrayDataModule(StokerDataModule):
    """Images in memory. The standard geometry pads by an eighth of the shorter side, crops and flips.

    Args:
        images: uint8, as an array or a tensor: N x H x W x 3, N x 3 x H x W, or grey with one channel or none.
        labels: whole numbers from 0.
        val_images, val_labels, test_images, test_labels: likewise, of the same height and width.
        class_names: by label. By default the numbers up to the highest label.
        channels_first: needed only if the shape allows both readings.
        options: those of `StokerDataModule`. The dataset's statistics are measured on `images`.
    """

    def __init__(
        self,
        images: ArrayLike,
        labels: ArrayLike,
        *,
        val_images: ArrayLike | None = None,
        val_labels: ArrayLike | None = None,
        test_images: ArrayLike | None = None,
        test_labels: ArrayLike | None = None,
        class_names: Sequence[str] | None = None,
        channels_first: bool | None = None,
        **options: Any,
    ) -> None:
        train = checked_source("", images, labels, channels_first)
        self._sources: dict[str, ArraySource] = {"train": train}
        for name, pair in {"val": (val_images, val_labels), "test": (test_images, test_labels)}.items():
            if any(part is not None for part in pair):
                self._sources[name] = checked_source(f"{name}_", *pair, channels_first)
                if self._sources[name].size != train.size:
                    raise ConfigError(f"{name}_images are {self._sources[name].size}, but images are {train.size}.")
        highest = max(int(source.labels.max()) for source in self._sources.values())
        limit = MAX_CLASSES if class_names is None else len(class_names)
        if highest >= limit:
            raise ConfigError(f"There is a label {highest}, but at most {limit:,} classes. Number the classes from 0.")
        self._class_names = [str(name) for name in (range(highest + 1) if class_names is None else class_names)]
        mean, std = channel_statistics(train.images)
        self._traits = Traits(
            size=train.size, policy="cifar10" if min(train.size) <= 64 else "imagenet", mean=mean, std=std
        )
        super().__init__(**options)
        if self.val_size and "val" in self._sources:
            raise ConfigError("Give val_images or val_size, not both.")

    @property
    def class_names(self) -> list[str]:
        return self._class_names

    @property
    def split_names(self) -> tuple[str, ...]:
        return tuple(
            name for name in ("train", "val", "test") if name in self._sources or (name == "val" and self.val_size)
        )

    def _origin(self) -> str:
        return "arrays in memory"

    def __str__(self) -> str:
        for name in self.split_names:
            self.samples(name)  # which reads nothing
        return super().__str__()

    def _standard_geometry(self, aug: list[Transform]) -> list[Transform]:
        return [RandomCrop(padding=min(self._traits.size) // 8), RandomHorizontalFlip()]

    def _read_splits(self, name: str) -> dict[str, Split]:
        if name != "train" and name in self._sources:
            return {name: Split.whole(self._sources[name])}
        return Split.whole(self._sources["train"]).with_validation(self.val_size, self.split_seed)
