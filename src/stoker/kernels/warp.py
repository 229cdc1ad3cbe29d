"""Affine warps with Pillow's arithmetic, from one 3 x H x W image to another.

`matrix` is (a, b, c, d, e, f): the output pixel centre (x, y) reads the input at (ax + by + c, dx + ey + f).
"""

import math

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.compiler import subroutine

Image = NDArray[np.uint8]


@subroutine
def _fixed_point(value: float) -> int:
    return math.floor(value * 65536.0 + 0.5)


@subroutine
def warp_nearest(image: Image, matrix: NDArray[np.float64], fill: NDArray[np.uint8], out: Image) -> None:
    _, height, width = image.shape
    source, target = image.reshape(3, height * width), out.reshape(3, height * width)
    red, green, blue = fill[0], fill[1], fill[2]
    a, b, d, e = _fixed_point(matrix[0]), _fixed_point(matrix[1]), _fixed_point(matrix[3]), _fixed_point(matrix[4])
    c = _fixed_point(matrix[2] + matrix[0] * 0.5 + matrix[1] * 0.5)
    f = _fixed_point(matrix[5] + matrix[3] * 0.5 + matrix[4] * 0.5)
    for y in range(height):
        for x in range(width):
            # As unsigned numbers, negative coordinates are too large as well.
            column, row = np.uint64((a * x + b * y + c) >> 16), np.uint64((d * x + e * y + f) >> 16)
            at = np.uint64(y * width + x)
            if column < np.uint64(width) and row < np.uint64(height):
                origin = row * np.uint64(width) + column
                target[0, at], target[1, at], target[2, at] = source[0, origin], source[1, origin], source[2, origin]
            else:
                target[0, at], target[1, at], target[2, at] = red, green, blue


@subroutine
def _between(before: float, left: float, right: float, after: float, share: float, cubic: bool) -> float:
    """The value `share` of the way from `left` to `right`."""
    if not cubic:
        return left + (right - left) * share
    square, cube = 2 * (before - left) + right - after, left - before - right + after
    return left + share * (right - before + share * (square + share * cube))


@subroutine
def _taps(first: int, size: int) -> tuple[np.uint64, ...]:
    last = size - 1
    return (
        np.uint64(max(first - 1, 0)),
        np.uint64(max(first, 0)),
        np.uint64(min(first + 1, last)),
        np.uint64(min(first + 2, last)),
    )


@subroutine
def _along_row(
    image: Image, channel: int, row: np.uint64, columns: tuple[np.uint64, ...], share: float, cubic: bool
) -> float:
    if share == 0:  # a shear along the other axis
        return np.float64(image[channel, row, columns[1]])
    before, left = np.float64(image[channel, row, columns[0]]), np.float64(image[channel, row, columns[1]])
    right, after = np.float64(image[channel, row, columns[2]]), np.float64(image[channel, row, columns[3]])
    return _between(before, left, right, after, share, cubic)


@subroutine
def warp_smooth(image: Image, matrix: NDArray[np.float64], cubic: bool, fill: NDArray[np.uint8], out: Image) -> None:
    """Bicubic or bilinear."""
    _, height, width = image.shape
    for y in range(height):
        for x in range(width):
            across = matrix[0] * (x + 0.5) + matrix[1] * (y + 0.5) + matrix[2]
            down = matrix[3] * (x + 0.5) + matrix[4] * (y + 0.5) + matrix[5]
            if not (0 <= across < width and 0 <= down < height):
                for channel in range(3):
                    out[channel, y, x] = fill[channel]
                continue
            column, row = math.floor(across - 0.5), math.floor(down - 0.5)
            across, down = across - 0.5 - column, down - 0.5 - row
            columns, rows = _taps(column, width), _taps(row, height)
            for channel in range(3):
                value = _along_row(image, channel, rows[1], columns, across, cubic)
                if down != 0:
                    before = _along_row(image, channel, rows[0], columns, across, cubic) if cubic else 0.0
                    below = _along_row(image, channel, rows[2], columns, across, cubic)
                    after = _along_row(image, channel, rows[3], columns, across, cubic) if cubic else 0.0
                    value = _between(before, value, below, after, down, cubic)
                out[channel, y, x] = np.uint8(min(max(value, 0.0), 255.0))
