"""Transforms sorted into their stages, and run stage by stage."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.errors import ConfigError
from stoker.transforms.base import FloatTransform, GeometryTransform, PixelTransform, Stage, Traits, Transform
from stoker.transforms.draws import Draws
from stoker.windows import Windows

Keys = NDArray[np.uint64]
Kind = TypeVar("Kind")


class Pipeline:
    """Everything that happens to the images of one loader.

    Args:
        transforms: in any order of stages.
        traits: the dataset's defaults.
        dtype: of the finished images. With uint8 there is no float stage.
    """

    def __init__(self, transforms: Sequence[Transform], traits: Traits, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self._streams: list[tuple[Transform, str]] = []
        seen: Counter[str] = Counter()
        for transform in sorted(transforms, key=lambda transform: transform.stage):
            name = type(transform).__name__
            self._streams.append((transform.for_dataset(traits), f"{name}/{seen[name]}"))
            seen[name] += 1
            if dtype == torch.uint8 and transform.stage > Stage.PIXELS:
                raise ConfigError(
                    f"{transform!r} works on floats, so it cannot be used with dtype=uint8. Remove it or choose a "
                    "float dtype."
                )
        crops = [transform for transform in transforms if isinstance(transform, GeometryTransform) and transform.crops]
        if len(crops) > 1:
            raise ConfigError(f"There can be one crop only, not {crops}. To replace the standard crop, set geometry.")

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        for transform, _ in self._streams:
            if isinstance(transform, GeometryTransform):
                size = transform.output_size(size)
        return size

    def place(self, windows: Windows, keys: Keys) -> None:
        for transform, draws in self._of_kind(GeometryTransform, keys):  # type: ignore[type-abstract]
            transform.place(windows, draws)

    def augment(self, images: NDArray[np.uint8], keys: Keys) -> None:
        """Run the byte stage in place on N x 3 x H x W."""
        for transform, draws in self._of_kind(PixelTransform, keys):  # type: ignore[type-abstract]
            transform.apply(images, draws)

    def finish(self, images: Tensor, keys: Keys) -> Tensor:
        """Run the float stages on uint8 N x 3 x H x W, on the device that holds it."""
        for transform, draws in self._of_kind(FloatTransform, keys):  # type: ignore[type-abstract]
            images = transform.apply(images, draws)
        return images if images.dtype == self.dtype else images.to(self.dtype)  # even an idle `to` gives up the GIL

    def _of_kind(self, kind: type[Kind], keys: Keys) -> Iterator[tuple[Kind, Draws]]:
        return ((transform, Draws(keys, stream)) for transform, stream in self._streams if isinstance(transform, kind))
