"""Take images and labels in the shapes that people keep them in."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.errors import ConfigError
from stoker.sources.arrays import ArraySource


def checked_source(prefix: str, images: Any, labels: Any, channels_first: bool | None) -> ArraySource:
    """`prefix` starts the arguments' names in messages."""
    if images is None or labels is None:
        raise ConfigError(f"Give both {prefix}images and {prefix}labels.")
    try:
        images, labels = np.asarray(images), np.asarray(labels)
    except ValueError as error:
        raise ConfigError(f"{prefix}images and {prefix}labels must each have one shape: {error}") from error
    if images.dtype != np.uint8:
        raise ConfigError(f"{prefix}images must be uint8 in 0-255, not {images.dtype}.")
    if labels.ndim == 2 and labels.shape[1] == 1:  # as Keras and MATLAB keep them
        labels = labels[:, 0]
    if (
        labels.ndim != 1
        or labels.dtype.kind not in "iubf"
        or not (np.isfinite(labels) & (labels >= 0)).all()
        or (labels % 1).any()
    ):
        raise ConfigError(
            f"{prefix}labels must be one whole number from 0 for each image. Take the argmax of one-hot rows."
        )
    planes = _planar(f"{prefix}images", images, channels_first)
    if len(planes) != len(labels):
        raise ConfigError(f"There are {len(planes)} {prefix}images but {len(labels)} {prefix}labels.")
    return ArraySource(planes, labels.astype(np.int64))


def _planar(name: str, images: NDArray[np.uint8], channels_first: bool | None) -> NDArray[np.uint8]:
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


def channel_statistics(images: NDArray[np.uint8]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and std of each channel of N x 3 x H x W, for values in [0, 1]. A constant channel gets a std of 1."""
    counts = np.zeros((3, 256))
    for part in np.array_split(images, images.size // 2**24 + 1):
        counts += [torch.from_numpy(part[:, channel].flatten()).bincount(minlength=256).numpy() for channel in range(3)]
    shares, levels = counts / counts.sum(1, keepdims=True), np.arange(256) / 255
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1))
    return tuple(mean.tolist()), tuple(np.where(std > 0, std, 1).tolist())
