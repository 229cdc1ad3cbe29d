"""The mean and deviation of each channel."""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.moments import add_moments


class Moments:
    """Sums over images, each of which counts alike."""

    def __init__(self) -> None:
        self.images = 0
        self._sums = np.zeros((2, 3))

    def add(self, images: NDArray[np.uint8]) -> None:
        """Take in N x 3 x H x W, which may be a view."""
        planes = images.reshape(len(images), 3, -1).view()
        planes.flags.writeable = False  # so that the kernel is compiled for one kind of array
        add_moments(planes, self._sums)
        self.images += len(images)

    def merge(self, other: "Moments") -> None:
        self._sums += other._sums
        self.images += other.images

    def mean_and_std(self) -> tuple[list[float], list[float]]:
        """For values in [0, 1]."""
        mean, squares = self._sums / self.images
        return mean.tolist(), np.sqrt(np.maximum(squares - mean**2, 0)).tolist()
