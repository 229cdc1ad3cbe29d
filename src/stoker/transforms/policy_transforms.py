"""AutoAugment, RandAugment and TrivialAugment: three ways to draw from one set of operations."""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stoker import checks
from stoker.transforms.base import StepTransform, Traits
from stoker.transforms.draws import Draws
from stoker.transforms.magnitudes import Scale
from stoker.transforms.operations import OPERATIONS, WARPS, Steps, step_table
from stoker.transforms.policies import POLICIES, checked_policy

Choices = tuple[tuple[str, int], ...]  # (operation, level)

RANDOM_OPERATIONS = tuple(operation for operation in OPERATIONS if operation != "invert")


class _Policy(StepTransform):
    changes_targets = True

    def __init__(self, interpolation: str | None, fill: int | Sequence[int]) -> None:
        name = type(self).__name__
        self.interpolation = (
            None if interpolation is None else checks.choice(f"{name} interpolation", interpolation, WARPS)
        )
        self.fill = checks.colour(f"{name} fill", fill)

    def _signed(
        self, size: tuple[int, int], draws: Draws, scale: Scale, choices: Choices, chosen: NDArray[np.int64]
    ) -> Steps:
        """`choices[chosen]` (N x turns), each with a random sign."""
        return _tabulate(scale, choices, size, self.fill)[2 * chosen + draws.chance(0.5, count=chosen.shape[1])]


@lru_cache(maxsize=32)
def _tabulate(scale: Scale, choices: Choices, size: tuple[int, int], fill: tuple[int, ...]) -> NDArray[np.float64]:
    steps = (scale.step(operation, level, sign, size) for operation, level in choices for sign in (1, -1))
    return step_table(steps, fill)


class AutoAugment(_Policy):
    """Draw one row of a policy for each image, and apply each of its operations with that operation's probability.

    Args:
        policy: `cifar10`, `imagenet`, `svhn`, or rows of (operation, probability, magnitude from 0 to 9). By default
            the dataset's own.
        variant: whose definitions to follow. Against `torchvision`, `cdarts` fills with grey, shears bicubically,
            rounds translations, rotates one way only, and solarizes from a base of 256.
        interpolation: `nearest`, `bilinear` or `bicubic`, for shears and rotations. By default the variant's.
        fill: the colour of uncovered pixels in 0-255. By default the variant's.
    """

    def __init__(
        self,
        policy: str | Sequence[Sequence[Sequence[Any]]] | None = None,
        variant: str = "torchvision",
        interpolation: str | None = None,
        fill: int | Sequence[int] | None = None,
    ) -> None:
        self.policy = None if policy is None else checked_policy(policy)
        self.variant = checks.choice("AutoAugment variant", variant, ("torchvision", "cdarts"))
        super().__init__(interpolation, (128 if variant == "cdarts" else 0) if fill is None else fill)

    def for_dataset(self, traits: Traits) -> Self:
        bound = copy(self)
        bound.policy = self.policy or traits.policy
        return bound

    def steps(self, draws: Draws, size: tuple[int, int]) -> Steps:
        assert self.policy is not None
        policy = POLICIES[self.policy] if isinstance(self.policy, str) else self.policy
        probabilities = np.array([[probability for _, probability, _ in row] for row in policy], np.float64)
        choices = (("identity", 0), *((operation, level) for row in policy for operation, _, level in row))
        rows, turns = probabilities.shape
        row = draws.integers(rows)
        chosen = (1 + row[:, None] * turns + np.arange(turns)) * draws.chance(probabilities[row], count=turns)
        return self._signed(size, draws, Scale(10, self.variant, self.interpolation), choices, chosen)


class RandAugment(_Policy):
    """Apply `num_ops` uniformly drawn operations at one `magnitude` from 0 to 30 (Cubuk et al., 2020).

    The operations and ranges are torchvision's. `interpolation` and `fill` are as for `AutoAugment`.
    """

    def __init__(
        self, num_ops: int = 2, magnitude: int = 9, interpolation: str = "nearest", fill: int | Sequence[int] = 0
    ) -> None:
        self.num_ops = checks.integer("RandAugment num_ops", num_ops, 0, 100)
        self.magnitude = checks.integer("RandAugment magnitude", magnitude, 0, 30)
        super().__init__(interpolation, fill)

    def steps(self, draws: Draws, size: tuple[int, int]) -> Steps:
        choices = tuple((operation, self.magnitude) for operation in RANDOM_OPERATIONS)
        chosen = draws.integers(len(choices), count=self.num_ops)
        return self._signed(size, draws, Scale(31, "torchvision", self.interpolation), choices, chosen)


class TrivialAugment(_Policy):
    """Apply one uniformly drawn operation at a uniformly drawn magnitude (Müller and Hutter, 2021).

    It is torchvision's `TrivialAugmentWide`; a `strength` below 1 shortens every range. `interpolation` and `fill`
    are as for `AutoAugment`.
    """

    _CHOICES = tuple((operation, level) for operation in RANDOM_OPERATIONS for level in range(31))

    def __init__(self, strength: float = 1.0, interpolation: str = "nearest", fill: int | Sequence[int] = 0) -> None:
        self.strength = checks.number("TrivialAugment strength", strength, 0, 1)
        super().__init__(interpolation, fill)

    def steps(self, draws: Draws, size: tuple[int, int]) -> Steps:
        chosen = draws.integers(len(self._CHOICES), count=1)
        return self._signed(size, draws, Scale(31, "wide", self.interpolation, self.strength), self._CHOICES, chosen)
