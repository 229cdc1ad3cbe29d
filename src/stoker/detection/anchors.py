"""SSD's default boxes (Liu et al., 2016), and the matching of ground truth to them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stoker import checks
from stoker.arguments import KeepsArguments
from stoker.errors import ConfigError
from stoker.kernels.boxes import match_anchors

POSITIVE_IOU = 0.5
MAX_ANCHORS = 10_000_000
TABLES: dict[int, dict[str, Any]] = {
    300: {
        "grids": (38, 19, 10, 5, 3, 1),
        "steps": (8, 16, 32, 64, 100, 300),
        "scales": (21, 45, 99, 153, 207, 261, 315),
        "ratios": ((2,), (2, 3), (2, 3), (2, 3), (2,), (2,)),
    },
    512: {
        "grids": (64, 32, 16, 8, 4, 2, 1),
        "steps": (8, 16, 32, 64, 128, 256, 512),
        "scales": (20.48, 51.2, 133.12, 215.04, 296.96, 378.88, 460.8, 542.72),
        "ratios": ((2,), (2, 3), (2, 3), (2, 3), (2, 3), (2,), (2,)),
    },
}


class Anchors(KeepsArguments):
    """Default boxes for square images, ordered by level, then shape, then row, then column.

    Args:
        size: the image's side. Steps and scales are in its pixels.
        grids: each level's cells along a side.
        steps: the distance between their centres.
        scales: each level's smaller square, and one more. Its larger square lies between its scale and the next.
        ratios: each level's aspect ratios. Each gives a wide and a tall box.

    Attributes:
        boxes: float32 A x 4: centre x, centre y, width and height, as fractions of the image, each at most 1.
    """

    def __init__(
        self,
        size: int,
        grids: Sequence[int],
        steps: Sequence[float],
        scales: Sequence[float],
        ratios: Sequence[Sequence[float]],
    ) -> None:
        self.size = checks.integer("anchors size", size, 1, checks.MAX_SIDE)
        self.grids = [checks.integer("anchors grids", grid, 1, size) for grid in grids]
        levels = checks.integer("The number of anchor levels", len(self.grids), 1, 16)
        self.steps = [
            checks.number("anchors steps", step, 0.01) for step in checks.several("anchors steps", steps, levels)
        ]
        self.scales = [
            checks.number("anchors scales", scale, 0.01)
            for scale in checks.several("anchors scales", scales, levels + 1)
        ]
        self.ratios = [
            [checks.number("anchors ratios", ratio, 0.01, 100) for ratio in np.atleast_1d(of_level).tolist()]
            for of_level in checks.several("anchors ratios", ratios, levels)
        ]
        count = sum(grid**2 * shapes for grid, shapes in zip(self.grids, self.shapes_per_cell, strict=True))
        checks.integer("The number of anchors", count, 1, MAX_ANCHORS)
        self.boxes = np.concatenate([self._level(level) for level in range(levels)]).clip(0, 1).astype(np.float32)
        centres, halves = self.boxes[:, :2].T, self.boxes[:, 2:].T / 2
        self._corners = np.ascontiguousarray([*(centres - halves), *(centres + halves)])

    @classmethod
    def for_size(cls, size: int, table: Self | Mapping[str, Any] | None = None) -> Self:
        """From `table`, or else the published ones for 300 and 512. Other sizes get levels from a stride of 8 down."""
        if isinstance(table, Mapping | None):
            table = {"size": size, **(table or TABLES.get(size) or _table_for(size))}
        anchors = checks.settings("anchors", table, cls)
        if anchors.size != size:
            raise ConfigError(f"The anchors are for images of {anchors.size} pixels, not {size}. Set image_size.")
        return anchors

    @property
    def table(self) -> dict[str, Any]:
        """The constructor's arguments, in plain values."""
        return {name: getattr(self, name) for name in ("size", "grids", "steps", "scales", "ratios")}

    @property
    def shapes_per_cell(self) -> list[int]:
        return [2 + 2 * len(ratios) for ratios in self.ratios]

    def __len__(self) -> int:
        return len(self.boxes)

    def match(
        self, corners: np.ndarray, labels: np.ndarray, starts: np.ndarray
    ) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.float32]]:
        """Give each anchor its best box if their IoU is above 0.5, and each box its best anchor in any case.

        Args:
            corners: M x 4: left, top, right and bottom, as fractions of the image.
            labels: M, from 1.
            starts: N + 1, where each image's boxes begin.

        Returns:
            Each anchor's box (N x A x 4, like `boxes`; its own where it has none), its label (N x A; 0 for none), and
            each box's IoU with its best anchor (M).
        """
        corners, starts = np.ascontiguousarray(corners, np.float32), np.ascontiguousarray(starts, np.int64)
        ordered = len(starts) and starts[0] == 0 and starts[-1] == len(labels) and (np.diff(starts) >= 0).all()
        if not ordered or corners.shape != (len(labels), 4):
            raise ConfigError("match takes M x 4 corners, M labels, and starts that rise from 0 to M.")
        shape = (len(starts) - 1, len(self))
        out = np.empty((*shape, 4), np.float32), np.empty(shape, np.int64), np.empty(len(labels), np.float32)
        scratch = np.empty((2, len(self)), np.float32), np.empty(len(self), np.int32), np.empty(len(labels), np.int64)
        labels = np.ascontiguousarray(labels, np.int64)
        match_anchors(self.boxes, self._corners, corners, labels, starts, np.float32(POSITIVE_IOU), *scratch, *out)
        return out

    def _level(self, level: int) -> NDArray[np.float64]:
        scale, larger = self.scales[level], math.sqrt(self.scales[level] * self.scales[level + 1])
        shapes = [(scale, scale), (larger, larger)]
        for root in map(math.sqrt, self.ratios[level]):
            shapes += [(scale * root, scale / root), (scale / root, scale * root)]
        centres = (np.arange(self.grids[level]) + 0.5) * self.steps[level]
        cells = np.stack(np.meshgrid(centres, centres), -1).reshape(-1, 2)
        return (
            np.concatenate([np.column_stack([cells, np.tile(shape, (len(cells), 1))]) for shape in shapes]) / self.size
        )


def _table_for(size: int) -> dict[str, Any]:
    """SSD300's scales, as shares of the side, spread over as many levels as halving the grid gives."""
    grids = [-(-size // 8)]
    while grids[-1] > 1:
        grids.append(1 if grids[-1] == 3 else -(-grids[-1] // 2))
    smallest = min(21, 0.15 * size)
    scales = [smallest, *np.linspace(min(45, 0.3 * size), 1.05 * size, len(grids)).tolist()]
    ratios = [(2, 3) if level and grid > 3 else (2,) for level, grid in enumerate(grids)]
    return {"grids": grids, "steps": [size / grid for grid in grids], "scales": scales, "ratios": ratios}
