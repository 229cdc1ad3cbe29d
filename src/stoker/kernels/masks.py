"""Carry masks through a plan, by the nearest pixel. They are COCO's run lengths, which go down the columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.bits import Bytes
from stoker.kernels.borders import copy_run
from stoker.kernels.compiler import kernel, routine, subroutine
from stoker.kernels.warp import warp_nearest

Integers = NDArray[np.int64]
Canvas = NDArray[np.int16]  # flat, column by column

# A row of a plan as a mask needs it is 2 x AXIS_FIELDS: these for the vertical axis, and for the horizontal.
IMAGE, ORIGIN, LENGTH, SIZE, START, EXTENT, PLACE, IS_FLIPPED = range(8)
AXIS_FIELDS = 8


@routine
def _paint(text: Bytes, value: int, canvas: Canvas) -> tuple[int, int]:
    """Set a shape's pixels, as far as the canvas reaches. It returns the first place set, and the one after the last.

    The text has the lengths of the gaps and the runs in turn. Each takes five bits from a letter, with a sixth for
    more to come, and from the fourth on it is the difference to the last of its kind.
    """
    at, place, count, first, end, previous, before_that = 0, 0, 0, len(canvas), 0, 0, 0
    while at < len(text):
        length, shift, goes_on = 0, 0, True
        while goes_on and at < len(text) and shift < 50:
            letter: Any = np.int64(text[at]) - 48
            length, shift, at, goes_on = length | (letter & 31) << shift, shift + 5, at + 1, letter & 32 != 0
            if not goes_on and letter & 16:
                length |= -1 << shift
        length += before_that if count > 2 else 0
        stop = min(place + max(length, 0), len(canvas))
        if count % 2 and stop > place:
            canvas[place:stop] = value
            first, end = min(first, place), stop
        place, count, before_that, previous = stop, count + 1, previous, length
    return min(first, end), end


@subroutine
def _find_sources(axis: Integers, mask_side: int, sources: Integers) -> int:
    """For each pixel of a window along one axis, the mask's pixel under its centre, or -1. It returns their number."""
    for at in range(axis[EXTENT]):
        scaled = axis[START] + (axis[EXTENT] - 1 - at if axis[IS_FLIPPED] else at)
        source = axis[ORIGIN] + (2 * scaled + 1) * axis[LENGTH] // (2 * axis[SIZE])
        is_inside = 0 <= scaled < axis[SIZE] and 0 <= source < axis[IMAGE]
        sources[at] = (2 * source + 1) * mask_side // (2 * axis[IMAGE]) if is_inside else -1
    return axis[EXTENT]


@routine
def _sample(
    canvas: Canvas, size: Integers, columns: tuple[int, int], row: Integers, sources: Integers, out: np.ndarray
) -> None:
    """Write a window's pixels that lie over these `columns` of the mask into H x W, and leave its others."""
    down, across = sources[0], sources[1]
    height, width = _find_sources(row[0], size[0], down), _find_sources(row[1], size[1], across)
    first, end = 0, width
    while first < end and not columns[0] <= across[first] < columns[1]:
        first += 1
    while first < end and not columns[0] <= across[end - 1] < columns[1]:
        end -= 1
    offsets = across[first:end]
    for x in range(len(offsets)):
        offsets[x] *= size[0]
    for y in range(height):
        if down[y] >= 0:
            source, target = canvas[down[y] :], out[row[0, PLACE] + y, row[1, PLACE] + first :]
            for x in range(len(offsets)):
                target[x] = source[np.uint64(offsets[x])]


@kernel
def render_shapes(
    text: Bytes, extents: Integers, sizes: Integers, rows: Integers, canvas: Canvas, sources: Integers, out: Bytes
) -> None:
    """Each of M shapes into its own plane of `out`, as 1. `out` and `canvas` start as zeros."""
    for shape in range(len(out)):
        height, own = sizes[shape, 0], canvas[: sizes[shape, 0] * sizes[shape, 1]]
        first, end = _paint(text[extents[shape, 0] : extents[shape, 1]], 1, own)
        _sample(own, sizes[shape], (first // height, -(-end // height)), rows[shape], sources, out[shape])
        own[first:end] = 0


@kernel
def render_classes(
    text: Bytes,
    extents: Integers,
    labels: Integers,
    starts: Integers,
    sizes: Integers,
    rows: Integers,
    plan: tuple[Integers, Integers],
    background: int,
    canvas: Canvas,
    sources: Integers,
    out: NDArray[np.int16],
) -> None:
    """For each row of a `plan` (its images and outputs), its image's shapes with their labels, the later on top."""
    images, outputs = plan
    for row in range(len(rows)):
        image = images[row]
        own = canvas[: sizes[image, 0] * sizes[image, 1]]
        own[:] = background
        for shape in range(starts[image], starts[image + 1]):
            _paint(text[extents[shape, 0] : extents[shape, 1]], labels[shape], own)
        _sample(own, sizes[image], (np.int64(0), sizes[image, 1]), rows[row], sources, out[outputs[row]])


@kernel
def warp_masks(masks: np.ndarray, is_moved: NDArray, matrices: NDArray, fill: np.ndarray, original: np.ndarray) -> None:
    """In place on M x H x W, with M x 6 `matrices`. `fill` has one value, and `original` is room for 1 x H x W."""
    for row in range(len(masks)):
        if is_moved[row]:
            copy_run(masks[row].reshape(original.size), original.reshape(original.size), original.size)
            warp_nearest(original, matrices[row], fill, masks[row : row + 1])
