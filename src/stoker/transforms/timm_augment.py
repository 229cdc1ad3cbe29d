"""timm's RandAugment, AutoAugment, AugMix and 3-Augment."""

import math
from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker import checks
from stoker.kernels.steps import STEP_WIDTH, Opcode
from stoker.transforms.base import StepTransform, Traits
from stoker.transforms.draws import Draws
from stoker.transforms.operations import WARPS, Steps, single_steps, step_table
from stoker.transforms.timm_policies import TIMM_POLICIES, parse, timm_step

Size = tuple[int, int]
MOST_DRAWN_TURNS = 3


class TimmAugment(StepTransform):
    """The augmentation that one of timm's strings names, with timm's pixels and distributions.

    Args:
        config: as for timm's `--aa`, such as `rand-m9-mstd0.5-inc1`, `original`, `v0`, `augmix-m5-w4` or `3a`.
        interpolation: `nearest`, `bilinear`, `bicubic`, or `random` for one of the last two in each operation. By
            default that of the DataModule's resize, or else `random`.
        fill: the colour of uncovered pixels in 0-255. By default the dataset's mean.
    """

    changes_targets = True

    def __init__(
        self,
        config: str = "rand-m9-mstd0.5-inc1",
        interpolation: str | None = None,
        fill: int | Sequence[int] | None = None,
    ) -> None:
        self.config, self._parsed = config, parse(config)
        self.interpolation = checks.choice("TimmAugment interpolation", interpolation, (None, "random", *WARPS))
        self.fill = None if fill is None else checks.colour("TimmAugment fill", fill)
        self.keeps_positions = self._parsed.kind != "augmix"  # which shows an object in several places at once

    def for_dataset(self, traits: Traits) -> Self:
        bound = copy(self)
        bound.interpolation = self.interpolation or traits.interpolation
        bound.fill = self.fill or tuple(min(round(255 * mean), 255) for mean in traits.mean)
        return bound

    def steps(self, draws: Draws, size: Size) -> Steps:
        if self._parsed.kind == "rand":
            return self._rand_augment(draws, size)
        return self._augmix(draws, size) if self._parsed.kind == "augmix" else self._auto_augment(draws, size)

    def _rand_augment(self, draws: Draws, size: Size) -> Steps:
        config = self._parsed
        if config.weights:  # the first of these exponential clocks to ring are a weighted draw with no repeats
            clocks = -np.log1p(-draws.uniform(count=len(config.weights))) / config.weights
            chosen = clocks.argsort(1)[:, : config.turns]
        else:
            chosen = draws.integers(len(config.operations), count=config.turns)
        is_applied = draws.chance(config.probability, count=config.turns)
        return self._drawn(np.array(config.operations)[chosen], config.magnitude, is_applied, draws, size)

    def _auto_augment(self, draws: Draws, size: Size) -> Steps:
        policy = np.array(TIMM_POLICIES[self._parsed.kind], object)
        names, probabilities, magnitudes = policy[draws.integers(len(policy))].transpose(2, 0, 1)
        is_applied = draws.chance(probabilities.astype(np.float64), count=names.shape[1])
        return self._drawn(names, magnitudes.astype(np.float64), is_applied, draws, size)

    def _augmix(self, draws: Draws, size: Size) -> Steps:
        config, every = self._parsed, np.ones(len(draws), np.int64)
        weights, share = draws.shares(config.alpha, config.chains), draws.shares(config.alpha, 2)[:, 0]
        if config.is_blended:  # each blend keeps only a part of the earlier ones, which must make up for that
            weights, share = weights * share[:, None], np.ones_like(share)
            later = weights[:, ::-1].cumsum(1)[:, ::-1] - weights
            weights = np.minimum(weights / np.maximum(1 - later, 1e-12), 1)
        parts, turns = [single_steps(Opcode.BEGIN_MIX * every, config.is_blended)], config.turns or MOST_DRAWN_TURNS
        for weight in weights.T:
            depths = config.turns * every if config.turns else 1 + draws.integers(MOST_DRAWN_TURNS)
            names = np.array(config.operations)[draws.integers(len(config.operations), count=turns)]
            parts.append(self._drawn(names, config.magnitude, np.arange(turns) < depths[:, None], draws, size))
            parts.append(single_steps(Opcode.ADD_TO_MIX * every, weight, config.is_blended))
        return np.concatenate([*parts, single_steps(Opcode.END_MIX * every, share)], 1)

    def _drawn(
        self, names: np.ndarray, magnitudes: ArrayLike, is_applied: NDArray[np.bool_], draws: Draws, size: Size
    ) -> Steps:
        """The steps for N x K operations, with the noise of their magnitudes, their signs and interpolations."""
        assert self.fill is not None
        config, turns = self._parsed, names.shape[1]
        if math.isinf(config.noise):
            noisy = draws.uniform(0, magnitudes, count=turns)
        else:
            noisy = np.add(magnitudes, config.noise * draws.normal(count=turns))
        levels, signs = noisy.clip(0, config.most) / 10, draws.uniform(count=turns)
        warps = np.where(draws.chance(0.5, count=turns), WARPS["bilinear"], WARPS["bicubic"])
        if self.interpolation != "random":
            warps[:] = WARPS[str(self.interpolation)]
        applied = zip(*(column[is_applied].tolist() for column in (names, levels, signs, warps)), strict=True)
        steps = np.zeros((*names.shape, STEP_WIDTH))
        steps[is_applied] = step_table(
            (timm_step(name, level, sign, size, warp, config.translation) for name, level, sign, warp in applied),
            self.fill,
        )
        return steps
