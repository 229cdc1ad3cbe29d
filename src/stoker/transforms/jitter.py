"""Random changes of colour."""

from collections.abc import Sequence

import numpy as np

from stoker import checks
from stoker.kernels.steps import STEP_WIDTH, Opcode
from stoker.transforms.base import StepTransform
from stoker.transforms.draws import Draws
from stoker.transforms.operations import Steps, single_steps

Spread = float | Sequence[float]


class ColorJitter(StepTransform):
    """Change brightness, contrast, saturation and hue by uniformly drawn amounts, in a random order, as torchvision.

    Args:
        brightness, contrast, saturation: how far the factor may lie from 1, or its lowest and highest value.
        hue: how far the hue may turn, up to 0.5 of the circle, or the lowest and highest turn.
        p: the probability that an image is changed.
        strength: scales how far all four reach.
    """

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

    def steps(self, draws: Draws, size: tuple[int, int]) -> Steps:
        spans = np.array([self.brightness, self.contrast, self.saturation, self.hue])
        # A turn of 0 is left out as well, since the way through HSV would round.
        changes = (spans != [[1], [1], [1], [0]]).any(1)
        opcodes = np.array([Opcode.BRIGHTNESS, Opcode.CONTRAST, Opcode.SATURATION, Opcode.HSV]) * changes
        steps = np.zeros((len(draws), 4, STEP_WIDTH))
        steps[:, :, 1] = draws.uniform(spans[:, 0], spans[:, 1], count=4)
        steps[:, :, 0] = opcodes * draws.chance(self.p, count=1)
        return steps[np.arange(len(draws))[:, None], draws.uniform(count=4).argsort(1)]


class HSVJitter(StepTransform):
    """YOLO's jitter: turn the hue by up to `hue` of the circle, and scale the other two by up to so much."""

    def __init__(self, hue: float = 0.015, saturation: float = 0.7, value: float = 0.4) -> None:
        self.hue = checks.number("HSVJitter hue", hue, 0, 0.5)
        self.saturation = checks.number("HSVJitter saturation", saturation, 0, 1)
        self.value = checks.number("HSVJitter value", value, 0, 1)

    def steps(self, draws: Draws, size: tuple[int, int]) -> Steps:
        changes = draws.uniform(-1, 1, count=3) * [self.hue, self.saturation, self.value]
        return single_steps(np.where(changes.any(1), Opcode.HSV, Opcode.IDENTITY), *changes.T)


class PhotometricDistort(StepTransform):
    """torchvision's for SSD: four changes of colour and a shuffle of the channels, each with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = checks.number("PhotometricDistort p", p, 0, 1)

    def steps(self, draws: Draws, size: tuple[int, int]) -> Steps:
        brightness, contrast, saturation, hue, shuffle = draws.chance(self.p, count=5).T
        is_early, factors = draws.chance(0.5), draws.uniform(0.5, 1.5, count=2).T
        steps = [
            single_steps(Opcode.BRIGHTNESS * brightness, draws.uniform(0.875, 1.125)),
            single_steps(Opcode.CONTRAST * (contrast & is_early), factors[0]),
            single_steps(Opcode.SATURATION * saturation, factors[1]),
            single_steps(Opcode.HSV * hue, draws.uniform(-0.05, 0.05)),
            single_steps(Opcode.CONTRAST * (contrast & ~is_early), factors[0]),
            single_steps(Opcode.SWAP_CHANNELS * shuffle, *draws.uniform(count=3).argsort(1).T),
        ]
        return np.concatenate(steps, 1)


class Grayscale(StepTransform):
    """With probability `p`, give all three channels the grey of Pillow's `convert("L")`."""

    def __init__(self, p: float = 0.2) -> None:
        self.p = checks.number("Grayscale p", p, 0, 1)

    def steps(self, draws: Draws, size: tuple[int, int]) -> Steps:
        return single_steps(Opcode.SATURATION * draws.chance(self.p), 0)


class Solarize(StepTransform):
    """With probability `p`, invert the levels from `threshold` (0-256) up."""

    def __init__(self, threshold: int = 128, p: float = 0.5) -> None:
        self.threshold = checks.integer("Solarize threshold", threshold, 0, 256)
        self.p = checks.number("Solarize p", p, 0, 1)

    def steps(self, draws: Draws, size: tuple[int, int]) -> Steps:
        return single_steps(Opcode.SOLARIZE * draws.chance(self.p), self.threshold)


def _span(name: str, spread: Spread, strength: float, neutral: float, low: float, high: float) -> tuple[float, ...]:
    if isinstance(spread, Sequence) and not isinstance(spread, str):
        offsets = [end - neutral for end in checks.interval(f"ColorJitter {name}", spread, low, high)]
    else:
        offsets = [sign * checks.number(f"ColorJitter {name}", spread, 0, high) for sign in (-1, 1)]
    return tuple(min(max(neutral + strength * offset, low), high) for offset in offsets)
