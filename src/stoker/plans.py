"""Where each pixel of a batch comes from. Geometry transforms make a plan, and pixels and boxes follow it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
BLACK = (0, 0, 0)


class Guides(NamedTuple):
    """M boxes in N images' own pixels (left, top, right, bottom), and the N + 1 places where each image's begin."""

    corners: NDArray[np.float64]
    starts: Integers


@dataclass(kw_only=True)
class Plan:
    """Arrays with a row for each placement of an image onto an output.

    A placement takes a region of its image, scales it, cuts a window out of the result, and flips that. A region may
    overhang its image, and a window its scaled region. A plan is made before decoding, so that only the pixels that it
    needs are decoded.

    Attributes:
        images, outputs: which image a row takes, and which output it goes onto. Rows are in the order of their images.
        image_sizes: N x 2, the image's height and width.
        regions: N x 4: top, left, height and width in the image.
        sizes: N x 2, the height and width that the region is scaled to.
        top, left, height, width: the window, in the scaled region.
        interpolation: `bilinear` or `bicubic`; None while nothing is scaled.
        region_fill, fill: the colours where a region and a window overhang.
    """

    images: Integers
    outputs: Integers
    image_sizes: Integers
    regions: Integers
    sizes: Integers
    top: Integers
    left: Integers
    height: Integers
    width: Integers
    mirrored: NDArray[np.bool_]
    upside_down: NDArray[np.bool_]
    interpolation: str | None = None
    region_fill: tuple[int, ...] = BLACK
    fill: tuple[int, ...] = BLACK
    guides: Guides | None = None  # for the transforms that choose by the boxes

    @classmethod
    def whole(cls, image_sizes: Integers, guides: Guides | None = None) -> Self:
        """Each of N images (N x 2: height, width), as it is, onto an output of its own."""
        count = len(image_sizes)
        regions = np.zeros((count, 4), np.int64)
        regions[:, 2:] = image_sizes
        top, left, height, width = regions.T.copy()
        mirrored, upside_down = np.zeros((2, count), np.bool_)
        rows = np.arange(count)
        return cls(
            images=rows,
            outputs=rows,
            image_sizes=image_sizes,
            regions=regions,
            sizes=image_sizes,
            top=top,
            left=left,
            height=height,
            width=width,
            mirrored=mirrored,
            upside_down=upside_down,
            guides=guides,
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The plans of consecutive groups of images as one."""
        if len(parts) == 1:
            return parts[0]
        first = parts[0]
        names = [field.name for field in fields(cls) if isinstance(getattr(first, field.name), np.ndarray)]
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        for name in ("images", "outputs"):
            counts = [getattr(part, name).max() + 1 for part in parts]
            columns[name] += np.repeat(np.cumsum(counts) - counts, [len(part.top) for part in parts])
        return cls(
            **columns, interpolation=first.interpolation, region_fill=first.region_fill, fill=first.fill, guides=None
        )

    @property
    def windows(self) -> Integers:
        """N x 4: top, left, height, width."""
        return np.column_stack([self.top, self.left, self.height, self.width])

    def resize(self, regions: Integers, sizes: Integers, interpolation: str) -> None:
        """Scale these regions (N x 4) to these sizes (N x 2). The windows become the whole of them."""
        self.regions, self.sizes, self.interpolation, self.region_fill = regions, sizes, interpolation, self.fill
        self.top, self.left = np.zeros((2, len(sizes)), np.int64)
        self.height, self.width = sizes.T.copy()

    def carry(self, corners: NDArray[np.float64], rows: Integers) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Move M boxes (M x 4 corners in their images' pixels) as the placements `rows` move the pixels.

        Returns:
            Their corners as fractions of the output, clipped to it, and whether each one's centre is still inside.
        """
        points, in_region = _within(corners.reshape(-1, 2, 2), self.regions[rows])
        points, in_window = _within(points * self.sizes[rows, None, ::-1], self.windows[rows])
        for axis, flipped in enumerate((self.mirrored[rows], self.upside_down[rows])):
            points[flipped, :, axis] = 1 - points[flipped, ::-1, axis]
        # Some detectors refuse a box whose sides are equal in float32.
        has_area = (points[:, 1] - points[:, 0] > 1e-6).all(1)
        return points.reshape(-1, 4), in_region & in_window & has_area


def _within(points: np.ndarray, regions: np.ndarray) -> tuple[np.ndarray, NDArray[np.bool_]]:
    """For M x 2 corners x (x, y): as clipped fractions of the regions, and whether their middle is inside."""
    points = (points - regions[:, None, [1, 0]]) / regions[:, None, [3, 2]]
    return points.clip(0, 1), (np.abs(points.sum(1) - 1) < 1).all(1)
