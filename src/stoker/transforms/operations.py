"""The pixel operations that policies are made of, as steps for the kernel."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import PIL
from numpy.typing import NDArray

from stoker.kernels.steps import STEP_WIDTH, Opcode, run_steps

Step = tuple[float, ...]

# Pillow rounds blended levels from 13.1 on. The pixels follow the Pillow that is installed, as torchvision's do.
ROUNDING = 0.5 if tuple(map(int, PIL.__version__.split(".")[:2])) >= (13, 1) else 0.0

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
    steps: dict[str, Step] = {
        "posterize": (Opcode.POSTERIZE, round(magnitude)),
        "solarize": (Opcode.SOLARIZE, math.ceil(magnitude)),
        "translate_x": (Opcode.SHIFT, int(magnitude), 0),
        "translate_y": (Opcode.SHIFT, 0, int(magnitude)),
        "shear_x": (WARPS[interpolation], 1, magnitude, 0, 0, 1, 0),
        "shear_y": (WARPS[interpolation], 1, 0, 0, magnitude, 1, 0),
        "rotate": (WARPS[interpolation], *_rotation(magnitude, size)),
    }
    return steps[operation]


def _rotation(degrees: float, size: tuple[int, int]) -> tuple[float, ...]:
    angle = -math.radians(degrees % 360)
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)  # so that right angles are exact
    y, x = size[0] / 2, size[1] / 2
    return cos, sin, -cos * x - sin * y + x, -sin, cos, sin * x - cos * y + y


def step_table(steps: Iterable[Step]) -> NDArray[np.float64]:
    """S x STEP_WIDTH."""
    return np.array([(*step, *[0] * (STEP_WIDTH - len(step))) for step in steps], np.float64)


def apply_steps(
    images: NDArray[np.uint8], chosen: NDArray[np.int64], table: NDArray[np.float64], fill: Sequence[int] = (0, 0, 0)
) -> None:
    """Apply to each image (N x 3 x H x W), in place and in turn, the rows of `table` that `chosen` (N x K) names."""
    scratch = np.empty(images.shape[1:], np.uint8), np.empty((3, 256), np.int32)
    run_steps(images, np.ascontiguousarray(chosen), table, np.array(fill, np.uint8), ROUNDING, *scratch)
