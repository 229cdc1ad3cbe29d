"""Recipes for images whose targets have places in them: boxes and masks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from stoker import checks
from stoker.datamodules.recipes import Recipe, Size, traits_of
from stoker.transforms import (
    ColorJitter,
    FilterBoxes,
    FixedSizeCrop,
    HSVJitter,
    Letterbox,
    Mosaic,
    PhotometricDistort,
    RandomBatchResize,
    RandomHorizontalFlip,
    RandomShortestSize,
    Resize,
    ScaleJitter,
    SSDCrop,
    ZoomOut,
)
from stoker.transforms.base import Traits, Transform

MEAN_COLOUR = (123, 117, 104)
JITTERS = (ColorJitter, HSVJitter, PhotometricDistort)


def scene_traits(size: Size, eval_image_size: Any, data_config: Mapping[str, Any] | None, targets: str) -> Traits:
    """For images with `boxes` or `masks`. The arguments before that are the DataModules'."""
    evaluation_size = checks.image_size("eval_image_size", eval_image_size or size)
    traits = traits_of(size, data_config)
    return replace(traits, placed_targets=targets, evaluation_size=evaluation_size, interpolation="bilinear")


def _unless_given(usual: Transform, kinds: tuple[type, ...], aug: list[Transform]) -> list[Transform]:
    return [] if any(isinstance(transform, kinds) for transform in aug) else [usual]


@dataclass(frozen=True, kw_only=True)
class BoxRecipe(Recipe):
    """One of `DetectionDataModule`'s. `usual_size` is the image size that it was published with."""

    usual_size = 640

    def closing(self, aug: list[Transform]) -> list[Transform]:
        return _unless_given(self._filter(), (FilterBoxes,), aug)

    def _filter(self) -> FilterBoxes:
        return FilterBoxes()


class Yolo(BoxRecipe):
    def training_geometry(self, aug: list[Transform]) -> list[Transform]:
        return [RandomHorizontalFlip(), Mosaic(self.traits.size), *_unless_given(HSVJitter(), JITTERS, aug)]

    def evaluation_geometry(self, size: Size) -> list[Transform]:
        return [Letterbox(size)]

    @property
    def aug_epochs(self) -> Mapping[str, tuple[int, int | None]]:
        return {"Mosaic": (0, -10)}

    def _filter(self) -> FilterBoxes:
        return FilterBoxes(min_size=2, min_visible=0.1, max_aspect=100)


class Detr(BoxRecipe):
    def training_geometry(self, aug: list[Transform]) -> list[Transform]:
        geometry = [ZoomOut(fill=0), SSDCrop("torchvision", p=0.8), RandomBatchResize(self.traits.size)]
        return [*geometry, RandomHorizontalFlip(), *_unless_given(PhotometricDistort(), JITTERS, aug)]

    def evaluation_geometry(self, size: Size) -> list[Transform]:
        return [Resize(size, keep_aspect_ratio=False)]

    @property
    def aug_epochs(self) -> Mapping[str, tuple[int, int | None]]:
        return dict.fromkeys(("PhotometricDistort", "ZoomOut", "SSDCrop", "RandomBatchResize"), (0, -1))


class LargeScaleJitter(BoxRecipe):
    usual_size = 1024

    def training_geometry(self, aug: list[Transform]) -> list[Transform]:
        return [ScaleJitter(self.traits.size), FixedSizeCrop(self.traits.size, MEAN_COLOUR), RandomHorizontalFlip()]

    def evaluation_geometry(self, size: Size) -> list[Transform]:
        return [Letterbox(size, MEAN_COLOUR)]


class MultiScale(BoxRecipe):
    """The size is that of the shorter side. At 800 it is 480 to 800 in steps of 32, with the longer at most 1333."""

    usual_size = 800

    def training_geometry(self, aug: list[Transform]) -> list[Transform]:
        side = min(self.traits.size)
        sides = [max(round(side * each / 800), 1) for each in range(480, 801, 32)]
        return [RandomShortestSize(sides, round(side * 1333 / 800)), RandomHorizontalFlip()]

    def evaluation_geometry(self, size: Size) -> list[Transform]:
        return [RandomShortestSize(min(size), round(min(size) * 1333 / 800))]


BOX_RECIPES: dict[str, type[BoxRecipe]] = {
    "yolo": Yolo,
    "detr": Detr,
    "lsj": LargeScaleJitter,
    "multiscale": MultiScale,
}


@dataclass(frozen=True, kw_only=True)
class Scenes(Recipe):
    """For masks of classes. See `SegmentationDataModule`."""

    scale_range: tuple[float, float]

    def training_geometry(self, aug: list[Transform]) -> list[Transform]:
        low, high = (max(round(min(self.traits.size) * factor), 1) for factor in self.scale_range)
        return [RandomShortestSize(range(low, high + 1)), FixedSizeCrop(self.traits.size), RandomHorizontalFlip()]

    def evaluation_geometry(self, size: Size) -> list[Transform]:
        return [Letterbox(size, fill=0)]
