"""From a DataModule's arguments to lists of transforms."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from stoker import checks
from stoker.errors import ConfigError
from stoker.transforms.base import FloatTransform, NoAugmentation, Stage, Transform
from stoker.transforms.normalize import PRESETS

Transforms = Transform | Sequence[Transform | None] | Mapping[str, Transform | None] | None

DTYPES = {name: getattr(torch, name) for name in ("float32", "float16", "bfloat16", "uint8")}


def checked_dtype(dtype: str | torch.dtype) -> torch.dtype:
    return DTYPES[checks.choice("dtype", str(dtype).removeprefix("torch."), DTYPES)]


def checked_aug(aug: Transforms) -> list[Transform]:
    entries = _entries("aug", aug)
    if len(entries) > 1 and any(isinstance(entry, NoAugmentation) for entry in entries):
        raise ConfigError("aug=none does not stack with other options. For no crop and flip, set geometry=false.")
    transforms = [entry for entry in entries if entry is not None]
    for transform in transforms:
        if isinstance(transform, FloatTransform) and transform.stage == Stage.NORMALIZE:
            raise ConfigError(f"{transform!r} applies to evaluation too, so pass it as normalize, not in aug.")
    return transforms


def checked_geometry(geometry: Transforms | bool) -> list[Transform] | None:
    """None stands for the dataset's standard geometry."""
    if geometry is None or isinstance(geometry, bool):
        return [] if geometry is False else None
    transforms = [entry for entry in _entries("geometry", geometry) if entry is not None]
    for transform in transforms:
        if getattr(transform, "stage", None) != Stage.GEOMETRY:
            raise ConfigError(f"geometry takes crops and flips, not {transform!r}. Put that in aug.")
    return transforms


def checked_normalize(normalize: str | Transform, dtype: torch.dtype) -> list[Transform]:
    if not isinstance(normalize, Transform):
        if dtype == torch.uint8 and normalize == "dataset":
            return []
        normalize = PRESETS[checks.choice("normalize", normalize, PRESETS)]
    if getattr(normalize, "stage", None) != Stage.NORMALIZE:
        raise ConfigError(f"normalize takes a Normalize or one of {', '.join(PRESETS)}; not {normalize!r}.")
    return [normalize]


def _entries(name: str, transforms: Any) -> list[Transform | None]:
    """A mapping, as Hydra's stacked options make, gives its values."""
    if isinstance(transforms, Mapping):
        transforms = list(transforms.values())
    entries = list(transforms) if isinstance(transforms, Sequence) and not isinstance(transforms, str) else [transforms]
    for entry in entries:
        if not (entry is None or isinstance(entry, Transform)):
            raise ConfigError(f"{name} takes transforms from stoker.transforms, such as Cutout(), not {entry!r}.")
    return entries
