"""The kinds of transform, and the order in which they run."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stoker.arguments import KeepsArguments
from stoker.kernels.steps import FILL, Opcode
from stoker.plans import Plan
from stoker.targets.base import Field
from stoker.transforms.draws import Draws
from stoker.transforms.operations import Steps, apply_steps


class Stage(IntEnum):
    """Transforms run by stage. Their order in `aug` counts only inside a stage."""

    GEOMETRY = auto()
    PIXELS = auto()
    DEQUANTIZE = auto()
    NORMALIZE = auto()
    ERASE = auto()
    MIX = auto()


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a transform is told about the images that will reach it, for defaults that follow the dataset."""

    size: tuple[int, int]  # height and width
    policy: str
    mean: tuple[float, ...]  # of values in [0, 1], in the order of the channels delivered
    std: tuple[float, ...]
    value_range: int = 1
    channels: int = 3
    evaluation_size: tuple[int, int] | None = None  # if it does not follow that of training
    interpolation: str = "random"  # the model's; without one, timm draws bilinear or bicubic
    repeats: int = 1
    placed_targets: str | None = None  # `boxes` or `masks`, which must follow their pixels


class Transform(KeepsArguments):
    """A small, picklable object that holds settings and no state: several threads use it at once."""

    stage: Stage
    selects = False  # whether it is geometry that comes before the resize, and needs one
    resizes = False
    crops = False
    spans_batch = False  # whether an image's result depends on the others of its batch, before the float stages
    varies_size = False  # whether it leaves images of several sizes, unless a crop follows
    closes = False  # whether it comes last in its stage
    holds_gil = False  # if so, workers are processes
    gives_floats = False  # whether a pixel transform does, which it has then normalised too
    keeps_positions = False  # a transform sets it to promise that every pixel stays with its box

    @property
    def moves_pixels(self) -> bool:
        """Whether it can move or mix pixels in a way that boxes do not follow. Detection refuses it then."""
        return not self.keeps_positions

    @property
    def changes_targets(self) -> bool:
        """Whether it changes boxes or masks after the geometry, as it does to their pixels."""
        return False

    def for_dataset(self, traits: Traits) -> "Transform":
        """This transform, or a copy with its unset options taken from the dataset."""
        return self

    def for_evaluation(self) -> "Transform | None":
        """What takes this transform's place in evaluation. Augmentation has nothing."""
        return None

    def switched_off(self) -> "Transform | None":
        """What takes its place in the epochs in which it is off."""
        return None

    def scaled(self, factors: tuple[float, float]) -> "Transform":
        """This transform for images whose height and width are so many times as large."""
        return self

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The height and width that an image of `size` has afterwards."""
        return size

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({settings})"


class NoAugmentation(Transform):
    """As the only entry of `aug`, turns the geometry off too."""


class GeometryTransform(Transform, ABC):
    """Chooses which part of each image is read. It sees no pixels."""

    stage = Stage.GEOMETRY
    keeps_positions = True  # boxes follow the plan
    size: tuple[int, int] | None = None  # that it gives every image, if it does

    def scaled(self, factors: tuple[float, float]) -> Self:
        other = copy(self)
        other.size = self.size and scaled_size(self.size, factors)
        return other

    @abstractmethod
    def place(self, plan: Plan, draws: Draws) -> None:
        """Change `plan` in place."""


class PixelTransform(Transform, ABC):
    """Works on bytes, on the host."""

    stage = Stage.PIXELS

    @abstractmethod
    def apply(self, images: NDArray[np.uint8], draws: Draws) -> np.ndarray:
        """The new images (N x 3 x H x W, uint8, RGB). It may change `images`."""

    def apply_with(self, images: NDArray[np.uint8], target: Field, draws: Draws) -> tuple[np.ndarray, Field]:
        """The new images and their boxes or masks, if it `changes_targets`."""
        return self.apply(images, draws), target


class StepTransform(PixelTransform, ABC):
    """Draws operations for a kernel. Those of neighbouring transforms run in one call, and boxes and masks follow."""

    keeps_positions = True
    has_steps = True  # not so for a choice among other kinds of transform

    @abstractmethod
    def steps(self, draws: Draws, size: tuple[int, int]) -> Steps:
        """For images of this height and width."""

    def apply(self, images: NDArray[np.uint8], draws: Draws) -> NDArray[np.uint8]:
        apply_steps(images, self.steps(draws, (images.shape[2], images.shape[3])))
        return images

    def apply_with(self, images: NDArray[np.uint8], target: Field, draws: Draws) -> tuple[np.ndarray, Field]:
        size = images.shape[2], images.shape[3]
        steps = self.steps(draws, size)
        apply_steps(images, steps)
        for turn in steps.swapaxes(0, 1):
            if (is_moved := turn[:, 0] >= Opcode.SHIFT).any():
                target = target.warped(is_moved, turn[:, 1:FILL].copy(), size)
        return images, target


def has_steps(transform: Transform) -> bool:
    return isinstance(transform, StepTransform) and transform.has_steps


def scaled_size(size: tuple[int, int], factors: tuple[float, float]) -> tuple[int, int]:
    return max(round(size[0] * factors[0]), 1), max(round(size[1] * factors[1]), 1)


class FloatTransform(Transform, ABC):
    """Works on torch tensors, so that it runs on any device."""

    stage = Stage.ERASE

    @abstractmethod
    def apply(self, images: Tensor, draws: Draws) -> Tensor:
        """The new images (N x channels x H x W, float32). It may change `images`, which are 0-255 until normalised."""
