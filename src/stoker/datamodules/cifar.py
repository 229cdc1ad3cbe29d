"""CIFAR-10 and CIFAR-100."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stoker import checks
from stoker.datamodules.base import StokerDataModule
from stoker.datamodules.loaders import Device, Request, Sharding
from stoker.datamodules.splits import Split, count_of
from stoker.errors import ConfigError, DataError
from stoker.loading.loader import Loader
from stoker.loading.streams import PairedStream, Stream
from stoker.sources.cifar import CIFAR10, CIFAR100, OFFICIAL_MIRROR
from stoker.sources.cifar_formats import IMAGE_SHAPE, Version
from stoker.sources.demo import DEMO, write_demo
from stoker.storage import cache_folder, data_folder, user_path
from stoker.transforms import AutoAugment, RandomCrop, RandomHorizontalFlip
from stoker.transforms.base import Traits, Transform

DATASETS = {dataset.name: dataset for dataset in (CIFAR10, CIFAR100, DEMO)}


class CIFARDataModule(StokerDataModule):
    """CIFAR, held in memory. The standard geometry pads by 4, crops to 32 x 32 and flips.

    Args:
        root: the dataset's folder or archive, or the folder that holds it. By default `STOKER_DATA`, or `data`.
        name: `cifar10`, `cifar100`, or `demo` for generated shapes, which go to the cache folder by default.
        split: `augment` trains on the train set. `search` divides it between the weights and the architecture.
        search_fraction: the part that trains the weights.
        stratified: whether the search halves share each class evenly, or follow the order of the files.
        paired: whether a search batch is {"weights": batch, "arch": batch}.
        download: whether to fetch a missing dataset into `root`.
        mirrors: URLs of the archive or of its folder, tried in turn. By default the official site.
        md5: the checksum that the download must have. By default the official archive's.
        options: those of `StokerDataModule`.
    """

    path_arguments = ("root",)

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        name: str = "cifar10",
        split: str = "augment",
        *,
        search_fraction: float = 0.5,
        stratified: bool = True,
        paired: bool = False,
        download: bool = True,
        mirrors: str | Sequence[str] | None = None,
        md5: str | None = None,
        **options: Any,
    ) -> None:
        self.name = checks.choice("name", name, DATASETS)
        self._dataset = DATASETS[name]
        default_root = cache_folder() if name == "demo" else data_folder()
        self.root = default_root if root is None else user_path(root)
        self.split = checks.choice("split", split, ("augment", "search"))
        self.search_fraction = checks.number("search_fraction", search_fraction, 0, 1)
        self.stratified = checks.flag("stratified", stratified)
        self.paired = checks.flag("paired", paired)
        self.download = checks.flag("download", download)
        mirrors = OFFICIAL_MIRROR if mirrors is None else mirrors
        self.mirrors = [str(mirror) for mirror in ([mirrors] if isinstance(mirrors, str) else mirrors)]
        self.md5 = self._dataset.md5 if md5 is None else str(md5)
        self._traits = Traits(size=IMAGE_SHAPE[1:], policy="cifar10", mean=self._dataset.mean, std=self._dataset.std)
        super().__init__(**options)
        self.hparams.pop("mirrors", None)  # a URL may hold a password, and checkpoints get shared

        if split == "augment" and paired:
            raise ConfigError("paired=true pairs the two halves of split=search. Set split=search too.")
        if split == "search" and self.val_size:
            raise ConfigError("split=search validates on its second half. Set search_fraction, not val_size.")
        if split == "search" and self.test_curve:
            raise ConfigError("split=search never reads the test set while fitting. Set test_curve=false.")

    @property
    def num_classes(self) -> int:
        """Known before the files are there."""
        return self._dataset.python.num_classes

    @cached_property
    def class_names(self) -> list[str]:
        version, folder = self._files
        return version.read_class_names(folder)

    @property
    def split_names(self) -> tuple[str, ...]:
        if self.split == "search":
            return "train", "arch", "val", "test"
        return ("train", "val", "test") if self.val_size else ("train", "test")

    @property
    def tests_after_fit(self) -> bool:
        return self.split != "search"

    def prepare_data(self) -> None:
        """Download, generate or unpack whatever is missing. Any number of processes may call it at once."""
        _ = self._files

    @classmethod
    def saved_arguments(cls, checkpoint: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
        saved = super().saved_arguments(checkpoint, given)
        # Where there may be something to write, the checkpoint does not choose the place.
        left_out = {"mirrors", "md5", "download"}
        if saved.get("name") == "demo" or "download" in given or "name" in given:
            left_out.add("root")
        return {name: value for name, value in saved.items() if name not in left_out}

    def distrust_saved_arguments(self, given: Collection[str]) -> None:
        self.download = self.download and "download" in given

    def arch_dataloader(self, *, device: Device = None, shard: Sharding = True) -> Loader:
        """The second half of the search split, shuffled and augmented like the first."""
        return self._loader("arch", device, shard, training=True)

    def _origin(self) -> str:
        return f"{self.name} in {self.root}"

    def _stream(self, request: Request, length: int = 0) -> Stream:
        weights = super()._stream(request, length)
        if not (self.paired and request.training and request.split == "train"):
            return weights
        return PairedStream(weights=weights, arch=super()._stream(replace(request, split="arch"), weights.order.length))

    def _standard_geometry(self, aug: list[Transform]) -> list[Transform]:
        # CDARTS pads with its policy's grey.
        fills = [policy.fill for policy in aug if isinstance(policy, AutoAugment) and policy.variant == "cdarts"]
        return [RandomCrop(padding=4, fill=fills[0] if fills else 0), RandomHorizontalFlip()]

    def _read_splits(self, name: str) -> dict[str, Split]:
        version, folder = self._files
        whole = Split.whole(version.read_images(folder, train=name != "test"))
        total = len(whole.ids)
        if name == "test":
            return {"test": whole}
        if self.split == "search":
            second_size = total - count_of("search_fraction", self.search_fraction, total)
            first, second = whole.hold_out(second_size, self.split_seed, stratified=self.stratified)
            return {"train": first, "arch": second, "val": second}
        return whole.with_validation(self.val_size, self.split_seed)

    @cached_property
    def _files(self) -> tuple[Version, Path]:
        try:
            found = self._dataset.find(self.root) or self._dataset.find(self._fetch())
        except OSError as error:
            raise DataError(
                f"Cannot read {error.filename}: {error.strerror}.\nCheck root and its permissions."
            ) from error
        assert found is not None
        return found

    def _fetch(self) -> Path:
        """Returns where to look afterwards."""
        if self._dataset is DEMO:
            write_demo(self.root)
            return self.root
        archive = self.root / self._dataset.python.archive
        remedy = f"Put {OFFICIAL_MIRROR}{archive.name} at {archive}, or set root to the folder that has it."
        if not self.download:
            raise DataError(
                f"There is no {self.name} in {self.root}, and download is off.\n{remedy} Or set download=true."
            )
        from stoker.sources.download import download  # its imports would slow every start

        return download(archive, self.mirrors, self.md5, remedy)
