"""Use any per-sample callable as a transform."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stoker import checks
from stoker.errors import ConfigError
from stoker.generators import generators_restored, seed_generators
from stoker.targets.base import Field
from stoker.transforms.base import PixelTransform, Traits
from stoker.transforms.draws import Draws
from stoker.transforms.sample_targets import (
    Sample,
    call_as_albumentations,
    call_as_torchvision,
    example,
    field_of,
    samples_of,
)

STYLES = ("pil", "tensor", "albumentations")


class PerSample(PixelTransform):
    """Calls a torchvision, timm or Pillow transform on each image, in worker processes.

    It may return a Pillow image, a 3 x H x W tensor or an H x W x 3 array, of any one size. Floats are taken to be
    normalised already, and then `evaluation` has to give floats too. The global generators of Python, NumPy and torch
    are seeded for each sample.

    Args:
        evaluation: takes the callable's place in evaluation.
        takes: `pil` for a Pillow image, `tensor` for uint8 3 x H x W, or `albumentations` for a call with `image=`, an
            H x W x 3 array, that gives a dict. By default the last if the callable takes only keywords, or else `pil`.
        keeps_positions: your word that every pixel stays where it is, beside boxes or masks.
        with_targets: whether it is given the boxes or masks too, and moves them. By default it is, if it is a transform
            of torchvision v2 or of albumentations.
    """

    holds_gil = True

    def __init__(
        self,
        transform: Callable[..., Any],
        evaluation: Callable[..., Any] | None = None,
        takes: str | None = None,
        keeps_positions: bool = False,
        with_targets: bool | None = None,
    ) -> None:
        for given in (transform, evaluation or transform):
            if not callable(given) or isinstance(given, type):
                raise ConfigError(f"PerSample takes something that can be called on an image, not {given!r}.")
        self.transform, self.evaluation = transform, evaluation
        self.takes = checks.choice("PerSample takes", takes or _style_of(transform), STYLES)
        self.keeps_positions = checks.flag("PerSample keeps_positions", keeps_positions)
        self.with_targets = None if with_targets is None else checks.flag("PerSample with_targets", with_targets)
        self._shape: tuple[int, ...] = ()
        self._keeps_size, self._placed_targets = False, ""

    @property
    def changes_targets(self) -> bool:
        return bool(self._placed_targets)

    @property
    def moves_pixels(self) -> bool:
        return not (self.keeps_positions or self.changes_targets)

    def for_dataset(self, traits: Traits) -> Self:
        """Learns the size and type of the results from trials on noise."""
        bound = copy(self)
        knows_targets = self.takes == "albumentations" or "torchvision.transforms.v2" in str(
            type(self.transform).__mro__
        )
        if self.with_targets or (self.with_targets is None and knows_targets and not self.keeps_positions):
            bound._placed_targets = traits.placed_targets or ""
        result = bound._trial(*traits.size)
        bound._keeps_size = bool(traits.placed_targets) and result.shape[1:] == traits.size
        bound._shape, bound.gives_floats = result.shape, result.dtype != np.uint8
        return bound

    def gives_one_size(self, size: tuple[int, int]) -> bool:
        """Whether it gives the same size for an image of `size` and for a larger one of another shape."""
        height, width = size
        return not self.keeps_positions and self._trial(height, width).shape == self._trial(height + 7, 2 * width).shape

    def _trial(self, height: int, width: int) -> np.ndarray:
        with generators_restored():
            image = np.random.default_rng(0).integers(0, 256, (3, height, width), np.uint8)
            return self._call(image, example(self._placed_targets, (height, width)) if self._placed_targets else {})[0]

    def for_evaluation(self) -> "PerSample | None":
        return (
            None
            if self.evaluation is None
            else PerSample(self.evaluation, None, self.takes, self.keeps_positions, self.with_targets)
        )

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return size if self._keeps_size else (self._shape[1], self._shape[2])

    def apply(self, images: Iterable[NDArray[np.uint8]], draws: Draws) -> np.ndarray:
        """N x 3 x H x W from N images of 3 x any size."""
        return self._apply(images, [{}] * len(draws), draws)[0]

    def apply_with(self, images: NDArray[np.uint8], target: Field, draws: Draws) -> tuple[np.ndarray, Field]:
        out, samples = self._apply(images, samples_of(target, (images.shape[2], images.shape[3])), draws)
        return out, field_of(samples, target, (out.shape[2], out.shape[3]))

    def _apply(self, images: Any, samples: Iterable[Sample], draws: Draws) -> tuple[np.ndarray, list[Sample]]:
        shape = images.shape[1:] if self._keeps_size else self._shape
        out, moved = np.empty((len(draws), *shape), np.float32 if self.gives_floats else np.uint8), []
        with generators_restored():
            for row, (image, sample, seed) in enumerate(
                zip(images, samples, draws.integers(2**32).tolist(), strict=True)
            ):
                self._seed(seed)
                result, sample = self._call(image, sample)
                if result.shape != shape or (result.dtype != np.uint8) != self.gives_floats:
                    raise ConfigError(
                        f"{self.transform!r} gave {result.dtype} {result.shape} after {out.dtype} {shape}. "
                        "A batch needs one size and type: end it with a resize or a crop."
                    )
                out[row] = result
                moved.append(sample)
        return out, moved

    def _seed(self, seed: int) -> None:
        seed_generators(seed)
        if self.takes == "albumentations" and hasattr(self.transform, "set_random_seed"):
            self.transform.set_random_seed(seed)  # as it has generators of its own

    def _call(self, image: NDArray[np.uint8], sample: Sample) -> tuple[np.ndarray, Sample]:
        """The result as 3 x H x W, and what has become of the `sample`'s targets, if it has any."""
        if self.takes == "albumentations":
            pixels = np.array(image.transpose(1, 2, 0), order="C")
            result, sample = call_as_albumentations(self.transform, pixels, sample)
        else:
            given = (
                _as_pillow(image)
                if self.takes == "pil"
                else torch.from_numpy(np.require(image, requirements=("C", "W")))
            )
            if sample:
                result, sample = call_as_torchvision(self.transform, given, sample, (image.shape[1], image.shape[2]))
            else:
                result = self.transform(given)
        return self._as_planes(result), sample

    def _as_planes(self, result: Any) -> np.ndarray:
        if isinstance(result, Image.Image):
            result = np.asarray(result if result.mode == "RGB" else result.convert("RGB"))
        if isinstance(result, torch.Tensor):
            result = (result.float() if result.is_floating_point() else result).numpy(force=True)
        elif isinstance(result, np.ndarray) and result.ndim == 3 and result.shape[2] == 3:
            result = result.transpose(2, 0, 1)
        is_image = isinstance(result, np.ndarray) and result.ndim == 3 and len(result) == 3
        if not is_image or not (result.dtype == np.uint8 or result.dtype.kind == "f"):
            found = f"{result.dtype} {result.shape}" if isinstance(result, np.ndarray) else type(result).__name__
            raise ConfigError(f"{self.transform!r} must give one image of three channels, uint8 or float, not {found}.")
        return result


def _style_of(transform: Callable[..., Any]) -> str:
    """albumentations' own classes accept positional arguments only to refuse them, and all have `force_apply`."""
    with suppress(ValueError, TypeError):  # built-in callables have no signature
        parameters = inspect.signature(transform).parameters
        kinds = {parameter.kind for parameter in parameters.values()}
        if "force_apply" in parameters or kinds <= {inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD}:
            return "albumentations"
    return "pil"


def _as_pillow(image: NDArray[np.uint8]) -> Image.Image:
    if image.flags.c_contiguous:
        return Image.merge("RGB", [Image.fromarray(plane) for plane in image])
    return Image.fromarray(image.transpose(1, 2, 0))  # a whole image, whose channels are interleaved
