"""What geometry transforms decide and sources carry out."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass
class Resizing:
    """For N images: a region (N x 4: top, left, height, width) and the size that it is scaled to (N x 2)."""

    regions: NDArray[np.int64]
    sizes: NDArray[np.int64]
    interpolation: str


@dataclass
class Windows:
    """The part of each of N images to deliver: resized if `resizing` says so, then cut, then flipped.

    A window may overhang its image. It is drawn before decoding, so that a source can skip what it does not need.
    """

    top: NDArray[np.int64]
    left: NDArray[np.int64]
    height: NDArray[np.int64]
    width: NDArray[np.int64]
    mirrored: NDArray[np.bool_]
    upside_down: NDArray[np.bool_] | None = None
    resizing: Resizing | None = None
    fill: tuple[int, ...] = (0, 0, 0)

    @classmethod
    def whole(cls, heights: NDArray[np.int64], widths: NDArray[np.int64]) -> Self:
        return cls(np.zeros_like(heights), np.zeros_like(widths), heights, widths, np.zeros(len(heights), np.bool_))

    def resize(self, regions: NDArray[np.int64], sizes: NDArray[np.int64], interpolation: str) -> None:
        """Windows that are still whole become the whole of these resized regions."""
        self.resizing = Resizing(regions, sizes, interpolation)
        self.height, self.width = sizes[:, 0].copy(), sizes[:, 1].copy()
