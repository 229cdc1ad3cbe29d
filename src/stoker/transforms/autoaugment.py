"""AutoAugment."""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from stoker import checks
from stoker.transforms.base import PixelTransform, Traits
from stoker.transforms.draws import Draws
from stoker.transforms.operations import ENHANCEMENTS, IDENTITY, SIGNED, WARPS, Step, apply_steps, step, step_table
from stoker.transforms.policies import POLICIES, Policy

MAX_TRANSLATION = 150 / 331  # of the image's side


class AutoAugment(PixelTransform):
    """Draw one row of a policy for each image, and apply each of its operations with that operation's probability.

    Args:
        policy: `cifar10`, `imagenet` or `svhn`. By default the dataset's own.
        variant: whose definitions to follow. Against `torchvision`, `cdarts` fills with grey, shears bicubically,
            rounds translations, rotates one way only, and solarizes from a base of 256.
        interpolation: `nearest`, `bilinear` or `bicubic`, for shears and rotations. By default the variant's.
        fill: the colour of uncovered pixels in 0-255. By default the variant's.
    """

    def __init__(
        self,
        policy: str | None = None,
        variant: str = "torchvision",
        interpolation: str | None = None,
        fill: int | Sequence[int] | None = None,
    ) -> None:
        self.policy = None if policy is None else checks.choice("AutoAugment policy", policy, POLICIES)
        self.variant = checks.choice("AutoAugment variant", variant, ("torchvision", "cdarts"))
        self.interpolation = interpolation and checks.choice("AutoAugment interpolation", interpolation, WARPS)
        default_fill = 128 if variant == "cdarts" else 0
        self.fill = checks.colour("AutoAugment fill", default_fill if fill is None else fill)

    def for_dataset(self, traits: Traits) -> Self:
        bound = copy(self)
        bound.policy = self.policy or traits.policy
        return bound

    def apply(self, images: NDArray[np.uint8], draws: Draws) -> None:
        assert self.policy is not None
        size = images.shape[2], images.shape[3]
        probabilities, table = _tabulate(POLICIES[self.policy], self.variant, self.interpolation, size)
        rows, turns = probabilities.shape
        row = draws.integers(rows)
        applied = draws.chance(probabilities[row], count=turns)
        negative = draws.chance(0.5, count=turns)
        chosen = 1 + 2 * (row[:, None] * turns + np.arange(turns)) + negative
        apply_steps(images, chosen * applied, table, self.fill)


@lru_cache(maxsize=32)
def _tabulate(
    policy: Policy, variant: str, interpolation: str | None, size: tuple[int, int]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The probabilities (rows x turns), and the steps: the identity, then each entry with either sign."""
    probabilities = np.array([[probability for _, probability, _ in row] for row in policy], np.float64)
    steps = [
        policy_step(operation, level, sign, size, variant, interpolation)
        for row in policy
        for operation, _, level in row
        for sign in (1, -1)
    ]
    return probabilities, step_table([IDENTITY, *steps])


def policy_step(
    operation: str, level: int, sign: int, size: tuple[int, int], variant: str, interpolation: str | None
) -> Step:
    """The step for a policy's entry of magnitude `level` (0-9). Operations with no direction ignore `sign`."""
    ranges = {
        **dict.fromkeys(("shear_x", "shear_y"), (0, 0.3)),
        **dict.fromkeys(ENHANCEMENTS, (0, 0.9)),
        "translate_x": (0, MAX_TRANSLATION * size[1]),
        "translate_y": (0, MAX_TRANSLATION * size[0]),
        "rotate": (0, 30),
        "posterize": (8, 4),
        "solarize": (256 if variant == "cdarts" else 255, 0),
    }
    # The last digits of a magnitude decide how some pixels round, so it has the precision of its original.
    precision = torch.float64 if variant == "cdarts" else torch.float32
    magnitude = torch.linspace(*ranges.get(operation, (0, 0)), 10, dtype=precision, device="cpu")[level].item()
    magnitude *= sign if operation in SIGNED else 1
    if variant == "cdarts":
        if operation.startswith("shear"):
            interpolation = interpolation or "bicubic"
        elif operation.startswith("translate"):
            magnitude = round(magnitude)
        elif operation == "rotate":
            magnitude = abs(magnitude)
    return step(operation, magnitude, size, interpolation or "nearest")
