"""Rotations and affine maps about an image's centre. They keep its size, and boxes and masks follow them."""

from collections.abc import Sequence

import numpy as np

from stoker import checks
from stoker.transforms.base import StepTransform
from stoker.transforms.draws import Draws
from stoker.transforms.operations import WARPS, Steps, single_steps

Range = float | Sequence[float]


class RandomAffine(StepTransform):
    """Rotate, shear, scale and shift by uniformly drawn amounts, as torchvision does with Pillow images.

    Args:
        degrees: how far it may turn clockwise or back, or the lowest and highest angle.
        translate: how far it may shift, as shares of the width and the height.
        scale: the lowest and highest factor.
        shear: degrees along x, given as for `degrees`; or four numbers, of which the last two are along y.
        interpolation: `nearest`, `bilinear` or `bicubic`.
        fill: the colour of uncovered pixels in 0-255.
        p: the probability that an image is changed.
    """

    changes_targets = True

    def __init__(
        self,
        degrees: Range = 0.0,
        translate: Range = 0.0,
        scale: Range = 1.0,
        shear: Range = 0.0,
        interpolation: str = "nearest",
        fill: int | Sequence[int] = 0,
        p: float = 1.0,
    ) -> None:
        name = type(self).__name__
        self.degrees = _range(f"{name} degrees", degrees, 360)
        self.translate = [checks.number(f"{name} translate", each, 0, 1) for each in checks.several(name, translate, 2)]
        self.scale = checks.interval(f"{name} scale", scale, 0.01, 100)
        by_axis = (shear[:2], shear[2:]) if isinstance(shear, Sequence) and len(shear) == 4 else (shear, 0)
        self.shear = [_range(f"{name} shear", each, 89) for each in by_axis]
        self.interpolation = checks.choice(f"{name} interpolation", interpolation, WARPS)
        self.fill = checks.colour(f"{name} fill", fill)
        self.p = checks.number(f"{name} p", p, 0, 1)

    def steps(self, draws: Draws, size: tuple[int, int]) -> Steps:
        angles, shears_x, shears_y = (np.radians(draws.uniform(*span)) for span in (self.degrees, *self.shear))
        shifts = np.rint(draws.uniform(-1, 1, count=2) * self.translate * size[::-1])
        matrices = affine_matrices(angles, shears_x, shears_y, draws.uniform(*self.scale), shifts, size)
        return single_steps(WARPS[self.interpolation] * draws.chance(self.p), *matrices.T, *self.fill)


class RandomRotation(RandomAffine):
    """Turn counter-clockwise by up to `degrees` either way, or between two angles. See `RandomAffine`."""

    def __init__(
        self, degrees: Range, interpolation: str = "nearest", fill: int | Sequence[int] = 0, p: float = 1.0
    ) -> None:
        low, high = _range("RandomRotation degrees", degrees, 360)
        super().__init__((-high, -low), interpolation=interpolation, fill=fill, p=p)


def affine_matrices(
    angles: np.ndarray,
    shears_x: np.ndarray,
    shears_y: np.ndarray,
    scales: np.ndarray,
    shifts: np.ndarray,
    size: tuple[int, int],
) -> np.ndarray:
    """N x 6, from output to input, for N angles and shears in radians, scales, and shifts (N x 2: right, down)."""
    # The map is a shear along x, one along y and a rotation. Its determinant is 1, so the inverse only swaps entries.
    cos, sin = np.cos(angles - shears_y) / np.cos(shears_y), np.sin(angles - shears_y) / np.cos(shears_y)
    slope = np.tan(shears_x)
    inverse = np.array([[np.cos(angles) - sin * slope, cos * slope + np.sin(angles)], [-sin, cos]]) / scales
    inverse, centre = inverse.transpose(2, 0, 1), np.array(size[::-1]) / 2
    offsets = centre - (inverse * (centre + shifts)[:, None]).sum(2)
    return np.concatenate([inverse, offsets[:, :, None]], 2).reshape(-1, 6)


def _range(name: str, given: Range, limit: float) -> tuple[float, float]:
    if isinstance(given, Sequence) and not isinstance(given, str):
        return checks.interval(name, given, -limit, limit)
    reach = checks.number(name, given, 0, limit)
    return -reach, reach
