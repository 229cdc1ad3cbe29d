"""The resizes and the crop of detection and segmentation."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from stoker import checks
from stoker.errors import ConfigError
from stoker.plans import Integers, Plan
from stoker.transforms.base import GeometryTransform, scaled_size
from stoker.transforms.draws import Draws
from stoker.transforms.resizing import Resize, Resizer

Size = int | Sequence[int]


def fitting_scales(plan: Plan, size: tuple[int, int]) -> np.ndarray:
    """For each window, the factor at which it just fits into `size`."""
    return np.minimum(size[0] / plan.height, size[1] / plan.width)


def _rounded_down(plan: Plan, factors: np.ndarray) -> Integers:
    """The windows' sizes times these, as torchvision has them."""
    return np.maximum((plan.windows[:, 2:] * factors[:, None]).astype(np.int64), 1)


class Letterbox(Resizer):
    """Scale each image to just fit `size`, and put it in the middle of a canvas of the colour `fill` (0-255)."""

    crops = True

    def __init__(self, size: Size, fill: int | Sequence[int] = 114, interpolation: str = "bilinear") -> None:
        super().__init__(size, interpolation)
        self.fill = checks.colour("Letterbox fill", fill)

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return self.size

    def place(self, plan: Plan, draws: Draws) -> None:
        sizes = np.rint(plan.windows[:, 2:] * fitting_scales(plan, self.size)[:, None]).astype(np.int64)
        plan.resize(plan.windows, np.maximum(sizes, 1), self.interpolation)
        plan.top, plan.left = (-((self.size - plan.sizes) // 2)).T.copy()
        plan.height[:], plan.width[:], plan.fills[:] = *self.size, self.fill


class ScaleJitter(Resizer):
    """Scale each image to just fit `size`, times a factor drawn from `scale_range` (Ghiasi et al., 2021)."""

    varies_size = True

    def __init__(self, size: Size, scale_range: Sequence[float] = (0.1, 2.0), interpolation: str = "bilinear") -> None:
        super().__init__(size, interpolation)
        self.scale_range = checks.interval("ScaleJitter scale_range", scale_range, 0.01, 8)

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return scaled_size(self.size, (self.scale_range[1],) * 2)

    def place(self, plan: Plan, draws: Draws) -> None:
        factors = fitting_scales(plan, self.size) * draws.uniform(*self.scale_range)
        plan.resize(plan.windows, _rounded_down(plan, factors), self.interpolation)


class RandomShortestSize(Resizer):
    """Scale each image's shorter side to one of `min_size`, unless its longer side would then pass `max_size`."""

    varies_size = True

    def __init__(self, min_size: Size, max_size: int | None = None, interpolation: str = "bilinear") -> None:
        sides = min_size if isinstance(min_size, Sequence) else [min_size]
        self.min_size = [checks.integer("RandomShortestSize min_size", side, 1, checks.MAX_SIDE) for side in sides]
        self.max_size = checks.optional_integer("RandomShortestSize max_size", max_size, 1, checks.MAX_SIDE)
        if not self.min_size:
            raise ConfigError("RandomShortestSize needs at least one min_size.")
        super().__init__((max(self.min_size), self.max_size or max(self.min_size)), interpolation)

    def __repr__(self) -> str:
        sides = sorted({self.min_size[0], self.min_size[-1]})
        return f"RandomShortestSize({' to '.join(map(str, sides))}, {self.max_size}, {self.interpolation!r})"

    def scaled(self, factors: tuple[float, float]) -> Self:
        other = super().scaled(factors)
        other.min_size = [max(round(side * factors[0]), 1) for side in self.min_size]
        other.max_size = self.max_size and other.size[1]
        return other

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return self.size

    def place(self, plan: Plan, draws: Draws) -> None:
        factors = np.array(self.min_size)[draws.integers(len(self.min_size))] / np.minimum(plan.height, plan.width)
        if self.max_size:
            factors = np.minimum(factors, self.max_size / np.maximum(plan.height, plan.width))
        plan.resize(plan.windows, _rounded_down(plan, factors), self.interpolation)


class RandomBatchResize(Resizer):
    """Squash a batch's images to one drawn size: `size` changed by up to `reach` of it, in whole `step`s."""

    spans_batch = True

    def __init__(self, size: Size, reach: float = 0.25, step: int = 32, interpolation: str = "bilinear") -> None:
        super().__init__(size, interpolation)
        self.reach = checks.number("RandomBatchResize reach", reach, 0, 0.9)
        self.step = checks.integer("RandomBatchResize step", step, 1)

    def switched_off(self) -> Resize:
        return Resize(self.size, self.interpolation, keep_aspect_ratio=False)

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return self.size

    def place(self, plan: Plan, draws: Draws) -> None:
        most = int(self.reach * min(self.size) / self.step)
        steps = (draws.integers(2 * most + 1)[0] - most) * np.array(self.size) / min(self.size)
        size = self.size + self.step * steps.astype(np.int64)
        plan.resize(plan.windows, np.tile(size, (len(draws), 1)), self.interpolation)


class FixedSizeCrop(GeometryTransform):
    """Cut a window of `size` at a uniformly drawn place. A smaller image gets `fill` below and on its right."""

    crops = True
    size: tuple[int, int]

    def __init__(self, size: Size, fill: int | Sequence[int] = 0) -> None:
        self.size = checks.image_size("FixedSizeCrop size", size)
        self.fill = checks.colour("FixedSizeCrop fill", fill)

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return self.size

    def place(self, plan: Plan, draws: Draws) -> None:
        plan.top += draws.integers(np.maximum(plan.height - self.size[0], 0) + 1)
        plan.left += draws.integers(np.maximum(plan.width - self.size[1], 0) + 1)
        plan.height, plan.width = (np.full_like(plan.top, side) for side in self.size)
        plan.fills[:] = self.fill
