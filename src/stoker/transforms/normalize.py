"""From bytes to the values that a model expects."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from stoker import checks
from stoker.errors import ConfigError
from stoker.transforms.base import FloatTransform, Stage, Traits
from stoker.transforms.draws import Draws
from stoker.transforms.floats import dequantized, scaled


class Dequantize(FloatTransform):
    """Spread each byte v over (v + u) / 256 of the range, with u uniform in [0, 1).

    Args:
        evaluation: whether evaluation has it too, as bits per dimension need. Its noise is the same in every pass.
    """

    stage = Stage.DEQUANTIZE
    keeps_positions = True

    def __init__(self, evaluation: bool = False) -> None:
        self.evaluation = checks.flag("Dequantize evaluation", evaluation)

    def for_evaluation(self) -> Self | None:
        return self if self.evaluation else None

    def apply(self, images: Tensor, draws: Draws) -> Tensor:
        return dequantized(images, draws)


class _Normalization(FloatTransform):
    stage = Stage.NORMALIZE
    keeps_positions = True

    def for_evaluation(self) -> Self:
        return self


class Normalize(_Normalization):
    """(value - mean) / std for each channel.

    Args:
        mean, std: one number or three, in the channel order and range of `Output`: by default RGB in [0, 1]. If left
            out, the dataset's own.
    """

    def __init__(self, mean: float | Sequence[float] | None = None, std: float | Sequence[float] | None = None) -> None:
        self.mean, self.std = _channels("Normalize mean", mean), _channels("Normalize std", std)
        if self.std and min(self.std) <= 0:
            raise ConfigError(f"Normalize std must be above 0, not {std!r}.")
        self._value_range = 1

    def for_dataset(self, traits: Traits) -> Self:
        if self.mean and max(self.mean) > traits.value_range:
            raise ConfigError(
                f"{self!r} has a mean outside the images' range of 0 to {traits.value_range}. "
                "Divide mean and std by 255, or set output's value_range to 255."
            )
        if traits.channels == 1 and any(len(set(values or ())) > 1 for values in (self.mean, self.std)):
            raise ConfigError(f"{self!r} is for colour. With channels=1, give one mean and one std.")
        mean, std = ([value * traits.value_range for value in values] for values in (traits.mean, traits.std))
        bound = type(self)(self.mean or mean, self.std or std)
        bound._value_range = traits.value_range
        return bound

    def apply(self, images: Tensor, draws: Draws) -> Tensor:
        assert self.mean is not None
        assert self.std is not None
        scale = [self._value_range / (255 * std) for std in self.std]
        shift = [-mean / std for mean, std in zip(self.mean, self.std, strict=True)]
        return scaled(images, scale, shift)


class Standardize(_Normalization):
    """Give each image a mean of 0 and a population deviation of 1 over all its values. A flat image becomes 0."""

    def apply(self, images: Tensor, draws: Draws) -> Tensor:
        values = scaled(images, (1, 1, 1), (0, 0, 0)).flatten(1)
        # Measured from one of its own values, a flat image is exactly 0, however a long sum rounds.
        values -= values[:, :1].clone()
        values -= values.mean(1, keepdim=True)
        # std = norm / sqrt(count), and it is kept above 1 / sqrt(count) of a level.
        values *= math.sqrt(values.shape[1]) / torch.linalg.vector_norm(values, dim=1, keepdim=True).clamp_min_(1)
        return values.view(images.shape)


def _channels(name: str, values: float | Sequence[float] | None) -> tuple[float, ...] | None:
    return None if values is None else tuple(checks.number(name, value) for value in checks.several(name, values, 3))


PRESETS = {
    "dataset": Normalize(),
    "symmetric": Normalize(0.5, 0.5),  # to [-1, 1]
    "per_image": Standardize(),
    "none": Normalize(0, 1),
    # This std is in much published code. It is the mean of the images' own deviations, not the dataset's.
    "cifar10_legacy": Normalize((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
}
