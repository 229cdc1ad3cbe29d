"""The python and binary versions of CIFAR: which files they have, and how to read them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.errors import DataError
from stoker.formats.cifar.pickles import load_record
from stoker.stores.arrays import Arrays

IMAGE_SHAPE = (3, 32, 32)
IMAGE_BYTES = 3 * 32 * 32

Rows = tuple[NDArray[np.uint8], NDArray[Any], list[str]]


@dataclass(frozen=True, kw_only=True)
class Version(ABC):
    """One way in which a CIFAR dataset is published."""

    folder: str
    archive: str
    train: tuple[str, ...]
    test: str
    meta: str
    num_classes: int

    @property
    def files(self) -> tuple[str, ...]:
        return (*self.train, self.test, self.meta)

    def read_class_names(self, folder: Path) -> list[str]:
        with _explained(folder / self.meta, self.archive):
            names = self._read_names(folder / self.meta)
            if len(names) != self.num_classes:
                raise ValueError(f"it names {len(names)} classes, not {self.num_classes}")
        return names

    def read_images(self, folder: Path, *, train: bool) -> tuple[Arrays, NDArray[np.int64]]:
        """The train or the test images, and their labels."""
        parts = [self._read_checked(folder / name) for name in (self.train if train else [self.test])]
        images = np.concatenate([rows for rows, _, _ in parts]).reshape(-1, *IMAGE_SHAPE)
        labels = np.concatenate([labels for _, labels, _ in parts]).astype(np.int64)
        return Arrays(images, [name for _, _, names in parts for name in names]), labels

    def _read_checked(self, path: Path) -> Rows:
        with _explained(path, self.archive):
            rows, labels, names = self._read_rows(path)
            if rows.dtype != np.uint8 or rows.shape[1:] != (IMAGE_BYTES,):
                raise ValueError(f"its images are {rows.dtype} {rows.shape}, not uint8 rows of {IMAGE_BYTES}")
            if len(rows) == 0:
                raise ValueError("it holds no images")
            if labels.shape != (len(rows),) or labels.dtype.kind not in "iu":
                raise ValueError(f"it has {labels.size} {labels.dtype} labels for {len(rows)} images")
            wrong = np.flatnonzero((labels < 0) | (labels >= self.num_classes))
            if len(wrong):
                raise ValueError(f"image {wrong[0]} has label {labels[wrong[0]]}, outside 0-{self.num_classes - 1}")
        if len(names) != len(rows):
            names = [f"{path.name}#{row}" for row in range(len(rows))]
        return rows, labels, names

    @abstractmethod
    def _read_rows(self, path: Path) -> Rows:
        """Pixels (N x 3072), labels, and file names if it has them."""

    @abstractmethod
    def _read_names(self, path: Path) -> list[str]: ...


@dataclass(frozen=True, kw_only=True)
class PythonVersion(Version):
    label_key: str

    def _read_rows(self, path: Path) -> Rows:
        record = load_record(path)
        return np.asarray(record["data"]), np.asarray(record[f"{self.label_key}s"]), record.get("filenames", [])

    def _read_names(self, path: Path) -> list[str]:
        return [str(name) for name in load_record(path)[f"{self.label_key}_names"]]


@dataclass(frozen=True, kw_only=True)
class BinaryVersion(Version):
    label_bytes: int  # CIFAR-100 has the coarse label and then the fine one

    def _read_rows(self, path: Path) -> Rows:
        contents, record_bytes = np.fromfile(path, np.uint8), self.label_bytes + IMAGE_BYTES
        if len(contents) % record_bytes:
            raise ValueError(f"its {len(contents):,} bytes are not a whole number of {record_bytes:,}-byte records")
        records = contents.reshape(-1, record_bytes)
        return records[:, self.label_bytes :], records[:, self.label_bytes - 1], []

    def _read_names(self, path: Path) -> list[str]:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


@contextmanager
def _explained(path: Path, archive: str) -> Iterator[None]:
    remedy = f"Restore it from {archive}, or remove {path.parent} to fetch the dataset again."
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.\n{remedy}") from error
    except KeyError as error:
        raise DataError(f"{path} is not a file of this dataset: it has no {error} entry.\n{remedy}") from error
    except (ValueError, TypeError) as error:
        raise DataError(f"{path} is cut off, damaged or not a CIFAR file: {error}.\n{remedy}") from error
