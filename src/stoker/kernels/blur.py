"""Gaussian blurs of one H x W plane, in place."""

import math

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.bits import Bytes
from stoker.kernels.borders import add_border, copy_run, extend_sideways, extend_vertically
from stoker.kernels.compiler import routine, subroutine

PASSES, WEIGHT_BITS = 3, 24  # Pillow's
Box = tuple[int, np.uint32, np.uint32]  # the whole pixels to each side, their weight, and that of the next one
Floats = NDArray[np.float32]


@subroutine
def _box_for(sigma: float) -> Box:
    """The box of which three passes have this deviation (Gwosdek et al., 2011), in Pillow's precision."""
    f = np.float32
    variance = f(sigma) * f(sigma) / f(PASSES)
    whole = f(math.floor((f(math.sqrt(12.0 * variance + 1.0)) - 1.0) / 2.0))
    part = (f(2) * whole + f(1)) * (whole * (whole + f(1)) - f(3) * variance)
    radius = whole + part / (f(6) * (variance - (whole + f(1)) * (whole + f(1))))
    inner, reach = np.uint32(f(1 << WEIGHT_BITS) / (radius * f(2) + f(1))), int(radius)
    return reach, inner, np.uint32(((1 << WEIGHT_BITS) - (2 * reach + 1) * np.int64(inner)) // 2)


@subroutine
def _weighted(inside: int, ends: int, box: Box) -> np.uint8:
    total = np.uint32(np.uint32(inside) * box[1] + np.uint32(ends) * box[2] + np.uint32(1 << (WEIGHT_BITS - 1)))
    return np.uint8(total >> np.uint32(WEIGHT_BITS))


@routine
def _box_pass(padded: Bytes, out: Bytes, step: int, box: Box, sums: NDArray[np.int32]) -> None:
    """Along the axis whose pixels are `step` apart. One long loop vectorises best, so it runs over the borders too."""
    margin, stride = box[0] + 1, padded.shape[1]
    first, count = margin * stride + margin, (len(padded) - 2 * margin) * stride - 2 * margin
    source, target = padded.reshape(padded.size), out.reshape(out.size)[first:]
    before, centre, after = source[first - margin * step :], source[first:], source[first + margin * step :]
    if margin == 1:
        for at in range(count):
            target[at] = _weighted(centre[at], before[at] + after[at], box)
    elif margin == 2:
        previous, following = source[first - step :], source[first + step :]
        for at in range(count):
            target[at] = _weighted(previous[at] + centre[at] + following[at], before[at] + after[at], box)
    else:
        sums[:count] = 0
        for tap in range(1 - margin, margin):
            neighbours = source[first + tap * step :]
            for at in range(count):
                sums[at] += neighbours[at]
        for at in range(count):
            target[at] = _weighted(sums[at], before[at] + after[at], box)


@routine
def blur_by_boxes(plane: Bytes, sigma: float, room: Bytes, sums: NDArray[np.int32]) -> None:
    """Pillow's, bit for bit. `room` holds two copies with a border of sigma + 2, and `sums` one."""
    box = _box_for(sigma)
    margin = box[0] + 1
    rows, stride = plane.shape[0] + 2 * margin, plane.shape[1] + 2 * margin
    copies = room[: 2 * rows * stride].reshape(2, rows, stride)  # which raises if it is too small
    padded, other = copies[0], copies[1]
    add_border(plane, margin, False, padded)
    for turn in range(2 * PASSES):
        if turn >= PASSES:
            extend_vertically(padded, margin, False)
        elif turn:
            extend_sideways(padded, margin, False)
        _box_pass(padded, other, padded.shape[1] if turn >= PASSES else 1, box, sums)
        padded, other = other, padded
    for y in range(len(plane)):
        copy_run(padded[y + margin, margin:], plane[y], plane.shape[1])


@routine
def blur_by_taps(plane: Bytes, sigma: float, margin: int, room: Bytes, floats: Floats) -> None:
    """torchvision's, with `margin` taps to each side. `floats` holds three rows of the plane with that border."""
    (height, width), taps = plane.shape, 2 * margin + 1
    rows, stride = height + 2 * margin, width + 2 * margin
    padded = room[: rows * stride].reshape(rows, stride)
    add_border(plane, margin, True, padded)
    weights, lowered, sums = floats[:taps], floats[stride : 2 * stride], floats[2 * stride : 2 * stride + width]
    total = 0.0
    for tap in range(taps):
        weights[tap] = math.exp(-0.5 * ((tap - margin) / sigma) ** 2)
        total += weights[tap]
    for tap in range(taps):
        weights[tap] = weights[tap] / total if weights[tap] > 1e-20 else 0  # denormal numbers are slow
    for y in range(len(plane)):
        lowered[:], sums[:], out = 0, 0.5, plane[y]
        for tap in range(taps):
            weight, row = weights[tap], padded[y + tap]
            for x in range(stride):
                lowered[x] += weight * np.float32(row[x])
        for tap in range(taps):
            weight, shifted = weights[tap], lowered[tap:]
            for x in range(width):
                sums[x] += weight * shifted[x]
        for x in range(width):
            out[x] = np.uint8(np.int32(sums[x]))
