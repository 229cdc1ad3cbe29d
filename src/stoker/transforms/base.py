"""The kinds of transform, and the order in which they run."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stoker.arguments import KeepsArguments
from stoker.plans import Plan
from stoker.transforms.draws import Draws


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


class Transform(KeepsArguments):
    """A small, picklable object that holds settings and no state: several threads use it at once."""

    stage: ClassVar[Stage]
    selects: ClassVar[bool] = False  # whether it is geometry that comes before the resize, and needs one
    resizes: ClassVar[bool] = False
    crops: ClassVar[bool] = False
    holds_gil: ClassVar[bool] = False  # if so, workers are processes
    gives_floats = False  # whether a pixel transform does, which it has then normalised too
    keeps_positions = False  # a transform sets it to promise that every pixel stays with its box

    @property
    def moves_pixels(self) -> bool:
        """Whether it can move or mix pixels in a way that boxes do not follow. Detection refuses it then."""
        return not self.keeps_positions

    def for_dataset(self, traits: Traits) -> "Transform":
        """This transform, or a copy with its unset options taken from the dataset."""
        return self

    def for_evaluation(self) -> "Transform | None":
        """What takes this transform's place in evaluation. Augmentation has nothing."""
        return None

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

    @abstractmethod
    def place(self, plan: Plan, draws: Draws) -> None:
        """Change `plan` in place."""


class PixelTransform(Transform, ABC):
    """Works on bytes, on the host."""

    stage = Stage.PIXELS

    @abstractmethod
    def apply(self, images: NDArray[np.uint8], draws: Draws) -> np.ndarray:
        """The new images (N x 3 x H x W, uint8, RGB). It may change `images`."""


class FloatTransform(Transform, ABC):
    """Works on torch tensors, so that it runs on any device."""

    stage = Stage.ERASE

    @abstractmethod
    def apply(self, images: Tensor, draws: Draws) -> Tensor:
        """The new images (N x channels x H x W, float32). It may change `images`, which are 0-255 until normalised."""
