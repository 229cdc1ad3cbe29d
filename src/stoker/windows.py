"""What geometry transforms decide and sources carry out."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class Boxes(NamedTuple):
    """M boxes in N images' own pixels (left, top, right, bottom), and the N + 1 places where each image's begin."""

    corners: NDArray[np.float64]
    starts: NDArray[np.int64]


@dataclass
class Resizing:
    """For N images: a region (N x 4: top, left, height, width) and the size that it is scaled to (N x 2).

    A region is `fill` where it overhangs its image.
    """

    regions: NDArray[np.int64]
    sizes: NDArray[np.int64]
    interpolation: str
    fill: tuple[int, ...]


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
    boxes: Boxes | None = None  # for the transforms that choose by them

    @classmethod
    def whole(cls, heights: NDArray[np.int64], widths: NDArray[np.int64]) -> Self:
        return cls(np.zeros_like(heights), np.zeros_like(widths), heights, widths, np.zeros(len(heights), np.bool_))

    @property
    def regions(self) -> NDArray[np.int64]:
        """N x 4: top, left, height, width."""
        return np.column_stack([self.top, self.left, self.height, self.width])

    def resize(self, regions: NDArray[np.int64], sizes: NDArray[np.int64], interpolation: str) -> None:
        """The windows become the whole of these resized regions."""
        self.resizing = Resizing(regions, sizes, interpolation, self.fill)
        self.top, self.left = np.zeros((2, len(sizes)), np.int64)
        self.height, self.width = sizes[:, 0].copy(), sizes[:, 1].copy()

    def carry(self, boxes: Boxes) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The boxes as fractions of their windows, clipped to them, and whether each one's centre is inside."""
        rows = np.repeat(np.arange(len(self.top)), np.diff(boxes.starts))
        points, kept = boxes.corners.reshape(-1, 2, 2), np.ones(len(rows), np.bool_)
        if self.resizing:
            points, kept = _within(points, self.resizing.regions[rows])
            points *= self.resizing.sizes[rows, None, ::-1]
        points, inside = _within(points, self.regions[rows])
        for axis, flipped in enumerate((self.mirrored, self.upside_down)):
            if flipped is not None:
                points[flipped[rows], :, axis] = 1 - points[flipped[rows], ::-1, axis]
        # Some detectors refuse a box whose sides are equal in float32.
        return points.reshape(-1, 4), kept & inside & (points[:, 1] - points[:, 0] > 1e-6).all(1)


def _within(points: np.ndarray, regions: np.ndarray) -> tuple[np.ndarray, NDArray[np.bool_]]:
    """For M x 2 corners x (x, y): as clipped fractions of the regions, and whether their middle is inside."""
    points = (points - regions[:, None, [1, 0]]) / regions[:, None, [3, 2]]
    return points.clip(0, 1), (np.abs(points.sum(1) - 1) < 1).all(1)
