"""Run each image's own list of pixel operations, a whole batch in one call."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from stoker.kernels import colour
from stoker.kernels.compiler import kernel, subroutine
from stoker.kernels.crop import copy_window
from stoker.kernels.hue import turn_hue
from stoker.kernels.warp import warp_nearest, warp_smooth

STEP_WIDTH = 7  # an opcode and up to six arguments


class Opcode(IntEnum):
    IDENTITY = 0
    BRIGHTNESS = 1
    CONTRAST = 2
    SATURATION = 3
    POSTERIZE = 4
    SOLARIZE = 5
    AUTOCONTRAST = 6
    EQUALIZE = 7
    HUE = 8
    # From here on a pixel depends on others, so the operation reads from a copy.
    SHARPNESS = 9
    SHIFT = 10
    WARP_NEAREST = 11
    WARP_BILINEAR = 12
    WARP_BICUBIC = 13


@subroutine
def _run_pointwise(
    planes: NDArray[np.uint8], opcode: int, value: float, rounding: float, counts: NDArray[np.int32]
) -> None:
    blend = np.float32(value), np.float32(rounding)
    if opcode == Opcode.BRIGHTNESS:
        colour.brightness(planes, blend)
    elif opcode == Opcode.CONTRAST:
        colour.contrast(planes, blend)
    elif opcode == Opcode.SATURATION:
        colour.saturation(planes, blend)
    elif opcode == Opcode.POSTERIZE:
        colour.posterize(planes, int(value))
    elif opcode == Opcode.SOLARIZE:
        colour.solarize(planes, int(value))
    elif opcode == Opcode.AUTOCONTRAST:
        colour.autocontrast(planes, rounding)
    elif opcode == Opcode.EQUALIZE:
        colour.equalize(planes, counts)
    elif opcode == Opcode.HUE:
        turn_hue(planes, value)


@kernel
def run_steps(
    images: NDArray[np.uint8],
    chosen: NDArray[np.int64],
    steps: NDArray[np.float64],
    fill: NDArray[np.uint8],
    rounding: float,
    original: NDArray[np.uint8],
    counts: NDArray[np.int32],
) -> None:
    """Apply `steps[chosen[n, 0]]`, `steps[chosen[n, 1]]`, ... to image n of N x 3 x H x W, in place.

    `steps` is S x STEP_WIDTH. `rounding` is 0.5 to round blended levels, or 0 to cut them off.
    `original` (3 x H x W) and `counts` (3 x 256) are scratch space.
    """
    _, _, height, width = images.shape
    original_planes = original.reshape(3, height * width)
    for row in range(len(images)):
        image = images[row]
        planes = image.reshape(3, height * width)
        for turn in range(chosen.shape[1]):
            step = steps[chosen[row, turn]]
            opcode = int(step[0])
            if opcode < Opcode.SHARPNESS:
                _run_pointwise(planes, opcode, step[1], rounding, counts)
                continue
            for channel in range(3):
                for at in range(height * width):
                    original_planes[channel, at] = planes[channel, at]
            if opcode == Opcode.SHARPNESS:
                colour.sharpness(planes, original_planes, width, (np.float32(step[1]), np.float32(rounding)))
            elif opcode == Opcode.SHIFT:
                copy_window(original, -int(step[2]), -int(step[1]), np.bool_(False), fill, image)
            elif opcode == Opcode.WARP_NEAREST:
                warp_nearest(original, step[1:], fill, image)
            else:
                warp_smooth(original, step[1:], opcode == Opcode.WARP_BICUBIC, fill, image)
