"""Run each image's own list of pixel operations, a whole batch in one call.

Each kernel takes N x 3 x H x W and N x K x STEP_WIDTH, and passes over the operations that belong to the others. They
are apart so that a run compiles only those that it uses. `rounding` is 0.5 to round blended levels, and otherwise 0.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from stoker.kernels import colour
from stoker.kernels.bits import Bytes
from stoker.kernels.blur import blur_by_boxes, blur_by_taps
from stoker.kernels.borders import copy_run
from stoker.kernels.compiler import kernel, subroutine
from stoker.kernels.crop import copy_window
from stoker.kernels.hue import change_hsv
from stoker.kernels.warp import Shares, Words, warp_nearest, warp_smooth

STEP_WIDTH, FILL = 10, 7  # an opcode, up to six arguments, and from FILL on the colour of uncovered pixels
Steps = NDArray[np.float64]
Floats = NDArray[np.float32]


class Opcode(IntEnum):
    IDENTITY = 0
    BRIGHTNESS = 1
    CONTRAST = 2
    SATURATION = 3
    POSTERIZE = 4
    SOLARIZE = 5
    SOLARIZE_ADD = 6
    AUTOCONTRAST = 7
    EQUALIZE = 8
    HSV = 9  # the turn, and the two gains less 1
    # AugMix: keep the image; add it to the sum and go back to the kept one; and blend with the sum.
    BEGIN_MIX = 10  # whether the sum is made by blending
    ADD_TO_MIX = 11  # the weight, and the same
    END_MIX = 12
    # From here on a pixel depends on others.
    BOX_BLUR = 13  # sigma
    TAP_BLUR = 14  # sigma, and the taps to each side
    SHARPNESS = 15
    SWAP_CHANNELS = 16  # the three that are taken
    # From here on pixels move, by a matrix as `warp` takes it.
    SHIFT = 17  # by whole pixels
    WARP_NEAREST = 18
    WARP_BILINEAR = 19
    WARP_BICUBIC = 20


@subroutine
def _run_pointwise(planes: Bytes, step: Steps, rounding: float, counts: NDArray[np.int32]) -> None:
    opcode, blend = int(step[0]), (np.float32(step[1]), np.float32(rounding))
    if opcode == Opcode.BRIGHTNESS:
        colour.brightness(planes, blend)
    elif opcode == Opcode.CONTRAST:
        colour.contrast(planes, blend)
    elif opcode == Opcode.SATURATION:
        colour.saturation(planes, blend)
    elif opcode == Opcode.POSTERIZE:
        colour.posterize(planes, int(step[1]))
    elif opcode == Opcode.SOLARIZE:
        colour.solarize(planes, int(step[1]))
    elif opcode == Opcode.SOLARIZE_ADD:
        colour.solarize_add(planes, int(step[1]))
    elif opcode == Opcode.AUTOCONTRAST:
        colour.autocontrast(planes, rounding)
    elif opcode == Opcode.EQUALIZE:
        colour.equalize(planes, counts)
    elif opcode == Opcode.HSV:
        change_hsv(planes, step[1], np.float32(1 + step[2]), np.float32(1 + step[3]))


@subroutine
def _take_fill(step: Steps, fill: Bytes) -> None:
    for channel in range(3):
        fill[channel] = np.uint8(step[FILL + channel])


@kernel
def run_usual_steps(
    images: Bytes, steps: Steps, rounding: float, original: Bytes, fill: Bytes, counts: NDArray[np.int32]
) -> None:
    """`original` (3 x H x W), `fill` (3) and `counts` (3 x 256) are scratch space."""
    _, _, height, width = images.shape
    original_planes = original.reshape(3, height * width)
    for row in range(len(images)):
        image, planes = images[row], images[row].reshape(3, height * width)
        for turn in range(steps.shape[1]):
            step, opcode = steps[row, turn], int(steps[row, turn, 0])
            if opcode < Opcode.BEGIN_MIX:
                _run_pointwise(planes, step, rounding, counts)
            elif Opcode.SHARPNESS <= opcode <= Opcode.WARP_NEAREST:
                copy_run(image.reshape(image.size), original.reshape(image.size), image.size)
                _take_fill(step, fill)
                if opcode == Opcode.SHARPNESS:
                    colour.sharpness(planes, original_planes, width, (np.float32(step[1]), np.float32(rounding)))
                elif opcode == Opcode.SWAP_CHANNELS:
                    for channel in range(3):
                        copy_run(original_planes[int(step[1 + channel])], planes[channel], height * width)
                elif opcode == Opcode.SHIFT:
                    copy_window(original, int(step[6]), int(step[3]), np.bool_(False), fill, image)
                else:
                    warp_nearest(original, step[1:], fill, image)


@kernel
def run_smooth_warps(images: Bytes, steps: Steps, room: Bytes, fill: Bytes, words: Words, shares: Shares) -> None:
    """The last four are scratch space."""
    for row in range(len(images)):
        for step in steps[row]:
            if int(step[0]) >= Opcode.WARP_BILINEAR:
                _take_fill(step, fill)
                warp_smooth(images[row], step[1:], int(step[0]) == Opcode.WARP_BICUBIC, fill, room, words, shares)


@kernel
def run_blurs(images: Bytes, steps: Steps, room: Bytes, integers: NDArray[np.int32], floats: Floats) -> None:
    """The last three are scratch space."""
    for row in range(len(images)):
        for step in steps[row]:
            for channel in range(3):
                if int(step[0]) == Opcode.BOX_BLUR:
                    blur_by_boxes(images[row, channel], step[1], room, integers)
                elif int(step[0]) == Opcode.TAP_BLUR:
                    blur_by_taps(images[row, channel], step[1], int(step[2]), room, floats)


@kernel
def run_mixing(images: Bytes, steps: Steps, rounding: float, kept: Bytes, sums: Floats) -> None:
    """`kept` and `sums` are N x (3 * H * W), and carry AugMix's work from call to call."""
    size = kept.shape[1]
    for row in range(len(images)):
        values, planes = images[row].reshape(size), images[row].reshape(3, size // 3)
        for step in steps[row]:
            opcode, blend = int(step[0]), (np.float32(step[1]), np.float32(rounding))
            if opcode == Opcode.BEGIN_MIX:
                for at in range(size):
                    kept[row, at], sums[row, at] = values[at], np.float32(values[at]) * blend[0]
            elif opcode == Opcode.ADD_TO_MIX:
                colour.add_to_mix(planes, blend, step[2] != 0, sums[row])
                copy_run(kept[row], values, size)
            elif opcode == Opcode.END_MIX:
                colour.blend_with_mix(planes, blend, sums[row])
