"""YOLO's mosaic."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from stoker import checks
from stoker.plans import Plan
from stoker.transforms.draws import Draws
from stoker.transforms.resizing import Resizer
from stoker.transforms.scaling import fitting_scales

# How far on in its batch each of a mosaic's images is. No distance between two occurs twice, so in a batch of 15 or
# more no two mosaics share more than one image.
PARTNERS = np.array([0, 1, 3, 7])
IS_BEFORE_CENTRE = np.array([[True, True], [True, False], [False, True], [False, False]])  # for each, down and across


class Mosaic(Resizer):
    """Four images of the batch meet at a drawn point of a canvas of twice `size`, which is then scaled and shifted.

    Each image is decoded once, and scaled in one step.

    Args:
        scale: the range of the canvas's factor.
        translate: how far it may shift, as a share of `size`.
        p: the probability of a mosaic. An image that gets none is scaled and shifted alone.
        fill: the canvas's colour in 0-255.
    """

    crops = spans_batch = closes = True

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.5, 1.5),
        translate: float = 0.1,
        p: float = 1.0,
        fill: int | Sequence[int] = 114,
        interpolation: str = "bilinear",
    ) -> None:
        super().__init__(size, interpolation)
        self.scale = checks.interval("Mosaic scale", scale, 0.01, 8)
        self.translate = checks.number("Mosaic translate", translate, 0, 0.5)
        self.p = checks.number("Mosaic p", p, 0, 1)
        self.fill = checks.colour("Mosaic fill", fill)

    def switched_off(self) -> Self:
        other = copy(self)
        other.p = 0
        return other

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return self.size

    def place(self, plan: Plan, draws: Draws) -> None:
        """It comes last, and takes the flips that were drawn for an image as those of its whole output."""
        count, size = len(draws), np.array(self.size)
        zooms, is_mosaic = draws.uniform(*self.scale, count=1), draws.chance(self.p)
        middles = size * (0.5 + draws.uniform(-self.translate, self.translate, count=2))
        centres = np.rint(middles + zooms * size * draws.uniform(-0.5, 0.5, count=2))

        outputs, corners = np.nonzero(is_mosaic[:, None] | (PARTNERS == 0))
        offsets = PARTNERS if count > PARTNERS[-1] else np.arange(len(PARTNERS))
        tiles = plan.take((outputs + offsets[corners]) % count)
        tiles.outputs, tiles.upside_down, tiles.mirrored = outputs, plan.upside_down[outputs], plan.mirrored[outputs]
        is_alone, is_before = ~is_mosaic[outputs, None], IS_BEFORE_CENTRE[corners]
        zooms, middles, centres = zooms[outputs], middles[outputs], centres[outputs]

        # A tile loses what would pass the canvas's edge, which is on its side away from the centre.
        scales = fitting_scales(tiles, self.size)[:, None] * zooms
        room = zooms * size + np.where(is_before, centres - middles, middles - centres)
        origins, whole = tiles.windows[:, :2], tiles.windows[:, 2:]
        lengths = np.where(is_alone, whole, np.ceil(room / scales).clip(1, whole)).astype(np.int64)
        sizes = np.maximum(np.rint(lengths * scales), 1).astype(np.int64)
        tiles.resize(np.hstack([origins + (whole - lengths) * is_before, lengths]), sizes, self.interpolation)

        # Its window is its whole quarter of the output, so that the four fill it.
        cuts = centres.clip(0, size)
        near, far = np.where(is_before | is_alone, 0, cuts), np.where(is_before & ~is_alone, cuts, size)
        starts = np.where(is_alone, np.rint(middles - sizes / 2), centres - sizes * is_before)
        tiles.top, tiles.left, tiles.height, tiles.width = (
            np.hstack([near - starts, far - near]).astype(np.int64).T.copy()
        )
        is_flipped = np.column_stack([tiles.upside_down, tiles.mirrored])
        tiles.places, tiles.fills[:] = np.where(is_flipped, size - far, near).astype(np.int64), self.fill
        vars(plan).update(vars(tiles))
