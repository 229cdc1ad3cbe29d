"""Random changes of colour."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stoker import checks
from stoker.kernels.steps import STEP_WIDTH, Opcode
from stoker.transforms.base import PixelTransform
from stoker.transforms.draws import Draws
from stoker.transforms.operations import apply_steps

Spread = float | Sequence[float]


class ColorJitter(PixelTransform):
    """Change brightness, contrast, saturation and hue by uniformly drawn amounts, in a random order, as torchvision.

    Args:
        brightness, contrast, saturation: how far the factor may lie from 1, or its lowest and highest value.
        hue: how far the hue may turn, up to 0.5 of the circle, or the lowest and highest turn.
        p: the probability that an image is changed.
        strength: scales how far all four reach.
    """

    keeps_positions = True

    def __init__(
        self,
        brightness: Spread = 0.0,
        contrast: Spread = 0.0,
        saturation: Spread = 0.0,
        hue: Spread = 0.0,
        p: float = 1.0,
        strength: float = 1.0,
    ) -> None:
        strength = checks.number("ColorJitter strength", strength, 0)
        self.brightness = _span("brightness", brightness, strength, 1, 0, 100)
        self.contrast = _span("contrast", contrast, strength, 1, 0, 100)
        self.saturation = _span("saturation", saturation, strength, 1, 0, 100)
        self.hue = _span("hue", hue, strength, 0, -0.5, 0.5)
        self.p = checks.number("ColorJitter p", p, 0, 1)

    def apply(self, images: NDArray[np.uint8], draws: Draws) -> NDArray[np.uint8]:
        spans = np.array([self.brightness, self.contrast, self.saturation, self.hue])
        # A turn of 0 is left out as well, since the way through HSV would round.
        changes = (spans != [[1], [1], [1], [0]]).any(1)
        opcodes = np.array([Opcode.BRIGHTNESS, Opcode.CONTRAST, Opcode.SATURATION, Opcode.HUE]) * changes
        steps = np.zeros((len(images), 4, STEP_WIDTH))
        steps[:, :, 1] = draws.uniform(spans[:, 0], spans[:, 1], count=4)
        steps[:, :, 0] = opcodes * draws.chance(self.p, count=1)
        chosen = draws.uniform(count=4).argsort(1) + 4 * np.arange(len(images))[:, None]
        apply_steps(images, chosen, steps.reshape(-1, STEP_WIDTH))
        return images


def _span(name: str, spread: Spread, strength: float, neutral: float, low: float, high: float) -> tuple[float, ...]:
    if isinstance(spread, Sequence) and not isinstance(spread, str):
        offsets = [end - neutral for end in checks.interval(f"ColorJitter {name}", spread, low, high)]
    else:
        offsets = [sign * checks.number(f"ColorJitter {name}", spread, 0, high) for sign in (-1, 1)]
    return tuple(min(max(neutral + strength * offset, low), high) for offset in offsets)
