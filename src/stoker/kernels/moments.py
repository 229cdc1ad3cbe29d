"""Channel statistics."""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.compiler import kernel


@kernel
def add_moments(planes: NDArray[np.uint8], sums: NDArray[np.float64]) -> None:
    """Add to `sums` (2 x 3) each channel's mean and mean square in each of N x 3 x P images, as levels from 0 to 1."""
    pixels = planes.shape[2]
    for row in range(len(planes)):
        for channel in range(3):
            total = squares = np.int64(0)
            for at in range(pixels):
                level = np.int64(planes[row, channel, at])
                total, squares = total + level, squares + level * level
            sums[0, channel] += total / (255 * pixels)
            sums[1, channel] += squares / (255 * 255 * pixels)
