"""What geometry transforms decide and sources carry out."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass
class Windows:
    """The part of each of N stored images to deliver, in stored pixels. A window may overhang its image.

    It is drawn before any pixel is read, so a source can skip what lies outside it.
    """

    top: NDArray[np.int64]
    left: NDArray[np.int64]
    height: NDArray[np.int64]
    width: NDArray[np.int64]
    mirrored: NDArray[np.bool_]
    fill: tuple[int, ...] = (0, 0, 0)

    @classmethod
    def whole(cls, heights: NDArray[np.int64], widths: NDArray[np.int64]) -> Self:
        return cls(np.zeros_like(heights), np.zeros_like(widths), heights, widths, np.zeros(len(heights), np.bool_))
