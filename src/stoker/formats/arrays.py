"""Take images and labels in the shapes that people keep them in."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker.errors import ConfigError
from stoker.formats.dataset import Dataset, Split
from stoker.stores.arrays import Arrays
from stoker.targets.base import Field
from stoker.targets.classes import Classes, ClassSets
from stoker.targets.reading import has_text, reading_of
from stoker.targets.values import Column, Numbers

Parts = tuple[ArrayLike | None, Any, Mapping[str, ArrayLike] | None]  # images, labels and columns


class ArrayDataset(Dataset):
    """Arrays for train, and perhaps for val and test. The arguments are those of `ArrayDataModule`."""

    description = "arrays"

    def __init__(
        self, given: Mapping[str, Parts], task: str | None, names: Sequence[str] | None, channels_first: bool | None
    ) -> None:
        splits: dict[str, Split] = {}
        self.images: dict[str, Arrays] = {}
        has_labels = given["train"][1] is not None
        for name, (images, labels, columns) in given.items():
            prefix = "" if name == "train" else f"{name}_"
            if name != "train" and images is None and labels is None:
                continue
            if images is None or (labels is not None) != has_labels:
                raise ConfigError(f"Give both {prefix}images and {prefix}labels, or no labels at all.")
            store = self.images[name] = Arrays(
                _planar(f"{prefix}images", _array(f"{prefix}images", images), channels_first)
            )
            if store.size != self.images["train"].size:
                raise ConfigError(f"{name}_images are {store.size}, but images are {self.images['train'].size}.")
            target = None if labels is None else _target(f"{prefix}labels", labels, task, names)
            if target is not None and len(target) != len(store):
                raise ConfigError(f"There are {len(store)} {prefix}images but {len(target)} {prefix}labels.")
            task = task if target is None else target.task
            splits[name] = Split(store, target, {key: Column(values) for key, values in (columns or {}).items()})
        super().__init__(splits, max((split.target.names for split in splits.values()), key=len))


def _array(name: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ConfigError(f"{name} must have one shape: {error}") from error


def _target(name: str, labels: ArrayLike, task: str | None, names: Sequence[str] | None) -> Field:
    if isinstance(labels, list | tuple) and any(isinstance(row, set | frozenset | list | tuple) for row in labels):
        rows = [row for row in labels if isinstance(row, set | frozenset | list | tuple)]
        if len(set(map(len, rows))) > 1 or isinstance(rows[0], set | frozenset) or has_text(rows):
            return reading_of(labels, task, names).field(labels)
    values = _array(name, labels)
    if values.ndim == 2 and values.shape[1] == 1 and task != "multilabel":  # as Keras and MATLAB keep them
        values = values[:, 0]
    is_numeric = values.dtype.kind in "iubf"
    if values.ndim == 1 and task is None:
        has_fractions = is_numeric and np.isfinite(values).all() and (values % 1).any()
        task = "regression" if has_fractions else "classification"
    if task == "classification":
        if values.ndim != 1 or not is_numeric or not (np.isfinite(values) & (values >= 0)).all() or (values % 1).any():
            raise ConfigError(
                f"{name} must be one whole number from 0 for each image. Take the argmax of one-hot rows, and set "
                "task=regression for measures."
            )
        return Classes(values, names)
    reading = reading_of(list(np.unique(values, axis=0)), task, names) if is_numeric and values.ndim else None
    if reading is None:
        raise ConfigError(f"{name} must hold numbers for each image, not {values.dtype} {values.shape}.")
    if reading.task == "regression":
        return Numbers(values, names)
    return ClassSets.from_flags(values, names) if reading.as_flags else reading.field(list(values))


def _planar(name: str, images: NDArray[np.uint8], channels_first: bool | None) -> NDArray[np.uint8]:
    if images.dtype != np.uint8:
        raise ConfigError(f"{name} must be uint8 in 0-255, not {images.dtype}.")
    shape = images.shape
    if images.ndim == 3:
        images, channels_first = images[:, None], True
    readings = [first for first in (True, False) if images.ndim == 4 and images.shape[1 if first else 3] in (1, 3)]
    readings = [first for first in readings if channels_first in (None, first)]
    if not readings or not images.size:
        raise ConfigError(f"{name} must be N x H x W x 3, N x 3 x H x W or N x H x W, and not empty; not {shape}.")
    if len(readings) > 1:
        raise ConfigError(f"{name} of shape {shape} could have its channels first or last. Set channels_first.")
    images = images if readings[0] else images.transpose(0, 3, 1, 2)
    return images if images.shape[1] == 3 else images.repeat(3, 1)
