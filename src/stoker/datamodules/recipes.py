"""Recipes: the standard geometry and the statistics that go with a kind of data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stoker import checks
from stoker.errors import ConfigError
from stoker.transforms import (
    AutoAugment,
    CenterCrop,
    ColorJitter,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
    SSDCrop,
    ZoomOut,
)
from stoker.transforms.base import Traits, Transform

# In the terms of timm's data configs.
IMAGENET = {
    "input_size": (3, 224, 224),
    "interpolation": "bilinear",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


Size = tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    """What a DataModule does to its images unless it is told otherwise."""

    traits: Traits

    @abstractmethod
    def training_geometry(self, aug: list[Transform]) -> list[Transform]:
        """The crop and the flip, to go with these entries of `aug`."""

    def evaluation_geometry(self, size: Size) -> list[Transform]:
        """What brings images of any size to this one. It is nothing if all are of `traits.size` already."""
        return []

    def closing(self, aug: list[Transform]) -> list[Transform]:
        """What training ends with, whatever the geometry is."""
        return []

    @property
    def aug_epochs(self) -> Mapping[str, tuple[int, int | None]]:
        """Its own schedule."""
        return {}


@dataclass(frozen=True, kw_only=True)
class PadAndCrop(Recipe):
    """For small images of one size, as CIFAR's."""

    padding: int
    follows_policy_fill: bool = True  # CDARTS pads with its policy's grey

    def training_geometry(self, aug: list[Transform]) -> list[Transform]:
        fills = [policy.fill for policy in aug if isinstance(policy, AutoAugment) and policy.variant == "cdarts"]
        fill = fills[0] if fills and self.follows_policy_fill else 0
        return [RandomCrop(padding=self.padding, fill=fill), RandomHorizontalFlip()]


@dataclass(frozen=True, kw_only=True)
class Photos(Recipe):
    """A random resized crop for training, and a resize and a crop for evaluation. See `ImageDataModule`."""

    interpolation: str
    scale: float
    keep_aspect_ratio: bool
    crop_area: tuple[float, float]
    eval_crop: str
    eval_hflip: bool
    eval_vflip: bool

    def training_geometry(self, aug: list[Transform]) -> list[Transform]:
        return [
            RandomResizedCrop(self.traits.size, self.crop_area, interpolation=self.interpolation),
            RandomHorizontalFlip(),
        ]

    def evaluation_geometry(self, size: Size) -> list[Transform]:
        larger = [math.floor(side / self.scale) for side in size]
        geometry: list[Transform] = [Resize(larger, self.interpolation, self.keep_aspect_ratio)]
        geometry.append(RandomCrop(size) if self.eval_crop == "random" else CenterCrop(size))
        if self.eval_hflip:
            geometry.append(RandomHorizontalFlip())
        if self.eval_vflip:
            geometry.append(RandomVerticalFlip())
        return geometry


@dataclass(frozen=True, kw_only=True)
class SingleShot(Recipe):
    """MLPerf's recipe for SSD, on squashed images. See `CocoDataModule`."""

    crop: str | None
    zoom_out: bool
    jitter: bool

    def training_geometry(self, aug: list[Transform]) -> list[Transform]:
        geometry: list[Transform] = [ZoomOut()] if self.zoom_out else []
        if self.crop:
            geometry.append(SSDCrop(self.crop))
        geometry += [*self.evaluation_geometry(self.traits.size), RandomHorizontalFlip()]
        if self.jitter and not any(isinstance(transform, ColorJitter) for transform in aug):
            geometry.append(ColorJitter(0.125, 0.5, 0.5, 0.05))
        return geometry

    def evaluation_geometry(self, size: Size) -> list[Transform]:
        return [Resize(size, keep_aspect_ratio=False)]


def traits_of(size: tuple[int, int], data_config: Mapping[str, Any] | None) -> Traits:
    """For photos of this size, with the statistics of a pretrained model or of ImageNet."""
    config = completed(data_config)
    mean, std = (_three_channels(f"data_config {key}", config[key]) for key in ("mean", "std"))
    return Traits(size=size, policy="imagenet", mean=mean, std=std)


def _three_channels(name: str, values: Any) -> tuple[float, ...]:
    is_grey = isinstance(values, Sequence) and len(values) == 1
    return tuple(checks.several(name, values[0] if is_grey else values, 3))


def completed(data_config: Mapping[str, Any] | None) -> dict[str, Any]:
    """A timm data config with ImageNet's values where it is silent."""
    if not isinstance(data_config, Mapping | None):
        raise ConfigError(
            f"data_config must be a mapping with keys such as {', '.join(IMAGENET)}; not {data_config!r}."
        )
    return IMAGENET | {key: value for key, value in (data_config or {}).items() if value is not None}
