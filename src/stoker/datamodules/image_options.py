"""The geometry and statistics of a dataset of photos."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from stoker import checks
from stoker.errors import ConfigError
from stoker.transforms import (
    CenterCrop,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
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


class ImageOptions:
    """The first four follow `data_config` if they are None, and ImageNet's usual values where that is silent.

    Args:
        image_size: a side, or a height and width.
        interpolation: `bilinear` or `bicubic`.
        scale: evaluation resizes to image_size / scale before it crops.
        keep_aspect_ratio: whether that is the shorter side's size, or both sides'.
        eval_crop: `center` or `random`.
        eval_hflip, eval_vflip: whether evaluation flips half of its images. Its draws are the same in every pass.
        crop_area: the range of the share of an image that a training crop takes.
        data_config: a pretrained model's, as from `timm.data.resolve_model_data_config`. It also gives mean and std.
    """

    def __init__(
        self,
        image_size: int | Sequence[int] | None,
        interpolation: str | None,
        scale: float | None,
        keep_aspect_ratio: bool | None,
        eval_crop: str,
        eval_hflip: bool,
        eval_vflip: bool,
        crop_area: Sequence[float],
        data_config: Mapping[str, Any] | None,
    ) -> None:
        config = _completed(data_config)
        size = checks.image_size("image_size", config["input_size"][1:] if image_size is None else image_size)
        interpolation = checks.choice(
            "interpolation", interpolation or config["interpolation"], ("bilinear", "bicubic")
        )
        scale = checks.number("scale", config["crop_pct"] if scale is None else scale, 0.1, 2)
        if keep_aspect_ratio is None:
            mode = checks.choice(
                "Unless keep_aspect_ratio is set, crop_mode", config["crop_mode"], ("center", "squash")
            )
            keep_aspect_ratio = mode == "center"
        self.traits = traits_of(size, data_config)
        self.training: list[Transform] = [
            RandomResizedCrop(size, checks.interval("crop_area", crop_area, 0, 1), interpolation=interpolation),
            RandomHorizontalFlip(),
        ]
        random_crop = checks.choice("eval_crop", eval_crop, ("center", "random")) == "random"
        self._crop = RandomCrop if random_crop else CenterCrop
        self._scale, self._interpolation, self._keep_aspect_ratio = scale, interpolation, keep_aspect_ratio
        self._flips: list[Transform] = [
            *[RandomHorizontalFlip()] * checks.flag("eval_hflip", eval_hflip),
            *[RandomVerticalFlip()] * checks.flag("eval_vflip", eval_vflip),
        ]

    def evaluation(self, size: tuple[int, int]) -> list[Transform]:
        """The geometry that evaluates at this height and width."""
        larger = [math.floor(side / self._scale) for side in size]
        return [Resize(larger, self._interpolation, self._keep_aspect_ratio), self._crop(size), *self._flips]


def traits_of(size: tuple[int, int], data_config: Mapping[str, Any] | None) -> Traits:
    config = _completed(data_config)
    mean, std = (tuple(checks.several(f"data_config {key}", config[key], 3)) for key in ("mean", "std"))
    return Traits(size=size, policy="imagenet", mean=mean, std=std)


def _completed(data_config: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(data_config, Mapping | None):
        raise ConfigError(
            f"data_config must be a mapping with keys such as {', '.join(IMAGENET)}; not {data_config!r}."
        )
    return IMAGENET | {key: value for key, value in (data_config or {}).items() if value is not None}
