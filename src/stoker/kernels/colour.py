"""Colour operations with Pillow's arithmetic, in place on one image held as 3 x (H * W) planes.

Arithmetic that vectorises is faster than a 256-entry table, so only `equalize` uses one.
"""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.compiler import kernel, subroutine

Planes = NDArray[np.uint8]
Blend = tuple[np.float32, np.float32]  # a factor, and what is added before the result is cut to a whole level


@subroutine
def _blend(base: np.uint8, value: np.uint8, blend: Blend) -> np.uint8:
    factor, rounding = blend
    mixed = np.float32(base) + factor * (np.float32(value) - np.float32(base)) + rounding
    return np.uint8(min(max(np.int32(mixed), np.int32(0)), np.int32(255)))


@subroutine
def grey_of(red: np.uint8, green: np.uint8, blue: np.uint8) -> np.uint8:
    """ITU-R 601 weights in 16-bit fixed point."""
    return np.uint8(np.uint32(np.int64(red) * 19595 + np.int64(green) * 38470 + np.int64(blue) * 7471 + 0x8000) >> 16)


@kernel
def make_grey(images: NDArray[np.uint8]) -> None:
    """Set all three channels of N x 3 x P to the luma. Any strides will do."""
    for row in range(len(images)):
        red, green, blue = images[row, 0], images[row, 1], images[row, 2]
        for at in range(len(red)):
            red[at] = green[at] = blue[at] = grey_of(red[at], green[at], blue[at])


@kernel
def blend_with_partners(images: NDArray[np.uint8], shares: NDArray[np.float64]) -> None:
    """Move each of N x values its share of the way to its partner: the first and the last, and so on."""
    half = np.float32(0.5)
    for row in range(len(images) // 2):
        other = len(images) - 1 - row
        early, late = images[row], images[other]
        forth, back = (np.float32(shares[row]), half), (np.float32(shares[other]), half)
        for at in range(len(early) if shares[row] or shares[other] else 0):
            early[at], late[at] = _blend(early[at], late[at], forth), _blend(late[at], early[at], back)


@subroutine
def _blend_with_grey(planes: Planes, grey: np.uint8, blend: Blend) -> None:
    values = planes.reshape(planes.size)
    for at in range(values.size):
        values[at] = _blend(grey, values[at], blend)


@subroutine
def brightness(planes: Planes, blend: Blend) -> None:
    _blend_with_grey(planes, np.uint8(0), blend)


@subroutine
def contrast(planes: Planes, blend: Blend) -> None:
    red, green, blue = planes[0], planes[1], planes[2]
    total = 0
    for at in range(red.size):
        total += grey_of(red[at], green[at], blue[at])
    _blend_with_grey(planes, np.uint8(total / red.size + 0.5), blend)


@subroutine
def saturation(planes: Planes, blend: Blend) -> None:
    red, green, blue = planes[0], planes[1], planes[2]
    for at in range(red.size):
        grey = grey_of(red[at], green[at], blue[at])
        red[at] = _blend(grey, red[at], blend)
        green[at] = _blend(grey, green[at], blend)
        blue[at] = _blend(grey, blue[at], blend)


@subroutine
def sharpness(planes: Planes, original: Planes, width: int, blend: Blend) -> None:
    """Blend with the image under Pillow's SMOOTH filter, which leaves the border alone. `original` is a copy."""
    size = planes.shape[1]
    for channel in range(3):
        source, target = original[channel], planes[channel]
        # One long loop over the plane vectorises where short rows would not; the side columns are restored after.
        above, level, below, inner = source, source[width:], source[2 * width :], target[width + 1 :]
        for at in range(size - 2 * width - 2):
            total = np.int64(above[at]) + above[at + 1] + above[at + 2] + below[at] + below[at + 1] + below[at + 2]
            total += np.int64(level[at]) + 5 * np.int64(level[at + 1]) + level[at + 2]
            smooth = np.uint8(np.uint32((total + 6) * 5042) >> 16)  # total / 13, rounded
            inner[at] = _blend(smooth, level[at + 1], blend)
        for at in range(0, size, width):
            target[at] = source[at]
            target[at + width - 1] = source[at + width - 1]


@subroutine
def posterize(planes: Planes, bits: int) -> None:
    values, kept = planes.reshape(planes.size), np.uint8(0xFF00 >> bits)
    for at in range(values.size):
        values[at] &= kept


@subroutine
def solarize(planes: Planes, threshold: int) -> None:
    """Invert the values from `threshold` (0-256) up."""
    if threshold > 255:
        return
    values, first = planes.reshape(planes.size), np.uint8(threshold)
    for at in range(values.size):
        values[at] ^= np.uint8(255) if values[at] >= first else np.uint8(0)


@subroutine
def solarize_add(planes: Planes, amount: int) -> None:
    """Raise the values below 128 by at most 128."""
    values, added = planes.reshape(planes.size), np.uint8(amount)
    for at in range(values.size):
        values[at] += added if values[at] < np.uint8(128) else np.uint8(0)


@subroutine
def add_to_mix(planes: Planes, blend: Blend, by_blending: bool, mix: NDArray[np.float32]) -> None:
    """AugMix's sum of images, which is flat. `by_blending` moves it towards this one, in whole levels, instead."""
    values = planes.reshape(planes.size)
    if by_blending:
        for at in range(values.size):
            mix[at] = _blend(np.uint8(np.int32(mix[at])), values[at], blend)
    else:
        for at in range(values.size):
            mix[at] += blend[0] * np.float32(values[at])


@subroutine
def blend_with_mix(planes: Planes, blend: Blend, mix: NDArray[np.float32]) -> None:
    values = planes.reshape(planes.size)
    for at in range(values.size):
        values[at] = _blend(values[at], np.uint8(min(np.int32(mix[at]), np.int32(255))), blend)


@subroutine
def autocontrast(planes: Planes, rounding: float) -> None:
    """Any `rounding` keeps a whole quotient from falling a level short, as it can in floats."""
    for channel in range(3):
        values = planes[channel]
        low, high = np.uint8(255), np.uint8(0)
        for at in range(values.size):
            low, high = min(low, values[at]), max(high, values[at])
        if low < high:
            scale = 255.0 / (np.float64(high) - np.float64(low))
            offset = -np.float64(low) * scale + rounding / 255
            for at in range(values.size):
                values[at] = np.uint8(np.int32(np.float64(values[at]) * scale + offset))


@subroutine
def equalize(planes: Planes, counts: NDArray[np.int32]) -> None:
    """`counts` is scratch space, 3 x 256."""
    red, green, blue = planes[0], planes[1], planes[2]
    for channel in range(3):
        for level in range(256):
            counts[channel, level] = 0
    # Neighbours often share a value; taking the planes in turn keeps one count from waiting on the last.
    for at in range(red.size):
        counts[0, red[at]] += 1
        counts[1, green[at]] += 1
        counts[2, blue[at]] += 1
    for channel in range(3):
        _histogram_to_table(counts[channel], red.size)
    for at in range(red.size):
        red[at] = counts[0, red[at]]
        green[at] = counts[1, green[at]]
        blue[at] = counts[2, blue[at]]


@subroutine
def _histogram_to_table(counts: NDArray[np.int32], pixels: int) -> None:
    brightest = 255
    while counts[brightest] == 0:
        brightest -= 1
    step = (pixels - counts[brightest]) // 255
    if step == 0:
        for level in range(256):
            counts[level] = level
        return
    darker = step // 2
    for level in range(256):
        count = counts[level]
        counts[level] = darker
        darker += count
    # darker // step without a division for each level; the half keeps whole quotients from rounding down.
    inverse = 1.0 / step
    for level in range(256):
        counts[level] = min(np.int32((counts[level] + 0.5) * inverse), np.int32(255))
