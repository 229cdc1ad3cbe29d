"""The host's versions of the primitives in `stoker.transforms.floats`."""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.compiler import kernel, subroutine

Floats = NDArray[np.float32]

# With 12 bits, a byte and its noise fit into float32 with room to spare, so 255 + u never rounds up to 256.
NOISE_BITS = 12
NOISE_LEVELS = 1 << NOISE_BITS
NOISE_MULTIPLIERS = (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35)  # the golden ratio's, and those of MurmurHash3's last step


@subroutine
def _noise_level(first_key: np.uint32, second_key: np.uint32, place: int) -> np.int32:
    """A hash of a value's place in its image. It keeps to 32 bits, which vectorise on any processor."""
    bits = np.uint32(np.uint32(place) * np.uint32(NOISE_MULTIPLIERS[0]) + first_key)
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(NOISE_MULTIPLIERS[1]) + second_key)
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(NOISE_MULTIPLIERS[2]))
    return np.int32(bits >> np.uint32(32 - NOISE_BITS))


@subroutine
def _clipped(box: NDArray[np.int64], height: int, width: int) -> tuple[int, int, int, int]:
    return max(box[0], 0), max(box[1], 0), min(box[2], height), min(box[3], width)


@kernel
def scale_planes(planes: NDArray[np.uint8], scale: Floats, shift: Floats, out: Floats) -> None:
    """out = planes * scale + shift, for N x C x (H * W) planes and one term for each channel."""
    for row in range(len(planes)):
        for channel in range(planes.shape[1]):
            factor, offset = scale[channel], shift[channel]
            for at in range(planes.shape[2]):
                out[row, channel, at] = np.float32(planes[row, channel, at]) * factor + offset


@kernel
def dequantize(rows: NDArray[np.uint8], keys: NDArray[np.uint32], out: Floats) -> None:
    """For N x values, with N x 2 keys."""
    for row in range(len(rows)):
        first_key, second_key = keys[row, 0], keys[row, 1]
        for at in range(rows.shape[1]):
            noise = (np.float32(_noise_level(first_key, second_key, at)) + np.float32(0.5)) / np.float32(NOISE_LEVELS)
            out[row, at] = (np.float32(rows[row, at]) + noise) * np.float32(255 / 256)


@kernel
def fill_boxes(images: Floats, boxes: NDArray[np.int64], value: np.float32) -> None:
    _, channels, height, width = images.shape
    for row in range(len(images)):
        top, left, bottom, right = _clipped(boxes[row], height, width)
        for channel in range(channels):
            for y in range(top, bottom):
                for x in range(left, right):
                    images[row, channel, np.uint64(y), np.uint64(x)] = value


@kernel
def fill_boxes_with_noise(images: Floats, boxes: NDArray[np.int64], keys: NDArray[np.uint32], values: Floats) -> None:
    """`values` has one for each noise level."""
    _, channels, height, width = images.shape
    for row in range(len(images)):
        top, left, bottom, right = _clipped(boxes[row], height, width)
        first_key, second_key = keys[row, 0], keys[row, 1]
        for channel in range(channels):
            for y in range(top, bottom):
                for x in range(left, right):
                    level = _noise_level(first_key, second_key, (channel * height + y) * width + x)
                    images[row, channel, np.uint64(y), np.uint64(x)] = values[np.uint32(level)]


@kernel
def blend_with_previous(rows: Floats, previous: Floats, share: np.float32) -> None:
    """For N x values. `previous` starts as a copy of the last row."""
    for row in range(len(rows)):
        for at in range(rows.shape[1]):
            own = rows[row, at]
            rows[row, at] = own + share * (previous[at] - own)
            previous[at] = own


@kernel
def blend_with_opposite(rows: Floats, share: np.float32) -> None:
    """For N x values: the first row with the last, and so on."""
    for row in range(len(rows) // 2):
        early, late = rows[row], rows[len(rows) - 1 - row]
        for at in range(len(early)):
            change = share * (late[at] - early[at])
            early[at], late[at] = early[at] + change, late[at] - change


@kernel
def interleave(planes: np.ndarray, out: np.ndarray) -> None:
    """From N x 3 x P to N x P x 3, or to N x P x 4 with zeros, for items of any size."""
    # A loop for each, as only a constant stride vectorises.
    for row in range(len(planes)):
        red, green, blue, values = planes[row, 0], planes[row, 1], planes[row, 2], out[row].reshape(out[row].size)
        if out.shape[2] == 3:
            for at in range(red.size):
                values[3 * at], values[3 * at + 1], values[3 * at + 2] = red[at], green[at], blue[at]
        else:
            for at in range(red.size):
                values[4 * at], values[4 * at + 1], values[4 * at + 2], values[4 * at + 3] = (
                    red[at],
                    green[at],
                    blue[at],
                    0,
                )
