"""Channel statistics."""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.compiler import kernel


@kernel
def channel_moments(values: NDArray[np.uint8], out: NDArray[np.float64]) -> None:
    """Set `out` (2 x 3) to each channel's mean and mean square, for flat interleaved pixels, as levels from 0 to 1."""
    pixels = values.size // 3
    for channel in range(3):
        total = squares = np.int64(0)
        for at in range(pixels):
            level = np.int64(values[np.uint64(3 * at + channel)])
            total, squares = total + level, squares + level * level
        out[0, channel], out[1, channel] = total / (255 * pixels), squares / (255 * 255 * pixels)
