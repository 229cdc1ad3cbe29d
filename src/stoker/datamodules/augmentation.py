"""From a DataModule's arguments to its pipelines."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from stoker import checks
from stoker.datamodules.options import LoaderOptions, Normalization, Transforms
from stoker.datamodules.recipes import Recipe, Size
from stoker.datamodules.schedules import Phase, Schedule, plain_name
from stoker.errors import ConfigError
from stoker.transforms.base import NoAugmentation, Stage, Traits, Transform, scaled_size
from stoker.transforms.geometry import CenterCrop
from stoker.transforms.normalize import PRESETS, Normalize
from stoker.transforms.output import Output
from stoker.transforms.per_sample import PerSample
from stoker.transforms.pipeline import Pipeline
from stoker.transforms.resizing import RandomResizedCrop, Resize
from stoker.transforms.views import Views

LUMA = (0.299, 0.587, 0.114)
DTYPES = {name: getattr(torch, name) for name in ("float32", "float16", "bfloat16", "uint8")}


def checked_dtype(dtype: str | torch.dtype) -> torch.dtype:
    return DTYPES[checks.choice("dtype", str(dtype).removeprefix("torch."), DTYPES)]


class Pipelines:
    """Those for training, by phase, and that for evaluation, which shares everything that is not augmentation.

    Attributes:
        train: one, or one for each view, as they are where no schedule changes them.
    """

    def __init__(self, options: LoaderOptions, recipe: Recipe, dtype: torch.dtype, output: Output) -> None:
        self._recipe, self._dtype, self._output = recipe, dtype, output
        self._traits = replace(_for_channels(recipe.traits, options.channels, output), repeats=options.repeats)
        normalize = options.normalize or "dataset"
        self._normalization = _checked_normalization(normalize, dtype, output)
        self._keys = _keys_of(options.aug)
        self._has_views, self._given = self._transforms_by_view(options.aug, options.geometry)
        self.train = self.for_phase(Phase())
        self.evaluation = self._evaluation()
        if any(each.normalises_itself != self.evaluation.normalises_itself for each in self.train):
            raise ConfigError(
                "A PerSample that gives floats has normalised them, and training and evaluation must agree. "
                "Give it both callables: PerSample(for_training, evaluation=for_evaluation)."
            )
        if self.evaluation.normalises_itself and (normalize not in ("dataset", "none") or output.value_range != 1):
            raise ConfigError(
                "A PerSample that gives floats has normalised them. Leave normalize and value_range unset."
            )
        self.schedule = Schedule.checked(options.size_schedule, options.aug_epochs, recipe.aug_epochs)
        self._check_schedule()
        self._check_targets_can_follow()

    def for_phase(self, phase: Phase) -> list[Pipeline]:
        pipelines = []
        for view, given in enumerate(self._given):
            kept = (each.switched_off() if self._names_of(each) & phase.off else each for each in given)
            transforms, whole = self._with_a_size(list(filter(None, kept)))
            if phase.size:
                transforms = self._resized(transforms, phase.size)
            pipelines.append(self._pipeline(transforms, whole, view if self._has_views else None))
        return pipelines

    def _pipeline(self, transforms: list[Transform], whole: bool, view: int | None = None) -> Pipeline:
        settings = self._normalization, self._traits, self._dtype, self._output
        return Pipeline(transforms, *settings, takes_whole_images=whole, view=view)

    def _transforms_by_view(self, aug: Transforms, geometry: Transforms | bool) -> tuple[bool, list[list[Transform]]]:
        added, placing = _checked_aug(aug), _checked_geometry(geometry)
        if any(isinstance(transform, NoAugmentation) for transform in added):
            return False, [[*self._recipe.closing([])]]
        views = [transform for transform in added if isinstance(transform, Views)]
        added = [transform for transform in added if not isinstance(transform, Views)]
        usual = self._recipe.training_geometry(added) if placing is None else placing
        if not views:
            return False, [[*usual, *added, *self._recipe.closing(added)]]
        pipelines = views[0].at_size(self._traits.size)
        if len(views) > 1 or self._traits.placed_targets:
            raise ConfigError("aug takes one Views, and only for images without boxes or masks.")
        if any(each.stage == Stage.MIX for transforms in (added, *pipelines) for each in transforms):
            raise ConfigError("Mixup and CutMix would give each view other labels, so they do not go with Views.")
        if placing and all(map(_geometry_in, pipelines)):
            raise ConfigError("Each of these views has its own crop, so nothing reads geometry. Leave it unset.")
        return True, [[*([] if _geometry_in(own) else usual), *own, *added] for own in pipelines]

    def _with_a_size(self, transforms: list[Transform]) -> tuple[list[Transform], bool]:
        """With what brings all images to one size, and whether that is a callable that takes them whole."""
        to_one_size = self._recipe.evaluation_geometry(self._traits.size)
        may_take_whole = bool(to_one_size) and not (self._has_views or self._traits.placed_targets)
        whole = may_take_whole and _starts_with_sizing_callable(transforms, self._traits.size)
        if whole or any(each.size for each in _geometry_in(transforms)):
            return transforms, whole
        unsized = next((each for each in _geometry_in(transforms) if each.crops), None)
        if to_one_size and unsized and to_one_size[-1].crops:
            raise ConfigError(f"These images may differ in size, so give {unsized!r} a size.")
        return [*to_one_size, *transforms], False

    def _resized(self, transforms: list[Transform], size: Size) -> list[Transform]:
        """With all sizes scaled so that the first view has this one."""
        usual = self.train[0].size
        factors = size[0] / usual[0], size[1] / usual[1]
        scaled = [transform.scaled(factors) for transform in transforms]
        if any(transform.resizes for transform in scaled):
            return scaled
        return [Resize(scaled_size(self._traits.size, factors), keep_aspect_ratio=False), *scaled]

    def _evaluation(self) -> Pipeline:
        train, traits, (transforms, _) = self.train[0], self._traits, self._with_a_size(self._given[0])
        stand_ins = [stand_in for transform in transforms if (stand_in := transform.for_evaluation())]
        others = [each for each in stand_ins if each.stage != Stage.GEOMETRY]
        # A callable for evaluation is taken to change the size as the one for training does.
        size = train.read_size if any(isinstance(each, PerSample) for each in others) else train.size
        whole = train.takes_whole_images and _starts_with_sizing_callable(others, traits.size)
        if whole:
            placing = []
        elif self._recipe.evaluation_geometry(traits.size):
            size = traits.evaluation_size or (train.size if train.takes_whole_images else size)
            placing = self._recipe.evaluation_geometry(size)
        else:
            placing = _geometry_for_one_size(train, _geometry_in(stand_ins), traits.size, size)
        return self._pipeline([*placing, *others], whole)

    def _names_of(self, transform: Transform) -> set[str]:
        """Those by which a schedule may mean it: its class's, and its key in `aug`."""
        return {plain_name(type(transform).__name__), *(key for key, each in self._keys if each is transform)}

    def _check_targets_can_follow(self) -> None:
        placed = self._traits.placed_targets
        for transform in (*self.train[0].transforms, *self.evaluation.transforms) if placed else ():
            if transform.moves_pixels:
                raise ConfigError(
                    f"{type(transform).__name__} can move pixels away from their {placed}, so it cannot be used with "
                    f"them.{' BoxMixup blends two images with their boxes.' * (placed == 'boxes')}\n"
                    "If a transform of your own leaves every pixel in its place, give it keeps_positions = True. "
                    "A PerSample that moves them too needs with_targets=True."
                )

    def _check_schedule(self) -> None:
        known = sorted({name for given in self._given for each in given for name in self._names_of(each)})
        if unknown := [name for name in self.schedule.spans if name not in known]:
            raise ConfigError(f"aug_epochs names {unknown[0]}, but training has only {', '.join(known) or 'nothing'}.")
        for phase in self.schedule.extremes if self.schedule else ():
            first = self.for_phase(phase)[0]
            if phase.size not in (None, first.size) or (phase.size and first.takes_whole_images):
                raise ConfigError(
                    f"size_schedule cannot bring these transforms to {phase.size}. Leave resizing to Stoker."
                )


def _keys_of(aug: Transforms) -> list[tuple[str, object]]:
    return [(plain_name(key), transform) for key, transform in aug.items()] if isinstance(aug, Mapping) else []


def _for_channels(traits: Traits, channels: int, output: Output) -> Traits:
    """Grey images get the statistics of the colours, weighted as the colours are."""
    if channels == 3:
        return traits
    if output.bgr or output.pad_channel:
        raise ConfigError("output's bgr and pad_channel are for colour. Leave them unset with channels=1.")
    mean, std = (round(sum(map(operator.mul, LUMA, values)), 8) for values in (traits.mean, traits.std))
    return replace(traits, mean=(mean,) * 3, std=(std,) * 3, channels=1)


def _geometry_in(transforms: Sequence[Transform]) -> list[Any]:
    return [transform for transform in transforms if transform.stage == Stage.GEOMETRY]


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
