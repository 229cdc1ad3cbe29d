"""Cut windows out of planar images."""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.compiler import kernel, subroutine
from stoker.kernels.runs import copy_rows, fill_run, prefetch


@subroutine
def copy_window(
    image: NDArray[np.uint8], top: int, left: int, mirrored: bool, fill: NDArray[np.uint8], out: NDArray[np.uint8]
) -> None:
    """Copy the window of `image` (3 x H x W) at (top, left) to `out` (3 x h x w), with `fill` where it overhangs."""
    _, height, width = image.shape
    _, out_height, out_width = out.shape
    first_row, first_column = max(top, 0), max(left, 0)
    rows = min(top + out_height, height) - first_row
    columns = min(left + out_width, width) - first_column
    margin = out_width - columns - (first_column - left) if mirrored else first_column - left
    source, target = image.reshape(image.size), out.reshape(out.size)
    for channel in range(3):
        plane = channel * out_height * out_width
        if rows < out_height or columns < out_width:
            fill_run(target, plane, out_height * out_width, fill[channel])
        start = (channel * height + first_row) * width + first_column
        at = plane + (first_row - top) * out_width + margin
        copy_rows(source, start, width, target, at, out_width, rows, columns, mirrored)


@kernel
def copy_windows(
    images: NDArray[np.uint8],
    ids: NDArray[np.int64],
    tops: NDArray[np.int64],
    lefts: NDArray[np.int64],
    mirrored: NDArray[np.bool_],
    fill: NDArray[np.uint8],
    out: NDArray[np.uint8],
) -> None:
    """Gather one window from each of `images[ids]` into `out` (N x 3 x h x w)."""
    for row in range(len(ids)):
        # The processor cannot guess a shuffled order, and a small image is over before its own prefetching starts.
        upcoming = images[ids[min(row + 1, len(ids) - 1)]]
        for offset in range(0, min(upcoming.size, 4096), 64):
            prefetch(upcoming, offset)
        copy_window(images[ids[row]], tops[row], lefts[row], mirrored[row], fill, out[row])


@kernel
def copy_in_tiles(view: NDArray[np.uint8], canvas: NDArray[np.uint8], top: int, left: int) -> None:
    """Copy an H x W x 3 view with any strides to (top, left). Tiles keep a rotated image's reads in the cache."""
    (height, width, _), out = view.shape, canvas[top:, left:]
    for first_row in range(0, height, 32):
        for first_column in range(0, width, 32):
            for y in range(np.uint64(first_row), np.uint64(min(first_row + 32, height))):
                for x in range(np.uint64(first_column), np.uint64(min(first_column + 32, width))):
                    out[y, x, 0], out[y, x, 1], out[y, x, 2] = view[y, x, 0], view[y, x, 1], view[y, x, 2]
