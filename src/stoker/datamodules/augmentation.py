"""From a DataModule's arguments to its two pipelines."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from stoker import checks
from stoker.datamodules.recipes import Recipe, Size
from stoker.errors import ConfigError
from stoker.transforms.base import GeometryTransform, NoAugmentation, Stage, Traits, Transform
from stoker.transforms.geometry import CenterCrop
from stoker.transforms.normalize import PRESETS, Normalize
from stoker.transforms.output import Output
from stoker.transforms.per_sample import PerSample
from stoker.transforms.pipeline import Pipeline
from stoker.transforms.resizing import RandomResizedCrop, Resize

Transforms = Transform | Sequence[Transform | None] | Mapping[str, Transform | None] | None
Normalization = str | Transform | Mapping[str, Any]

LUMA = (0.299, 0.587, 0.114)
DTYPES = {name: getattr(torch, name) for name in ("float32", "float16", "bfloat16", "uint8")}


def checked_dtype(dtype: str | torch.dtype) -> torch.dtype:
    return DTYPES[checks.choice("dtype", str(dtype).removeprefix("torch."), DTYPES)]


def build_pipelines(
    aug: Transforms,
    geometry: Transforms | bool,
    normalize: Normalization,
    recipe: Recipe,
    channels: int,
    dtype: torch.dtype,
    output: Output,
) -> tuple[Pipeline, Pipeline]:
    """For training and for evaluation, which share everything that is not augmentation."""
    traits, evaluation_geometry = _for_channels(recipe.traits, channels, output), recipe.evaluation_geometry
    added, placing = _checked_aug(aug), _checked_geometry(geometry)
    if any(isinstance(transform, NoAugmentation) for transform in added):
        added, placing = [], []
    transforms = [*(recipe.training_geometry(added) if placing is None else placing), *added]
    normalization = _checked_normalization(normalize, dtype, output)
    to_one_size = evaluation_geometry(traits.size)
    whole = bool(to_one_size) and _starts_with_sizing_callable(transforms, traits.size)
    if not whole and not any(each.size for each in _geometry_in(transforms)):
        unsized = next((each for each in _geometry_in(transforms) if each.crops), None)
        if to_one_size and unsized and to_one_size[-1].crops:
            raise ConfigError(f"These images may differ in size, so give {unsized!r} a size.")
        transforms = [*to_one_size, *transforms]
    train = Pipeline(transforms, normalization, traits, dtype, output, takes_whole_images=whole)

    stand_ins = [stand_in for transform in transforms if (stand_in := transform.for_evaluation())]
    others = [each for each in stand_ins if each.stage != Stage.GEOMETRY]
    # A callable for evaluation is taken to change the size as the one for training does.
    size = train.read_size if any(isinstance(each, PerSample) for each in others) else train.size
    whole = whole and _starts_with_sizing_callable(others, traits.size)
    if whole:
        placing = []
    elif to_one_size:
        placing = evaluation_geometry(traits.evaluation_size or (train.size if train.takes_whole_images else size))
    else:
        placing = _geometry_for_one_size(train, _geometry_in(stand_ins), traits.size, size)
    evaluation = Pipeline([*placing, *others], normalization, traits, dtype, output, takes_whole_images=whole)
    if train.normalises_itself != evaluation.normalises_itself:
        raise ConfigError(
            "A PerSample that gives floats has normalised them, and training and evaluation must agree. "
            "Give it both callables: PerSample(for_training, evaluation=for_evaluation)."
        )
    if train.normalises_itself and (normalize not in ("dataset", "none") or output.value_range != 1):
        raise ConfigError("A PerSample that gives floats has normalised them. Leave normalize and value_range unset.")
    return train, evaluation


def _for_channels(traits: Traits, channels: int, output: Output) -> Traits:
    """Grey images get the statistics of the colours, weighted as the colours are."""
    if channels == 3:
        return traits
    if output.bgr or output.pad_channel:
        raise ConfigError("output's bgr and pad_channel are for colour. Leave them unset with channels=1.")
    mean, std = (round(sum(map(operator.mul, LUMA, values)), 8) for values in (traits.mean, traits.std))
    return replace(traits, mean=(mean,) * 3, std=(std,) * 3, channels=1)


def _geometry_in(transforms: list[Transform]) -> list[GeometryTransform]:
    return [transform for transform in transforms if isinstance(transform, GeometryTransform)]


def _starts_with_sizing_callable(transforms: list[Transform], size: Size) -> bool:
    """Whether a `PerSample` does the cropping and resizing, and so should get whole images."""
    if _geometry_in(transforms):
        return False
    on_pixels = [transform for transform in transforms if transform.stage == Stage.PIXELS]
    sizing = next((each for each in on_pixels if isinstance(each, PerSample) and each.gives_one_size(size)), None)
    if sizing and sizing is not on_pixels[0]:
        raise ConfigError(f"A PerSample that resizes gets whole images, so put it before {on_pixels[0]!r} in aug.")
    return sizing is not None


def _geometry_for_one_size(train: Pipeline, kept: Sequence[Transform], stored: Size, size: Size) -> list[Transform]:
    """What takes images that are all of the size `stored` to the `size` that a model was trained at.

    `kept` is the part of the training geometry that draws nothing, and so serves evaluation as it is.
    """
    scaled = next((each for each in train.transforms if isinstance(each, RandomResizedCrop)), None)
    if size != train.read_size:
        kept = [Resize(size)]
    elif scaled and scaled.size != stored:
        kept = [Resize(scaled.size, scaled.interpolation)]
    reached = stored
    for transform in kept:
        reached = transform.output_size(reached)
    return list(kept) if reached == size else [*kept, CenterCrop(size)]


def _checked_aug(aug: Transforms) -> list[Transform]:
    entries = _entries("aug", aug)
    if len(entries) > 1 and any(isinstance(entry, NoAugmentation) for entry in entries):
        raise ConfigError("aug=none does not stack with other options. For no crop and flip, set geometry=false.")
    transforms = [entry for entry in entries if entry is not None]
    for transform in transforms:
        if getattr(transform, "stage", None) == Stage.NORMALIZE:
            raise ConfigError(f"{transform!r} applies to evaluation too, so pass it as normalize, not in aug.")
    return transforms


def _checked_geometry(geometry: Transforms | bool) -> list[Transform] | None:
    """None stands for the dataset's standard geometry."""
    if geometry is None or isinstance(geometry, bool):
        return [] if geometry is False else None
    transforms = [entry for entry in _entries("geometry", geometry) if entry is not None]
    for transform in transforms:
        if getattr(transform, "stage", None) != Stage.GEOMETRY:
            raise ConfigError(f"geometry takes crops and flips, not {transform!r}. Put that in aug.")
    return transforms


def _checked_normalization(normalize: Normalization, dtype: torch.dtype, output: Output) -> Transform | None:
    if dtype == torch.uint8 and normalize in ("dataset", "none"):
        return None
    if isinstance(normalize, str):
        checks.choice("normalize", normalize, PRESETS)
        if output.value_range != 1 and normalize != "none":
            raise ConfigError(f"normalize={normalize} would undo value_range=255. Use none, or give mean and std.")
        preset = PRESETS[normalize]
        if output.bgr and isinstance(preset, Normalize) and preset.mean and preset.std:
            return Normalize(preset.mean[::-1], preset.std[::-1])
        return preset
    if isinstance(normalize, Transform) and getattr(normalize, "stage", None) == Stage.NORMALIZE:
        return normalize
    return checks.settings("normalize", normalize, Normalize)


def _entries(name: str, transforms: Any) -> list[Transform | None]:
    """A mapping, as Hydra's stacked options make, gives its values."""
    if isinstance(transforms, Mapping):
        transforms = list(transforms.values())
    entries = list(transforms) if isinstance(transforms, Sequence) and not isinstance(transforms, str) else [transforms]
    for entry in entries:
        if not (entry is None or isinstance(entry, Transform)):
            wrap = " Wrap another library's in PerSample." if callable(entry) and not isinstance(entry, type) else ""
            raise ConfigError(f"{name} takes transforms from stoker.transforms, such as Cutout(), not {entry!r}.{wrap}")
    return entries
