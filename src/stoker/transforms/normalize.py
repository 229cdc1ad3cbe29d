"""From bytes to the values that a model expects."""

from collections.abc import Sequence
from typing import Self

from torch import Tensor

from stoker import checks
from stoker.errors import ConfigError
from stoker.transforms.base import FloatTransform, Stage, Traits
from stoker.transforms.draws import Draws
from stoker.transforms.floats import scaled


class Normalize(FloatTransform):
    """(value / 255 - mean) / std for each channel.

    Args:
        mean, std: one number or three, of RGB values in [0, 1]. By default the dataset's own.
    """

    stage = Stage.NORMALIZE

    def __init__(self, mean: float | Sequence[float] | None = None, std: float | Sequence[float] | None = None) -> None:
        self.mean, self.std = _channels("Normalize mean", mean), _channels("Normalize std", std)
        if self.std and min(self.std) <= 0:
            raise ConfigError(f"Normalize std must be above 0, not {std!r}.")

    def for_dataset(self, traits: Traits) -> Self:
        return type(self)(self.mean or traits.mean, self.std or traits.std)

    def apply(self, images: Tensor, draws: Draws) -> Tensor:
        assert self.mean is not None
        assert self.std is not None
        scale = [1 / (255 * std) for std in self.std]
        shift = [-mean / std for mean, std in zip(self.mean, self.std, strict=True)]
        return scaled(images, scale, shift)


def _channels(name: str, values: float | Sequence[float] | None) -> tuple[float, ...] | None:
    return None if values is None else tuple(checks.number(name, value) for value in checks.several(name, values, 3))


PRESETS = {
    "dataset": Normalize(),
    # This std is in much published code. It is the mean of the images' own deviations, not the dataset's.
    "cifar10_legacy": Normalize((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
}
