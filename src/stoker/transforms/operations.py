"""The pixel operations that policies are made of, as steps for the kernel."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import PIL
from numpy.typing import ArrayLike, NDArray

from stoker.kernels.steps import FILL, STEP_WIDTH, Opcode, run_blurs, run_mixing, run_smooth_warps, run_usual_steps
from stoker.kernels.warp import BORDER, WORD_ROWS

Step = tuple[float, ...]
Steps = NDArray[np.float64]  # N x K x STEP_WIDTH: what is done to each of N images in turn

# Pillow rounds blended levels from 13.1 on. The pixels follow the Pillow that is installed, as torchvision's do.
ROUNDING = 0.5 if tuple(map(int, PIL.__version__.split(".")[:2])) >= (13, 1) else 0.0

USUAL, SMOOTH_WARPS, BLURS, MIXING = 1, 2, 4, 8  # a bit for each kernel
_KERNEL_OF = np.full(len(Opcode), USUAL)
_KERNEL_OF[Opcode.IDENTITY] = 0
_KERNEL_OF[[Opcode.WARP_BILINEAR, Opcode.WARP_BICUBIC]] = SMOOTH_WARPS
_KERNEL_OF[[Opcode.BOX_BLUR, Opcode.TAP_BLUR]] = BLURS
_KERNEL_OF[[Opcode.BEGIN_MIX, Opcode.ADD_TO_MIX, Opcode.END_MIX]] = MIXING

WARPS = {"nearest": Opcode.WARP_NEAREST, "bilinear": Opcode.WARP_BILINEAR, "bicubic": Opcode.WARP_BICUBIC}
ENHANCEMENTS = {
    "brightness": Opcode.BRIGHTNESS,
    "color": Opcode.SATURATION,
    "contrast": Opcode.CONTRAST,
    "sharpness": Opcode.SHARPNESS,
}
WITHOUT_MAGNITUDE: dict[str, Step] = {
    "identity": (Opcode.IDENTITY,),
    "autocontrast": (Opcode.AUTOCONTRAST,),
    "equalize": (Opcode.EQUALIZE,),
    "invert": (Opcode.SOLARIZE, 0),
}
MOVING = ("shear_x", "shear_y", "translate_x", "translate_y", "rotate")
SIGNED = (*MOVING, *ENHANCEMENTS)
OPERATIONS = (*SIGNED, "posterize", "solarize", *WITHOUT_MAGNITUDE)


def step(operation: str, magnitude: float, size: tuple[int, int], interpolation: str = "nearest") -> Step:
    """One operation on an image of `size` (height, width), as torchvision defines it for Pillow images.

    `magnitude` is a slope for shears (about the top left corner), pixels for translations (truncated), degrees
    counter-clockwise for `rotate`, the factor less 1 for enhancements, the bits kept by `posterize`, and the level
    from which `solarize` inverts.
    """
    if operation in WITHOUT_MAGNITUDE:
        return WITHOUT_MAGNITUDE[operation]
    if operation in ENHANCEMENTS:
        return ENHANCEMENTS[operation], 1 + magnitude
    if operation in MOVING:
        if operation.startswith("translate"):
            return Opcode.SHIFT, *matrix_of(operation, -int(magnitude), size)
        return WARPS[interpolation], *matrix_of(operation, magnitude, size)
    return (Opcode.POSTERIZE, round(magnitude)) if operation == "posterize" else (Opcode.SOLARIZE, math.ceil(magnitude))


def matrix_of(operation: str, amount: float, size: tuple[int, int]) -> tuple[float, ...]:
    """That of one of the `MOVING` operations. A positive translation reads from the right, or from below."""
    if operation == "rotate":
        return _rotation(amount, size)
    matrix = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]
    matrix[{"shear_x": 1, "translate_x": 2, "shear_y": 3, "translate_y": 5}[operation]] = amount
    return tuple(matrix)


def _rotation(degrees: float, size: tuple[int, int]) -> tuple[float, ...]:
    angle = -math.radians(degrees % 360)
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)  # so that right angles are exact
    y, x = size[0] / 2, size[1] / 2
    return cos, sin, -cos * x - sin * y + x, -sin, cos, sin * x - cos * y + y


def step_table(steps: Iterable[Step], fill: Sequence[int] = (0, 0, 0)) -> NDArray[np.float64]:
    """S x STEP_WIDTH. `fill` is the colour of the pixels that they uncover."""
    rows = [(*step, *[0] * (FILL - len(step)), *fill) for step in steps]
    return np.array(rows, np.float64).reshape(-1, STEP_WIDTH)


def single_steps(opcodes: NDArray[np.int64], *arguments: ArrayLike) -> Steps:
    """One step for each of N images. An opcode that is multiplied by False does nothing."""
    steps = np.zeros((len(opcodes), 1, STEP_WIDTH))
    for place, values in enumerate((opcodes, *arguments)):
        steps[:, 0, place] = values
    return steps


def apply_steps(images: NDArray[np.uint8], steps: Steps) -> None:
    """In place on N x 3 x H x W. Neighbouring turns that need only one kernel go to it together."""
    needed = np.bitwise_or.reduce(_KERNEL_OF[steps[:, :, 0].astype(np.int64)], 0).tolist()
    shape, fill, first = images.shape[1:], np.empty(3, np.uint8), 0
    mixed = len(images) * any(kernels & MIXING for kernels in needed), math.prod(shape)
    mix = np.empty(mixed, np.uint8), np.empty(mixed, np.float32)
    while first < len(needed):
        kernels, end = needed[first], first + 1
        while end < len(needed) and (kernels | needed[end]).bit_count() <= 1:
            kernels, end = kernels | needed[end], end + 1
        turns, first = np.ascontiguousarray(steps[:, first:end]), end
        if kernels & USUAL:
            run_usual_steps(images, turns, ROUNDING, np.empty(shape, np.uint8), fill, np.empty((3, 256), np.int32))
        if kernels & SMOOTH_WARPS:
            room = np.empty(3 * _bordered_area(shape, BORDER), np.uint8)
            run_smooth_warps(
                images, turns, room, fill, np.empty((WORD_ROWS, shape[2]), np.uint32), np.empty((2, shape[2]))
            )
        if kernels & BLURS:
            is_blur = _KERNEL_OF[turns[:, :, 0].astype(np.int64)] == BLURS
            area = _bordered_area(shape, BORDER + math.ceil(turns[is_blur][:, 1:3].max()))
            run_blurs(images, turns, np.empty(2 * area, np.uint8), np.empty(area, np.int32), np.empty(area, np.float32))
        if kernels & MIXING:
            run_mixing(images, turns, ROUNDING, *mix)


def _bordered_area(shape: tuple[int, ...], border: int) -> int:
    return (shape[1] + 2 * border) * (shape[2] + 2 * border)
