"""What a policy's magnitude levels mean, under each published definition."""

from dataclasses import dataclass

import torch

from stoker.transforms.operations import ENHANCEMENTS, SIGNED, Step, step

MAX_TRANSLATION = 150 / 331  # of the image's side


@dataclass(frozen=True)
class Scale:
    """`levels` magnitudes, evenly spaced from no change to each operation's strongest.

    Args:
        variant: `torchvision`, `cdarts`, or `wide` for TrivialAugment's ranges.
        interpolation: None for the variant's own.
        strength: shortens all ranges.
    """

    levels: int
    variant: str
    interpolation: str | None
    strength: float = 1.0

    def step(self, operation: str, level: int, sign: int, size: tuple[int, int]) -> Step:
        """Operations with no direction ignore `sign`."""
        weakest, strongest = self._range(operation, size)
        if self.strength != 1:
            strongest = weakest + (strongest - weakest) * self.strength
        # The last digits of a magnitude decide how some pixels round, so it has the precision of its original.
        precision = torch.float64 if self.variant == "cdarts" else torch.float32
        magnitude = torch.linspace(weakest, strongest, self.levels, dtype=precision, device="cpu")[level].item()
        magnitude *= sign if operation in SIGNED else 1
        interpolation = self.interpolation
        if self.variant == "cdarts":
            if operation.startswith("shear"):
                interpolation = interpolation or "bicubic"
            elif operation.startswith("translate"):
                magnitude = round(magnitude)
            elif operation == "rotate":
                magnitude = abs(magnitude)
        return step(operation, magnitude, size, interpolation or "nearest")

    def _range(self, operation: str, size: tuple[int, int]) -> tuple[float, float]:
        wide = self.variant == "wide"
        return {
            **dict.fromkeys(("shear_x", "shear_y"), (0, 0.99 if wide else 0.3)),
            **dict.fromkeys(ENHANCEMENTS, (0, 0.99 if wide else 0.9)),
            "translate_x": (0, 32 if wide else MAX_TRANSLATION * size[1]),
            "translate_y": (0, 32 if wide else MAX_TRANSLATION * size[0]),
            "rotate": (0, 135 if wide else 30),
            "posterize": (8, 2 if wide else 4),
            "solarize": (256 if self.variant == "cdarts" else 255, 0),
        }.get(operation, (0, 0))
