"""Transforms that blank a rectangle of the normalised image."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from stoker import checks
from stoker.transforms.base import FloatTransform
from stoker.transforms.draws import Draws
from stoker.transforms.floats import fill_boxes, fill_boxes_with_noise

ERASING_ATTEMPTS = 10


class Cutout(FloatTransform):
    """Set one square of each normalised image to 0, the mean colour (DeVries and Taylor, 2017).

    The centre is any pixel and the square is clipped at the border. It reaches `length // 2` to each side, so an odd
    length acts as the even one below it.

    Args:
        length: the square's side in pixels. By default half the image's shorter side.
        p: the probability that an image gets a square.
    """

    keeps_positions = True

    def __init__(self, length: int | None = None, p: float = 1.0) -> None:
        self.length = checks.optional_integer("Cutout length", length, 0, 2**31)
        self.p = checks.number("Cutout p", p, 0, 1)

    def apply(self, images: Tensor, draws: Draws) -> Tensor:
        height, width = images.shape[-2:]
        length = min(height, width) // 2 if self.length is None else self.length
        y, x = draws.integers(height), draws.integers(width)
        reach = draws.chance(self.p) * (length // 2)
        return fill_boxes(images, np.column_stack([y - reach, x - reach, y + reach, x + reach]), 0.0)


class RandomErasing(FloatTransform):
    """Fill one rectangle that lies inside the normalised image (Zhong et al., 2020), drawn as torchvision and timm do.

    Args:
        p: the probability that an image gets one.
        scale: the range of its share of the area.
        ratio: the range of its height over its width, drawn on a log scale.
        value: a number, or `random` for standard normal noise (timm's `pixel` mode).
    """

    keeps_positions = True

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | str = 0.0,
    ) -> None:
        self.p = checks.number("RandomErasing p", p, 0, 1)
        self.scale = checks.interval("RandomErasing scale", scale, 0, 1)
        self.ratio = checks.interval("RandomErasing ratio", ratio, 0.001, 1000)
        self.value = value if value == "random" else checks.number("RandomErasing value, unless random,", value)

    def apply(self, images: Tensor, draws: Draws) -> Tensor:
        height, width = images.shape[-2:]
        area = height * width * draws.uniform(*self.scale, count=ERASING_ATTEMPTS)
        ratio = np.exp(draws.uniform(*np.log(self.ratio), count=ERASING_ATTEMPTS))
        heights, widths = np.rint(np.sqrt([area * ratio, area / ratio])).astype(np.int64)
        fits = (heights < height) & (widths < width)
        first = np.arange(len(images)), fits.argmax(1)
        erased = fits[first] & draws.chance(self.p)
        box_height, box_width = heights[first] * erased, widths[first] * erased
        top, left = draws.integers(height - box_height + 1), draws.integers(width - box_width + 1)
        boxes = np.column_stack([top, left, top + box_height, left + box_width])
        if isinstance(self.value, str):
            return fill_boxes_with_noise(images, boxes, draws)
        return fill_boxes(images, boxes, self.value)
