"""Transforms sorted into their stages, and run stage by stage."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.errors import ConfigError
from stoker.images.rendering import to_grey
from stoker.plans import Guides, Plan
from stoker.targets.base import Field
from stoker.transforms.base import Stage, Traits, Transform, has_steps
from stoker.transforms.draws import Draws
from stoker.transforms.mixing import Mixing
from stoker.transforms.operations import apply_steps
from stoker.transforms.output import Output

Keys = NDArray[np.uint64]
PADDED_MULTIPLE = 32  # as backbones halve their input five times


class Pipeline:
    """Everything that happens to the images of one loader.

    Args:
        transforms: in any order of stages.
        normalization: is left out if a transform gives normalised floats itself.
        dtype: of the finished images. With uint8 there is no float stage.
        takes_whole_images: whether there is no geometry, and the first transform gets each image at its own size.
        view: its number, if it is one of several views. Each has draws of its own.

    Attributes:
        read_size, size: the height and width after the geometry, and in the end; the largest, if they vary.
        mixing: its mixing stage, if it has one.
        is_padded: whether a batch holds images of several sizes.
        needs_guides: whether its geometry may choose by the boxes.
        changes_targets: whether its byte stage changes boxes or masks.
        needs_whole_batches: whether a batch must go through the geometry and the byte stage at once, with its targets.
    """

    def __init__(
        self,
        transforms: Sequence[Transform],
        normalization: Transform | None,
        traits: Traits,
        dtype: torch.dtype,
        output: Output,
        *,
        takes_whole_images: bool = False,
        view: int | None = None,
    ) -> None:
        self.takes_whole_images, self.view = takes_whole_images, view
        self.dtype, self.output, self.channels = dtype, output, traits.channels
        self.read_size = self.size = traits.size
        self.normalises_itself = False
        self._streams: list[tuple[Transform, str]] = []
        order = slice(None, None, -1 if output.bgr else 1)
        of_floats = replace(traits, mean=traits.mean[order], std=traits.std[order], value_range=output.value_range)
        prefix, seen = "" if view is None else f"view {view}/", Counter[str]()
        for given in sorted([*transforms, *filter(None, [normalization])], key=_place_in_order):
            if given is normalization and self.normalises_itself:
                continue
            told = replace(of_floats if given.stage > Stage.PIXELS else traits, size=self.size)
            transform, name = given.for_dataset(told), type(given).__name__
            self._check(transform)
            self._streams.append((transform, f"{prefix}{name}/{seen[name]}"))
            seen[name] += 1
            self.size = transform.output_size(self.size)
            self.read_size = self.size if transform.stage == Stage.GEOMETRY else self.read_size
            self.normalises_itself |= transform.gives_floats
        self.transforms: list[Transform] = [transform for transform, _ in self._streams]
        mixers = [transform for transform in self.transforms if transform.stage == Stage.MIX]
        self.mixing = Mixing(mixers, has_repeats=traits.repeats > 1) if mixers else None
        self.is_padded = any(each.varies_size for each in self.transforms) and not any(
            each.crops for each in self.transforms
        )
        self.needs_guides = any(each.selects for each in self.transforms)
        self.changes_targets = bool(traits.placed_targets) and any(each.changes_targets for each in self.transforms)
        self.needs_whole_batches = (
            self.is_padded or self.changes_targets or any(each.spans_batch for each in self.transforms)
        )
        if self.needs_whole_batches and not traits.placed_targets:
            raise ConfigError(
                "Mosaics and batches of several sizes are for boxes and masks. End the geometry with a crop."
            )
        selecting = next((each for each in self.transforms if each.selects), None)
        if selecting and not any(each.resizes for each in self.transforms):
            raise ConfigError(f"{selecting!r} leaves images of different sizes. Add a Resize to the geometry.")
        if self.channels == 1 and self.normalises_itself:
            raise ConfigError(
                "A PerSample that gives floats gives three channels. Have it give bytes, or set channels=3."
            )

    @property
    def holds_gil(self) -> bool:
        return any(transform.holds_gil for transform in self.transforms)

    def plan(self, image_sizes: NDArray[np.int64], keys: Keys, guides: Guides | None = None) -> Plan:
        """Run the geometry for N images of these sizes (N x 2)."""
        plan = Plan.whole(image_sizes, guides)
        for transform, draws in self._of_stages(keys, Stage.GEOMETRY):
            transform.place(plan, draws)
        return plan

    def padded_size(self, plan: Plan) -> tuple[int, int]:
        """The height and width of a batch that holds all of a plan's outputs."""
        multiple = PADDED_MULTIPLE if self.is_padded else 1
        height, width = (-(-plan.output_sizes.max(0) // multiple) * multiple).tolist()
        return height, width

    def augment(self, images: Any, keys: Keys, target: Field | None = None) -> tuple[np.ndarray, Field | None]:
        """Run the byte stage on N x 3 x `read_size`, or with `takes_whole_images` on N images of 3 x any size.

        It returns N x `channels` x `size`, and the `target` that has followed them, if one is given.
        """

        def is_plain_steps(entry: tuple[Transform, Draws]) -> bool:
            return has_steps(entry[0]) and (target is None or not entry[0].changes_targets)

        for are_steps, entries in groupby(self._of_stages(keys, Stage.PIXELS), is_plain_steps):
            if are_steps:  # together, so that an image stays in the cache
                apply_steps(images, np.concatenate([each.steps(draws, images.shape[2:]) for each, draws in entries], 1))
                continue
            for transform, draws in entries:
                size = transform.output_size(images.shape[2:] if isinstance(images, np.ndarray) else self.read_size)
                if target is None or not transform.changes_targets:
                    result = transform.apply(images, draws)
                else:
                    result, target = transform.apply_with(images, target, draws)
                if transform.closes:
                    continue
                _check_result(
                    transform, result, (len(keys), 3, *size), np.float32 if transform.gives_floats else np.uint8
                )
                images = np.ascontiguousarray(result)  # the next kernel trusts what it is handed
        if self.channels == 1:
            to_grey(images)  # again, as fills and transforms may have brought colour
            images = images[:, :1].copy()
        return images, target

    def normalise(self, images: Tensor, keys: Keys) -> Tensor:
        """Run the stages that work on each float image alone, on the device that holds them."""
        if self.output.bgr:
            images = images.flip(1)
        for transform, draws in self._of_stages(keys, Stage.DEQUANTIZE, Stage.NORMALIZE, Stage.ERASE):
            shape, images = images.shape, transform.apply(images, draws)
            _check_result(transform, images, shape, torch.float32)
        return images

    def _of_stages(self, keys: Keys, *stages: Stage) -> Iterator[tuple[Any, Draws]]:
        return ((transform, Draws(keys, stream)) for transform, stream in self._streams if transform.stage in stages)

    def _check(self, transform: Transform) -> None:
        if self.dtype == torch.uint8 and (transform.stage > Stage.PIXELS or transform.gives_floats):
            raise ConfigError(
                f"{transform!r} works on floats, so it cannot be used with dtype=uint8. Remove it or choose a "
                "float dtype."
            )
        if self.normalises_itself and transform.stage < Stage.NORMALIZE and not transform.closes:
            raise ConfigError(f"{transform!r} needs bytes, but follows a PerSample that gives floats. Reorder them.")
        for earlier, _ in self._streams:
            resizes_late = transform.resizes and (earlier.crops or earlier.resizes)
            if resizes_late or (earlier.crops and transform.crops):
                raise ConfigError(
                    f"There can be one resize and then one crop only, not {earlier!r} and {transform!r}. To replace "
                    "the standard ones, set geometry."
                )
            if earlier.stage == transform.stage == Stage.DEQUANTIZE:
                raise ConfigError("Images can be dequantised only once. Remove one Dequantize.")


def _place_in_order(transform: Transform) -> tuple[Stage, bool, bool]:
    return transform.stage, not transform.selects, transform.closes


def _check_result(transform: Transform, result: Any, shape: Sequence[int], dtype: Any) -> None:
    if getattr(result, "shape", None) != shape or result.dtype != dtype:
        found = f"{result.dtype} {tuple(result.shape)}" if hasattr(result, "shape") else repr(result)
        raise ConfigError(
            f"{type(transform).__name__}.apply must return its images as {dtype} {tuple(shape)}, not {found}."
        )
