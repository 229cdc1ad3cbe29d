"""Transforms of images together with their boxes."""

import math

import numpy as np
from numpy.typing import NDArray

from stoker import checks
from stoker.errors import ConfigError
from stoker.kernels.colour import blend_with_partners
from stoker.targets.base import Field, starts_of, take_runs
from stoker.targets.boxes import boxes_in
from stoker.transforms.base import PixelTransform, Traits
from stoker.transforms.draws import Draws


class _WithBoxes(PixelTransform):
    keeps_positions = changes_targets = True

    def for_dataset(self, traits: Traits) -> PixelTransform:
        if traits.placed_targets != "boxes":
            raise ConfigError(f"{type(self).__name__} needs a dataset with boxes. Remove it.")
        return self

    def apply(self, images: NDArray[np.uint8], draws: Draws) -> NDArray[np.uint8]:
        raise ConfigError(f"{type(self).__name__} needs the images' boxes, so give it to aug by itself.")


class FilterBoxes(_WithBoxes):
    """The last step: drop the boxes that are too small or too hidden, with their labels and masks.

    Args:
        min_size: the least height and width, in the pixels delivered.
        min_visible: the least share of a box that crops and warps must have left.
        max_aspect: the most that its longer side may be of its shorter.
    """

    closes = True

    def __init__(self, min_size: float = 1.0, min_visible: float = 0.0, max_aspect: float | None = None) -> None:
        self.min_size = checks.number("FilterBoxes min_size", min_size, 0)
        self.min_visible = checks.number("FilterBoxes min_visible", min_visible, 0, 1)
        self.max_aspect = None if max_aspect is None else checks.number("FilterBoxes max_aspect", max_aspect, 1)

    def apply_with(self, images: NDArray[np.uint8], target: Field, draws: Draws) -> tuple[np.ndarray, Field]:
        boxes = boxes_in(target)
        assert boxes.visible is not None
        sides = np.sort((boxes.corners[:, 2:] - boxes.corners[:, :2]) * images.shape[:1:-1])
        is_large = (sides[:, 0] >= self.min_size) & (sides[:, 1] <= sides[:, 0] * (self.max_aspect or math.inf))
        return images, boxes.where(is_large & (boxes.visible >= self.min_visible - 1e-9))


class BoxMixup(_WithBoxes):
    """Blend an image with another of its batch, and give it the boxes of both (Zhang et al., 2019).

    Args:
        alpha: the share of each is drawn from Beta(alpha, alpha), so that a large one keeps both visible.
        p: the probability that an image is blended.
    """

    spans_batch = True

    def __init__(self, alpha: float = 32.0, p: float = 0.5) -> None:
        self.alpha = checks.number("BoxMixup alpha", alpha, 0.001)
        self.p = checks.number("BoxMixup p", p, 0, 1)

    def apply_with(self, images: NDArray[np.uint8], target: Field, draws: Draws) -> tuple[np.ndarray, Field]:
        boxes, own = boxes_in(target), np.arange(len(images))
        partners = own[::-1].copy()
        is_blended = draws.chance(self.p) & (partners != own)
        blend_with_partners(images.reshape(len(images), -1), draws.shares(self.alpha, 2)[:, 0] * is_blended)
        sources = np.column_stack([own, partners])[np.column_stack([np.ones_like(is_blended), is_blended])]
        starts = starts_of(boxes.counts + boxes.counts[partners] * is_blended)
        return images, boxes.regrouped(take_runs(boxes.starts, sources)[0], starts)
