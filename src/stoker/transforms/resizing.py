"""Geometry that changes an image's scale. It is antialiased, and gives Pillow's pixels."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from stoker import checks
from stoker.plans import Plan
from stoker.transforms.base import GeometryTransform
from stoker.transforms.draws import Draws

CROP_ATTEMPTS = 10


class Resizer(GeometryTransform):
    """What the transforms that scale have in common."""

    resizes = True
    size: tuple[int, int]

    def __init__(self, size: int | Sequence[int], interpolation: str) -> None:
        name = type(self).__name__
        self.size = checks.image_size(f"{name} size", size)
        self.interpolation = checks.choice(f"{name} interpolation", interpolation, ("bilinear", "bicubic"))


class Resize(Resizer):
    """Scale each image, in evaluation too unless the dataset has a resize of its own there.

    Args:
        size: a side, or a height and width.
        keep_aspect_ratio: whether the image just covers `size`, so that one side is longer, or is squashed to it.
    """

    def __init__(
        self, size: int | Sequence[int], interpolation: str = "bilinear", keep_aspect_ratio: bool = True
    ) -> None:
        super().__init__(size, interpolation)
        self.keep_aspect_ratio = checks.flag("Resize keep_aspect_ratio", keep_aspect_ratio)

    def for_evaluation(self) -> Self:
        return self

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        height, width = self._sizes(np.array([size[0]]), np.array([size[1]]))[0].tolist()
        return height, width

    def place(self, plan: Plan, draws: Draws) -> None:
        plan.resize(plan.windows, self._sizes(plan.height, plan.width), self.interpolation)

    def _sizes(self, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
        sizes = np.tile(self.size, (len(heights), 1))
        if not self.keep_aspect_ratio:
            return sizes
        # Rounded down, as in torchvision.
        return np.maximum(sizes, np.column_stack([self.size[1] * heights // widths, self.size[0] * widths // heights]))


class RandomResizedCrop(Resizer):
    """Scale a random region of each image to `size`, drawn as torchvision does.

    Args:
        scale: the range of the region's share of the area.
        ratio: the range of its width over its height, drawn on a log scale.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
    ) -> None:
        super().__init__(size, interpolation)
        self.scale = checks.interval("RandomResizedCrop scale", scale, 0, 1)
        self.ratio = checks.interval("RandomResizedCrop ratio", ratio, 0.001, 1000)

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return self.size

    def place(self, plan: Plan, draws: Draws) -> None:
        height, width = plan.height, plan.width
        area = (height * width)[:, None] * draws.uniform(*self.scale, count=CROP_ATTEMPTS)
        ratio = np.exp(draws.uniform(*np.log(self.ratio), count=CROP_ATTEMPTS))
        heights, widths = np.rint(np.sqrt([area / ratio, area * ratio]))
        fits = (heights > 0) & (heights <= height[:, None]) & (widths > 0) & (widths <= width[:, None])
        first = np.arange(len(height)), fits.argmax(1)
        # Where no attempt fits: the largest region in the middle that has a ratio in the range.
        largest = np.rint([width / self.ratio[0], height * self.ratio[1]]).clip(1, [height, width])
        sizes = np.where(fits[first], [heights[first], widths[first]], largest).astype(np.int64)
        slack = [height, width] - sizes
        corners = np.where(fits[first], draws.integers(slack.T + 1, count=2).T, slack // 2)
        corners += plan.windows.T[:2]
        plan.resize(np.column_stack([*corners, *sizes]), np.tile(self.size, (len(height), 1)), self.interpolation)
