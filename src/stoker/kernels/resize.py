"""Pillow's antialiased resize, bit for bit, from H x W x 3 to planes, with the cut and the flip that follow it.

Weighted sums of whole rows vectorise, and sums along a row do not. So each strip of rows is transposed for the
horizontal pass and transposed back, which also sorts the colours into planes.

An axis is described by (origin, length, size, first, count): the `length` pixels from `origin` on are scaled to
`size`, of which `count` from `first` on are wanted. The origin is negative if the image is only a piece.
"""

import math

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.compiler import routine, subroutine
from stoker.kernels.vectors import BLOCK, LANES, WEIGHT_BITS, mix, transpose

Axis = tuple[int, int, int, int, int]
Bytes = NDArray[np.uint8]
Taps = NDArray[np.int32]


def taps_width(reach: float) -> int:
    """The columns of an axis's table, which has for each wanted pixel its first tap, their number and their weights."""
    return 3 + 2 * math.ceil(reach)


def scratch_size(shape: tuple[int, ...], columns: int) -> int:
    return 3 * (shape[1] * LANES + (columns + LANES) * (shape[0] + LANES))


@subroutine
def _filter(distance: float, cubic: bool) -> float:
    distance = abs(distance)
    if not cubic:
        return max(1.0 - distance, 0.0)
    if distance < 1.0:
        return (1.5 * distance - 2.5) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * -0.5 if distance < 2.0 else 0.0


@subroutine
def _fill_taps(axis: Axis, cubic: bool, limit: int, taps: Taps) -> bool:
    """Returns whether all taps are among the `limit` pixels that there are."""
    origin, length, size, first, count = axis
    scale = length / size
    reach, inverse = (2.0 if cubic else 1.0) * max(scale, 1.0), 1.0 / max(scale, 1.0)
    for row in range(count):
        centre = (first + row + 0.5) * scale
        low, high = max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), length)
        if length == size:
            low, high = first + row, first + row + 1
        if origin + low < 0 or origin + high > limit:
            return False
        taps[row, 0], taps[row, 1], total = origin + low, high - low, 0.0
        for tap in range(low, high):
            total += _filter((tap - centre + 0.5) * inverse, cubic)
        for tap in range(low, high):
            weight = _filter((tap - centre + 0.5) * inverse, cubic) / total * (1 << WEIGHT_BITS)
            taps[row, np.uint64(2 + tap - low)] = int(weight + (0.5 if weight >= 0 else -0.5))
    return True


@routine
def resize_height(image: Bytes, rows: Axis, left: int, cubic: bool, taps: Taps, out: Bytes) -> bool:
    """The vertical pass alone, for the columns from `left` on. `out` is h x w x 3, and at least LANES pixels wide."""
    stride, width = 3 * image.shape[1], 3 * out.shape[1]
    if left < 0 or 3 * left + width > stride or not _fill_taps(rows, cubic, len(image), taps):
        return False
    for y in range(rows[4]):
        for step in range(0, width, 3 * LANES):
            x = min(step, width - 3 * LANES)
            start = taps[y, 0] * stride + 3 * left + x
            mix(image, (start, LANES, stride), taps, y * taps.shape[1] + 1, out, (y * width + x, LANES))
    return True


@routine
def resize_to_planes(
    image: Bytes,
    rows: Axis,
    columns: Axis,
    cubic: bool,
    flips: tuple[bool, bool],
    corner: tuple[int, int],
    row_taps: Taps,
    column_taps: Taps,
    scratch: Bytes,
    out: Bytes,
) -> bool:
    """Write the wanted pixels to `out` (3 x h x w) at `corner`, perhaps upside down and mirrored.

    `image` must have at least LANES rows and BLOCK bytes in each. It returns False if it lacks a pixel that is needed.
    """
    height, stride, (_, out_height, out_width) = len(image), 3 * image.shape[1], out.shape
    down, across, target = rows[4], columns[4], out.reshape(out.size)
    upside_down, mirrored = flips
    if not (_fill_taps(rows, cubic, height, row_taps) and _fill_taps(columns, cubic, image.shape[1], column_taps)):
        return False

    padded = (across + LANES - 1) // LANES * LANES
    turned, narrowed, middle = 0, stride * LANES, stride * LANES + 3 * padded * LANES  # places in `scratch`
    first_byte, last_byte = 3 * column_taps[0, 0], 3 * (column_taps[across - 1, 0] + column_taps[across - 1, 1])
    for strip in range(row_taps[0, 0], row_taps[down - 1, 0] + row_taps[down - 1, 1], LANES):
        y = min(strip, height - LANES)  # the last strip and block overlap the one before
        for step in range(first_byte, last_byte, BLOCK):
            x = min(step, stride - BLOCK)
            transpose(image, y * stride + x, stride, scratch, turned + x * LANES, LANES)
        for x in range(across):
            reading = turned + 3 * LANES * column_taps[x, 0], LANES, 3 * LANES
            at = narrowed + 3 * LANES * (across - 1 - x if mirrored else x)
            mix(scratch, reading, column_taps, x * column_taps.shape[1] + 1, scratch, (at, LANES))
        for x in range(0, padded, LANES):
            for block in range(0, 3 * LANES, BLOCK):
                at = middle + (3 * (y + block % LANES) + block // LANES) * padded + x
                transpose(scratch, narrowed + 3 * LANES * x + block, 3 * LANES, scratch, at, 3 * padded)

    plane = out_height * out_width
    for y in range(down):
        start = middle + 3 * row_taps[y, 0] * padded
        at = (corner[0] + (down - 1 - y if upside_down else y)) * out_width + corner[1]
        if across < LANES:
            mix(scratch, (start, padded, 3 * padded), row_taps, y * row_taps.shape[1] + 1, scratch, (turned, LANES))
            for channel in range(3):
                for x in range(across):
                    target[at + channel * plane + x] = scratch[turned + channel * LANES + x]
            continue
        for step in range(0, across, LANES):
            x = min(step, across - LANES)
            mix(scratch, (start + x, padded, 3 * padded), row_taps, y * row_taps.shape[1] + 1, target, (at + x, plane))
    return True
