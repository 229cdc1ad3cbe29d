"""Crops and flips."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from stoker import checks
from stoker.errors import ConfigError
from stoker.plans import Plan
from stoker.transforms.base import GeometryTransform
from stoker.transforms.draws import Draws


class RandomCrop(GeometryTransform):
    """Pad every side, then cut a window at a uniformly drawn place.

    Args:
        size: the window's side, or its height and width. By default the image's own.
        padding: pixels added to each side.
        fill: the padding's colour in 0-255: a grey level, or red, green and blue.
        padding_mode: `constant` for that colour, or `reflect` to mirror the image about its edges.
    """

    crops = True

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        padding: int = 0,
        fill: int | Sequence[int] = 0,
        padding_mode: str = "constant",
    ) -> None:
        self.size = None if size is None else checks.image_size("RandomCrop size", size)
        self.padding = checks.integer("RandomCrop padding", padding, 0, checks.MAX_SIDE)
        self.fill = checks.colour("RandomCrop fill", fill)
        self.padding_mode = checks.choice("RandomCrop padding_mode", padding_mode, ("constant", "reflect"))

    def __repr__(self) -> str:
        return super().__repr__().replace(", padding_mode='constant'", "")  # as checkpoints have recorded it

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        height, width = self.size or size
        if max(height - size[0], width - size[1]) > 2 * self.padding:
            raise ConfigError(
                f"{self!r} does not fit into a padded image of {size[0]} x {size[1]}. Lower size or raise padding."
            )
        if self.padding_mode == "reflect" and (2 * self.padding >= min(height, width) or self.padding >= min(size)):
            raise ConfigError(f"{self!r} can reflect less than half of its window, and of its image. Lower padding.")
        return height, width

    def place(self, plan: Plan, draws: Draws) -> None:
        height, width = plan.height, plan.width
        if self.size:
            height, width = np.full_like(height, self.size[0]), np.full_like(width, self.size[1])
        plan.top += draws.integers(plan.height - height + (2 * self.padding + 1)) - self.padding
        plan.left += draws.integers(plan.width - width + (2 * self.padding + 1)) - self.padding
        plan.height, plan.width, plan.fills[:] = height, width, self.fill
        plan.is_reflected[:] = self.padding_mode == "reflect"


class RandomHorizontalFlip(GeometryTransform):
    """Mirror each image with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = checks.number("RandomHorizontalFlip p", p, 0, 1)

    def place(self, plan: Plan, draws: Draws) -> None:
        plan.mirrored ^= draws.chance(self.p)


class RandomVerticalFlip(GeometryTransform):
    """Turn each image upside down with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = checks.number("RandomVerticalFlip p", p, 0, 1)

    def place(self, plan: Plan, draws: Draws) -> None:
        plan.upside_down ^= draws.chance(self.p)


class CenterCrop(GeometryTransform):
    """Cut a window of `size` (a side, or a height and width) out of the middle. Any overhang is black."""

    crops = True
    size: tuple[int, int]

    def __init__(self, size: int | Sequence[int]) -> None:
        self.size = checks.image_size("CenterCrop size", size)

    def for_evaluation(self) -> Self:
        return self

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return self.size

    def place(self, plan: Plan, draws: Draws) -> None:
        plan.top += np.rint((plan.height - self.size[0]) / 2).astype(np.int64)  # halves to even, as torchvision
        plan.left += np.rint((plan.width - self.size[1]) / 2).astype(np.int64)
        plan.height, plan.width = (np.full_like(plan.top, side) for side in self.size)
