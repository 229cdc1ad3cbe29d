"""CIFAR-10 and CIFAR-100."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from stoker import checks
from stoker.datamodules.base import StokerDataModule
from stoker.datamodules.contents import Contents
from stoker.datamodules.feeds import Device, Sharding
from stoker.datamodules.options import PathLike
from stoker.datamodules.recipes import PadAndCrop
from stoker.errors import ConfigError, DataError
from stoker.formats.cifar.dataset import CIFAR10, CIFAR100, OFFICIAL_MIRROR, Cifar, CifarDataset
from stoker.formats.cifar.versions import IMAGE_SHAPE
from stoker.formats.demo import DEMO, write_demo
from stoker.formats.opening import as_it_is
from stoker.loading.loader import Loader
from stoker.storage import cache_folder, data_folder
from stoker.stores.roots import Root, user_root
from stoker.tasks.images import IMAGE_TASKS
from stoker.transforms.base import Traits

DATASETS = {dataset.name: dataset for dataset in (CIFAR10, CIFAR100, DEMO)}


@dataclass
class _Fetcher:
    """Puts a missing dataset into `root`, and returns where to look for it."""

    cifar: Cifar
    root: Root
    may_download: bool
    mirrors: list[str]
    md5: str

    def __call__(self) -> Path:
        if not isinstance(self.root, Path):
            raise DataError(f"{self.root} does not hold {self.cifar.name}.\nCheck root and name.")
        if self.cifar == DEMO:
            write_demo(self.root)
            return self.root
        archive = self.root / self.cifar.python.archive
        remedy = f"Put {OFFICIAL_MIRROR}{archive.name} at {archive}, or set root to the folder that has it."
        if not self.may_download:
            raise DataError(
                f"There is no {self.cifar.name} in {self.root}, and download is off.\n{remedy} Or set download=true."
            )
        from stoker.stores.download import download  # its imports would slow every start

        return download(archive, self.mirrors, self.md5, remedy)


@dataclass(eq=False, repr=False)
class CIFARDataModule(StokerDataModule):
    """CIFAR, held in memory. The standard geometry pads by 4, crops to 32 x 32 and flips.

    Args:
        root: the dataset's folder or archive, the folder that holds it, or its `hf://` URL. By default `STOKER_DATA`,
            or `data`.
        name: `cifar10`, `cifar100`, or `demo` for generated shapes, which go to the cache folder by default.
        split: `augment` trains on the train set. `search` divides it between the weights and the architecture.
        search_fraction: the part that trains the weights.
        stratified: whether the search halves share each class evenly, or follow the order of the files.
        paired: whether a search batch is {"weights": batch, "arch": batch}.
        download: whether to fetch a missing dataset into `root`.
        mirrors: URLs of the archive or of its folder, tried in turn. By default the official site.
        md5: the checksum that the download must have. By default the official archive's.
    """

    root: PathLike | Root | None = None
    name: str = "cifar10"
    split: str = "augment"
    _: KW_ONLY
    search_fraction: float = 0.5
    stratified: bool = True
    paired: bool = False
    download: bool = True
    mirrors: str | Sequence[str] | None = None
    md5: str | None = None

    data_arguments = ("root",)
    written_arguments = ("mirrors", "md5", "download")

    def __post_init__(self) -> None:
        cifar = DATASETS[checks.choice("name", self.name, DATASETS)]
        self.root = root = user_root(self.root or (cache_folder() if cifar is DEMO else data_folder()))
        checks.flags(self, "stratified", "paired", "download")
        fraction = checks.number("search_fraction", self.search_fraction, 0, 1)
        is_search = checks.choice("split", self.split, ("augment", "search")) == "search"
        if self.paired and not is_search:
            raise ConfigError("paired=true pairs the two halves of split=search. Set split=search too.")
        if is_search and (self.val_size or self.folds or self.fold is not None or self.group_by):
            raise ConfigError("split=search validates on its second half. Set search_fraction, not val_size or folds.")
        if is_search and self.test_curve:
            raise ConfigError("split=search never reads the test set while fitting. Set test_curve=false.")

        mirrors = OFFICIAL_MIRROR if self.mirrors is None else self.mirrors
        urls = [str(mirror) for mirror in ([mirrors] if isinstance(mirrors, str) else mirrors)]
        self._fetcher = _Fetcher(cifar, root, self.download, urls, cifar.md5 if self.md5 is None else str(self.md5))
        contents = Contents(
            open_dataset=partial(as_it_is, CifarDataset(cifar, root, self._fetcher)),
            splitting=self._splitting(search_fraction=fraction if is_search else None, stratified=self.stratified),
            tasks=IMAGE_TASKS,
        )
        traits = Traits(size=IMAGE_SHAPE[1:], policy="cifar10", mean=cifar.mean, std=cifar.std)
        self._assemble(contents, PadAndCrop(traits=traits, padding=4), f"in {root}", paired=self.paired)
        self.hparams.pop("mirrors", None)  # a URL may hold a password, and checkpoints get shared

    def arch_dataloader(self, *, device: Device = None, shard: Sharding = True) -> Loader:
        """The second half of the search split, shuffled and augmented like the first."""
        return self.loaders.loader("arch", device, shard, training=True)

    @classmethod
    def saved_arguments(cls, checkpoint: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
        saved = super().saved_arguments(checkpoint, given)
        # Where there may be something to write, the checkpoint does not choose the place.
        if saved.get("name") == "demo" or "download" in given or "name" in given:
            saved.pop("root", None)
        return saved

    def distrust_saved_arguments(self, given: Collection[str]) -> None:
        super().distrust_saved_arguments(given)
        self.download = self._fetcher.may_download = self.download and "download" in given
