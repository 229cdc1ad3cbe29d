"""Transforms that blank a rectangle of the normalised image."""

import numpy as np
from torch import Tensor

from stoker import checks
from stoker.transforms.base import FloatTransform
from stoker.transforms.draws import Draws
from stoker.transforms.floats import zero_boxes


class Cutout(FloatTransform):
    """Set one square of each normalised image to 0, the mean colour (DeVries and Taylor, 2017).

    The centre is any pixel and the square is clipped at the border. It reaches `length // 2` to each side, so an odd
    length acts as the even one below it.

    Args:
        length: the square's side in pixels. By default half the image's shorter side.
        p: the probability that an image gets a square.
    """

    def __init__(self, length: int | None = None, p: float = 1.0) -> None:
        self.length = checks.optional_integer("Cutout length", length, 0, 2**31)
        self.p = checks.number("Cutout p", p, 0, 1)

    def apply(self, images: Tensor, draws: Draws) -> Tensor:
        height, width = images.shape[-2:]
        length = min(height, width) // 2 if self.length is None else self.length
        y, x = draws.integers(height), draws.integers(width)
        reach = draws.chance(self.p) * (length // 2)
        return zero_boxes(images, np.column_stack([y - reach, x - reach, y + reach, x + reach]))
