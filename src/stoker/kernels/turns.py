"""EXIF's eight orientations."""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.compiler import brief_kernel, routine

TILE = 32

Box = tuple[int, int, int, int]  # top, left, bottom, right, the last two exclusive


@brief_kernel
def turn_of(orientation: int) -> tuple[bool, int, int]:
    """Whether the stored axes are swapped, and then the steps, 1 or -1, along the rows and the columns."""
    return orientation >= 5, -1 if orientation in (3, 4, 7, 8) else 1, -1 if orientation in (2, 3, 6, 7) else 1


@brief_kernel
def stored_box(box: Box, stored_height: int, stored_width: int, orientation: int) -> Box:
    """Where a box of the upright image is in the stored one."""
    top, left, bottom, right = box
    is_swapped, row_step, column_step = turn_of(orientation)
    height, width = (stored_width, stored_height) if is_swapped else (stored_height, stored_width)
    top, bottom = (height - bottom, height - top) if row_step < 0 else (top, bottom)
    left, right = (width - right, width - left) if column_step < 0 else (left, right)
    return (left, top, right, bottom) if is_swapped else (top, left, bottom, right)


@routine
def turn_upright(
    stored: NDArray[np.uint8], stride: int, size: tuple[int, int], orientation: int, out: NDArray[np.uint8]
) -> None:
    """Write the upright image of this `size` into the corner of `out` (H x W x 3), in tiles that fit the cache.

    `stored` is flat RGB, in rows of `stride` bytes.
    """
    (height, width), (is_swapped, row_step, column_step) = size, turn_of(orientation)
    down, across = (3 * row_step, stride * column_step) if is_swapped else (stride * row_step, 3 * column_step)
    corner, target = -min(down, 0) * (height - 1) - min(across, 0) * (width - 1), out.reshape(out.size)
    for top in range(0, height, TILE):
        for left in range(0, width, TILE):
            for y in range(top, min(top + TILE, height)):
                for x in range(left, min(left + TILE, width)):
                    source, at = corner + y * down + x * across, 3 * (y * out.shape[1] + x)
                    for channel in range(3):
                        target[np.uint64(at + channel)] = stored[np.uint64(source + channel)]
