"""The host's versions of the two primitives in `stoker.transforms.floats`."""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.compiler import kernel


@kernel
def scale_planes(
    planes: NDArray[np.uint8], scale: NDArray[np.float32], shift: NDArray[np.float32], out: NDArray[np.float32]
) -> None:
    """out = planes * scale + shift, for N x 3 x (H * W) planes and one term for each channel."""
    for row in range(len(planes)):
        for channel in range(3):
            factor, offset = scale[channel], shift[channel]
            for at in range(planes.shape[2]):
                out[row, channel, at] = np.float32(planes[row, channel, at]) * factor + offset


@kernel
def zero_boxes(images: NDArray[np.float32], boxes: NDArray[np.int64]) -> None:
    """Clear a box (top, left, bottom, right) in each of N x C x H x W images. It may overhang."""
    _, channels, height, width = images.shape
    for row in range(len(images)):
        top, left = max(boxes[row, 0], 0), max(boxes[row, 1], 0)
        bottom, right = min(boxes[row, 2], height), min(boxes[row, 3], width)
        for channel in range(channels):
            for y in range(top, bottom):
                for x in range(left, right):
                    images[row, channel, np.uint64(y), np.uint64(x)] = 0
