"""Affine warps with Pillow's arithmetic, from one 3 x H x W image to another.

`matrix` is (a, b, c, d, e, f): the output pixel centre (x, y) reads the input at (ax + by + c, dx + ey + f).
"""

import math

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.borders import add_border
from stoker.kernels.compiler import routine, subroutine

Image = NDArray[np.uint8]
Words = NDArray[np.uint32]  # each holds four neighbouring levels, the first in its lowest byte
Shares = NDArray[np.float64]
BORDER = 2
WORD_ROWS = 5  # the places of a row's pixels, and four rows of taps


@subroutine
def _fixed_point(value: float) -> int:
    return math.floor(value * 65536.0 + 0.5)


@routine
def warp_nearest(image: np.ndarray, matrix: NDArray[np.float64], fill: np.ndarray, out: np.ndarray) -> None:
    """For C x H x W of any type, with a fill for each of the C."""
    channels, height, width = image.shape
    source, target = image.reshape(channels, height * width), out.reshape(channels, height * width)
    a, b, d, e = _fixed_point(matrix[0]), _fixed_point(matrix[1]), _fixed_point(matrix[3]), _fixed_point(matrix[4])
    c = _fixed_point(matrix[2] + matrix[0] * 0.5 + matrix[1] * 0.5)
    f = _fixed_point(matrix[5] + matrix[3] * 0.5 + matrix[4] * 0.5)
    for y in range(height):
        for x in range(width):
            # As unsigned numbers, negative coordinates are too large as well.
            column, row = np.uint64((a * x + b * y + c) >> 16), np.uint64((d * x + e * y + f) >> 16)
            at, is_inside = np.uint64(y * width + x), column < np.uint64(width) and row < np.uint64(height)
            origin = row * np.uint64(width) + column
            if channels == 1:
                target[0, at] = source[0, origin] if is_inside else fill[0]
            elif is_inside:
                target[0, at], target[1, at], target[2, at] = source[0, origin], source[1, origin], source[2, origin]
            else:
                target[0, at], target[1, at], target[2, at] = fill[0], fill[1], fill[2]


@subroutine
def _cubic(before: float, left: float, right: float, after: float, share: float) -> float:
    """The value `share` of the way from `left` to `right`."""
    fall = before - left
    square, cube = fall + fall + right - after, left - before - right + after
    return left + share * (right - before + share * (square + share * cube))


@subroutine
def _level(word: np.uint32, place: int) -> np.float32:
    return np.float32(np.int32((word >> np.uint32(8 * place)) & np.uint32(255)))


@subroutine
def _cubic_in(word: np.uint32, share: float) -> float:
    return _cubic(_level(word, 0), _level(word, 1), _level(word, 2), _level(word, 3), share)


@subroutine
def _linear_in(word: np.uint32, share: float) -> float:
    return _level(word, 1) + (_level(word, 2) - _level(word, 1)) * share


@subroutine
def _byte(value: float) -> np.uint8:
    return np.uint8(min(max(np.int32(value), np.int32(0)), np.int32(255)))


@subroutine
def _gather(levels: Image, places: Words, step: int, words: Words) -> None:
    """For each place, the four levels from there on that are `step` apart."""
    for x in range(len(places)):
        word = np.uint32(0)
        for tap in range(4):
            word = np.uint32(
                word | np.uint32(levels[np.uint64(places[x]) + np.uint64(tap * step)]) << np.uint32(8 * tap)
            )
        words[x] = word


@subroutine
def _source_of(matrix: NDArray[np.float64], x: int, y: int) -> tuple[float, float]:
    across = matrix[0] * (x + 0.5) + matrix[1] * (y + 0.5) + matrix[2]
    return across, matrix[3] * (x + 0.5) + matrix[4] * (y + 0.5) + matrix[5]


@subroutine
def _is_inside(matrix: NDArray[np.float64], x: int, y: int, height: int, width: int) -> bool:
    across, down = _source_of(matrix, x, y)
    return 0 <= across < width and 0 <= down < height


@routine
def _along_one_axis(words: Words, shares: Shares, cubic: bool, out: Image) -> None:
    if cubic:
        for x in range(len(out)):
            out[x] = _byte(_cubic_in(words[x], shares[x]))
    else:
        for x in range(len(out)):
            out[x] = _byte(_linear_in(words[x], shares[x]))


@routine
def _along_both_axes(words: Words, across: Shares, down: Shares, cubic: bool, out: Image) -> None:
    above, upper, lower, below = words[0], words[1], words[2], words[3]
    if cubic:
        for x in range(len(out)):
            first, second = _cubic_in(above[x], across[x]), _cubic_in(upper[x], across[x])
            third, fourth = _cubic_in(lower[x], across[x]), _cubic_in(below[x], across[x])
            out[x] = _byte(_cubic(first, second, third, fourth, down[x]))
    else:
        for x in range(len(out)):
            second, third = _linear_in(upper[x], across[x]), _linear_in(lower[x], across[x])
            out[x] = _byte(second + (third - second) * down[x])


@routine
def warp_smooth(
    image: Image, matrix: NDArray[np.float64], cubic: bool, fill: Image, room: Image, words: Words, shares: Shares
) -> None:
    """Bicubic or bilinear, in place. Each row's taps are gathered first, so that their arithmetic vectorises.

    `room` holds the image with a BORDER, `words` is WORD_ROWS x W, and `shares` is 2 x W.
    """
    _, height, width = image.shape
    stride = width + 2 * BORDER
    area = (height + 2 * BORDER) * stride
    padded = room[: 3 * area].reshape(3, height + 2 * BORDER, stride)
    for channel in range(3):
        add_border(image[channel], BORDER, False, padded[channel])
    keeps_rows = matrix[3] == 0 and matrix[4] == 1 and matrix[5] == 0
    keeps_columns = matrix[0] == 1 and matrix[1] == 0 and matrix[2] == 0
    across, down, taps = shares[0], shares[1], words[1:]
    for y in range(height):
        first, end = 0, width
        while first < end and not _is_inside(matrix, first, y, height, width):
            first += 1
        while first < end and not _is_inside(matrix, end - 1, y, height, width):
            end -= 1
        places = words[0, : end - first]
        _locate(matrix, first, y, stride, places, across, down)
        for channel in range(3):
            levels, row = room[channel * area :], image[channel, y]
            row[:first], row[end:] = fill[channel], fill[channel]
            if keeps_rows:
                _gather(levels[stride:], places, 1, taps[0])
                _along_one_axis(taps[0], across, cubic, row[first:end])
            elif keeps_columns:
                _gather(levels[1:], places, stride, taps[0])
                _along_one_axis(taps[0], down, cubic, row[first:end])
            else:
                for tap in range(1 - cubic, 3 + cubic):
                    _gather(levels[tap * stride :], places, 1, taps[tap])
                _along_both_axes(taps, across, down, cubic, row[first:end])


@routine
def _locate(
    matrix: NDArray[np.float64], first: int, y: int, stride: int, places: Words, across: Shares, down: Shares
) -> None:
    """For the pixels of a row from `first` on: where their taps begin in a bordered plane, and their shares."""
    a, b, c, d, e, f = matrix[0], matrix[1] * (y + 0.5), matrix[2], matrix[3], matrix[4] * (y + 0.5), matrix[5]
    for x in range(len(places)):
        centre = np.float64(np.int32(first + x)) + 0.5
        horizontal, vertical = a * centre + b + c - 0.5, d * centre + e + f - 0.5
        column, row = np.floor(horizontal), np.floor(vertical)
        across[x], down[x] = horizontal - column, vertical - row
        places[x] = np.int32((row + (BORDER - 1)) * stride + column + (BORDER - 1))
