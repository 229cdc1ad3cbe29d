"""The CIFAR datasets (Krizhevsky, 2009), and how to find one under a folder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from stoker.errors import ConfigError, DataError
from stoker.formats.cifar.shards import CifarShards
from stoker.formats.cifar.versions import BinaryVersion, PythonVersion, Version
from stoker.formats.dataset import Dataset, Split
from stoker.stores.archives import unpacked
from stoker.stores.roots import Root, located
from stoker.targets.classes import Classes

OFFICIAL_MIRROR = "https://www.cs.toronto.edu/~kriz/"


@dataclass(frozen=True, kw_only=True)
class Cifar:
    """A dataset in CIFAR's formats. The statistics are those of the train set, for RGB values in [0, 1]."""

    name: str
    python: PythonVersion
    binary: BinaryVersion
    md5: str  # of the python version's archive, which is the one downloaded
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def find(self, root: Path) -> tuple[Version, Path] | None:
        """The version that `root` is or holds, and the folder of its files; None if there is no trace of one.

        A whole folder comes first, then an archive, then a folder that lacks files, so that reading it names them.
        """
        versions: list[Version] = [self.python, self.binary]
        folders = [(version, folder) for version in versions for folder in self._usual_folders(root, version)]
        if root.is_file():
            return self._unpack(root)
        if whole := _first_holding(all, folders):
            return whole
        for version in versions:
            # Safari takes the .gz off a download.
            for archive in (root / version.archive, root / version.archive.removesuffix(".gz")):
                if archive.is_file():
                    return self._unpack(archive)
        return _first_holding(any, folders)

    def _usual_folders(self, root: Path, version: Version) -> list[Path]:
        # Unpacking tools add a folder named after the archive.
        parents = (root, root / self.name, root / version.archive.removesuffix(".tar.gz"))
        return [root, *(parent / version.folder for parent in parents)]

    def _unpack(self, archive: Path) -> tuple[Version, Path]:
        folder = unpacked(archive, self.python.files + self.binary.files)
        if whole := _first_holding(all, [(self.python, folder), (self.binary, folder)]):
            return whole
        raise DataError(
            f"{archive} does not hold the files of {self.name} ({', '.join(self.python.files)}).\n"
            f"Check the dataset's name, or replace the archive with {OFFICIAL_MIRROR}{self.python.archive}."
        )


class CifarDataset(Dataset):
    """One of these datasets under a root. Its files are looked for when they are first needed.

    Args:
        fetch: puts missing files on disk, and returns where to look for them.
    """

    why_not_packed = "This dataset is held in memory, which is faster than any pack."

    def __init__(self, cifar: Cifar, root: Root, fetch: Callable[[], Path]) -> None:
        super().__init__({name: partial(self._read, name) for name in ("train", "test")})
        self._cifar, self._root, self._fetch = cifar, root, fetch
        self.description, self.task = cifar.name, "classification"

    @property
    def num_classes(self) -> int:
        return self._cifar.python.num_classes

    @cached_property
    def class_names(self) -> list[str]:
        if isinstance(self._files, CifarShards):
            return self._files.class_names
        version, folder = self._files
        return version.read_class_names(folder)

    def prepare(self) -> None:
        _ = self._files

    def _read(self, name: str) -> Split:
        if isinstance(self._files, CifarShards):
            store, labels = self._files.read_images(name)
        else:
            version, folder = self._files
            store, labels = version.read_images(folder, train=name == "train")
        return Split(store, Classes(labels, self.class_names))

    @cached_property
    def _files(self) -> tuple[Version, Path] | CifarShards:
        cifar, root = self._cifar, located(self._root)
        if not isinstance(root, Path):
            raise ConfigError(f"CIFAR is not read from {root}.\nSet mirrors to download it, or use data=images.")
        try:
            shards = partial(CifarShards.under, [root, root / cifar.name], cifar.python.label_key, self.num_classes)
            found = cifar.find(root) or shards() or cifar.find(self._fetch())
        except OSError as error:
            raise DataError(
                f"Cannot read {error.filename}: {error.strerror}.\nCheck root and its permissions."
            ) from error
        assert found is not None
        return found


def _first_holding(
    enough: Callable[[Iterable[bool]], bool], folders: list[tuple[Version, Path]]
) -> tuple[Version, Path] | None:
    """The first folder with `all`, or with `any`, of its version's files."""
    for version, folder in folders:
        if enough((folder / name).is_file() for name in version.files):
            return version, folder
    return None


CIFAR10 = Cifar(
    name="cifar10",
    python=PythonVersion(
        folder="cifar-10-batches-py",
        archive="cifar-10-python.tar.gz",
        train=tuple(f"data_batch_{number}" for number in range(1, 6)),
        test="test_batch",
        meta="batches.meta",
        num_classes=10,
        label_key="label",
    ),
    binary=BinaryVersion(
        folder="cifar-10-batches-bin",
        archive="cifar-10-binary.tar.gz",
        train=tuple(f"data_batch_{number}.bin" for number in range(1, 6)),
        test="test_batch.bin",
        meta="batches.meta.txt",
        num_classes=10,
        label_bytes=1,
    ),
    md5="c58f30108f718f92721af3b95e74349a",
    mean=(0.49139968, 0.48215827, 0.44653124),
    std=(0.24703233, 0.24348505, 0.26158768),
)

CIFAR100 = Cifar(
    name="cifar100",
    python=PythonVersion(
        folder="cifar-100-python",
        archive="cifar-100-python.tar.gz",
        train=("train",),
        test="test",
        meta="meta",
        num_classes=100,
        label_key="fine_label",
    ),
    binary=BinaryVersion(
        folder="cifar-100-binary",
        archive="cifar-100-binary.tar.gz",
        train=("train.bin",),
        test="test.bin",
        meta="fine_label_names.txt",
        num_classes=100,
        label_bytes=2,
    ),
    md5="eb9058c3a382ffc7106e4002c42a8d85",
    mean=(0.50707516, 0.48654887, 0.44091784),
    std=(0.26733429, 0.25643846, 0.27615047),
)
