"""Cut windows out of planar images."""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.compiler import kernel, subroutine
from stoker.kernels.runs import copy_rows, fill_run, prefetch
from stoker.kernels.turns import Box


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


@subroutine
def reflect_around(out: NDArray[np.uint8], covered: Box, window: Box) -> None:
    """Fill the rest of a window of 3 x H x W by mirroring the box `covered`, which is not empty, about its edges."""
    top, left, bottom, right = covered
    for plane in out:
        for y in range(top, bottom):
            for x in range(window[1], left):
                plane[y, x] = plane[y, min(2 * left - x, right - 1)]
            for x in range(right, window[3]):
                plane[y, x] = plane[y, max(2 * right - 2 - x, left)]
        for y in range(window[0], window[2]):
            if not top <= y < bottom:
                source = plane[min(2 * top - y, bottom - 1) if y < top else max(2 * bottom - 2 - y, top)]
                for x in range(window[1], window[3]):
                    plane[y, x] = source[x]


@kernel
def copy_windows(
    images: NDArray[np.uint8],
    ids: NDArray[np.int64],
    tops: NDArray[np.int64],
    lefts: NDArray[np.int64],
    mirrored: NDArray[np.bool_],
    is_reflected: NDArray[np.bool_],
    fills: NDArray[np.uint8],
    out: NDArray[np.uint8],
) -> None:
    """Gather one window from each of `images[ids]` into `out` (N x 3 x h x w)."""
    (_, _, height, width), (_, _, out_height, out_width) = images.shape, out.shape
    for row in range(len(ids)):
        # The processor cannot guess a shuffled order, and a small image is over before its own prefetching starts.
        upcoming = images[ids[min(row + 1, len(ids) - 1)]]
        for offset in range(0, min(upcoming.size, 4096), 64):
            prefetch(upcoming, offset)
        copy_window(images[ids[row]], tops[row], lefts[row], mirrored[row], fills[row], out[row])
        if is_reflected[row]:
            top, left = -tops[row], out_width - width + lefts[row] if mirrored[row] else -lefts[row]
            covered = max(top, 0), max(left, 0), min(top + height, out_height), min(left + width, out_width)
            reflect_around(out[row], covered, (np.int64(0), np.int64(0), out_height, out_width))


@kernel
def copy_in_tiles(view: NDArray[np.uint8], canvas: NDArray[np.uint8], top: int, left: int) -> None:
    """Copy an H x W x 3 view with any strides to (top, left). Tiles keep a rotated image's reads in the cache."""
    (height, width, _), out = view.shape, canvas[top:, left:]
    for first_row in range(0, height, 32):
        for first_column in range(0, width, 32):
            for y in range(np.uint64(first_row), np.uint64(min(first_row + 32, height))):
                for x in range(np.uint64(first_column), np.uint64(min(first_column + 32, width))):
                    out[y, x, 0], out[y, x, 1], out[y, x, 2] = view[y, x, 0], view[y, x, 1], view[y, x, 2]
