"""What a DataModule knows about its data, apart from how it loads it."""

import zlib
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from stoker import checks
from stoker.datamodules.splits import Split
from stoker.errors import ConfigError

_REMEDIES = {
    "train": " Set root to a folder that holds labelled images to train on.",
    "val": " Set val_size to hold one out of the train set.",
    "test": " Score its val split instead, with mode=validate.",
}


class Contents(ABC):
    """Classes and splits. Each split is read when it is first needed."""

    @property
    @abstractmethod
    def class_names(self) -> list[str]:
        """By label."""

    @property
    @abstractmethod
    def split_names(self) -> tuple[str, ...]:
        """Which of train, arch, val, test and unlabelled it has."""

    @abstractmethod
    def _read_splits(self, name: str) -> dict[str, Split]:
        """The split `name`, and those that come out of the same files."""

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def split_sizes(self) -> dict[str, int]:
        return {name: len(self.samples(name).ids) for name in self.split_names}

    @property
    def tests_after_fit(self) -> bool:
        return "test" in self.split_names

    def file_name(self, sample_id: int, split: str = "train") -> str:
        """The file of the sample that has this id in the batches of `split`."""
        source = self.samples(split).source
        return source.file_name(checks.integer("sample_id", int(sample_id), 0, len(source) - 1))

    @cached_property
    def _splits(self) -> dict[str, Split]:
        return {}

    def samples(self, name: str) -> Split:
        """A split's source, and the ids in it."""
        if name not in self.split_names:
            remedy = self._remedy_for_missing(name)
            raise ConfigError(f"This DataModule has no {name} split, only {', '.join(self.split_names)}.{remedy}")
        if name not in self._splits:
            self._splits.update(self._read_splits(name))
        return self._splits[name]

    def _remedy_for_missing(self, split: str) -> str:
        return _REMEDIES.get(split, "")

    def _identity(self) -> dict[str, Any]:
        """What must be the same for a run to be resumed."""
        return self._identity_of(self.samples("train"))

    def _identity_of(self, train: Split) -> dict[str, Any]:
        source, ids = train
        return {
            "classes": self.class_names,
            "dataset": source.fingerprint(),
            "split": f"{len(ids)} train samples, checksum {zlib.crc32(ids.tobytes()):08x}",
        }
