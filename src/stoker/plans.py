"""Where each pixel of a batch comes from. Geometry transforms make a plan, and pixels, boxes and masks follow it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Guides(NamedTuple):
    """M boxes in N images' own pixels (left, top, right, bottom), and the N + 1 places where each image's begin."""

    corners: NDArray[np.float64]
    starts: Integers


class Carried(NamedTuple):
    """M boxes after a plan.

    Attributes:
        corners: M x 4, as fractions of the output, and clipped to what is seen.
        visible: the share of each that is seen.
        in_region, in_window: whether those hold its centre.
    """

    corners: NDArray[np.float64]
    visible: NDArray[np.float64]
    in_region: Flags
    in_window: Flags


@dataclass(kw_only=True)
class Plan:
    """Arrays with a row for each placement of an image onto an output.

    A placement takes a region of its image, scales it, cuts a window out of the result, flips that, and puts it into
    its output. A region may overhang its image, and a window its scaled region. A plan is made before decoding, so that
    only the pixels that it needs are decoded.

    Attributes:
        images, outputs: which image a row takes, and which output it goes onto.
        image_sizes: N x 2, the image's height and width.
        regions: N x 4: top, left, height and width in the image.
        sizes: N x 2, the height and width that the region is scaled to.
        top, left, height, width: the window, in the scaled region.
        places: N x 2, the window's top and left in its output.
        is_cubic: whether scaling is bicubic, and not bilinear.
        region_fills, fills: N x 3, the colours where a region and a window overhang.
        is_reflected: whether a window's overhang mirrors what is inside it instead.
        is_resized: whether any row may be scaled.
        crops_by_centre: whether a box stays only if its region holds its centre.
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
    places: Integers
    mirrored: Flags
    upside_down: Flags
    is_cubic: Flags
    is_reflected: Flags
    region_fills: NDArray[np.uint8]
    fills: NDArray[np.uint8]
    is_resized: bool = False
    crops_by_centre: bool = False
    guides: Guides | None = None

    @classmethod
    def whole(cls, image_sizes: Integers, guides: Guides | None = None) -> Self:
        """Each of N images (N x 2: height, width), as it is, onto an output of its own."""
        count = len(image_sizes)
        regions = np.zeros((count, 4), np.int64)
        regions[:, 2:] = image_sizes
        top, left, height, width = regions.T.copy()
        mirrored, upside_down, is_cubic, is_reflected = np.zeros((4, count), np.bool_)
        region_fills, fills = np.zeros((2, count, 3), np.uint8)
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
            places=np.zeros((count, 2), np.int64),
            mirrored=mirrored,
            upside_down=upside_down,
            is_cubic=is_cubic,
            is_reflected=is_reflected,
            region_fills=region_fills,
            fills=fills,
            guides=guides,
        )

    @classmethod
    def stretching(cls, image_sizes: Integers, size: tuple[int, ...], interpolation: str = "bilinear") -> Self:
        """The same, with each brought to this size."""
        plan = cls.whole(image_sizes)
        plan.resize(plan.windows, np.tile(size, (len(image_sizes), 1)), interpolation)
        return plan

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The plans of consecutive groups of images as one."""
        if len(parts) == 1:
            return parts[0]
        columns = {name: np.concatenate([vars(part)[name] for part in parts]) for name in parts[0]._columns}
        for name in ("images", "outputs"):
            counts = [vars(part)[name].max() + 1 for part in parts]
            columns[name] += np.repeat(np.cumsum(counts) - counts, [len(part.top) for part in parts])
        return replace(parts[0], **columns, guides=None)  # type: ignore[arg-type]

    @property
    def _columns(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if isinstance(values, np.ndarray)}

    def take(self, rows: Integers | Flags) -> Self:
        """A copy with these rows."""
        return replace(self, **{name: values[rows] for name, values in self._columns.items()})  # type: ignore[arg-type]

    def adopt(self, other: Self, rows: Flags) -> None:
        """Take these rows from a plan that has as many."""
        for name, values in self._columns.items():
            vars(self)[name] = np.where(rows, vars(other)[name].T, values.T).T.copy()
        self.is_resized |= other.is_resized
        self.crops_by_centre |= other.crops_by_centre

    @property
    def windows(self) -> Integers:
        """N x 4: top, left, height, width."""
        return np.column_stack([self.top, self.left, self.height, self.width])

    @property
    def output_sizes(self) -> Integers:
        """For each output, the height and width that its windows reach."""
        sizes = np.zeros((self.outputs.max() + 1, 2), np.int64)
        np.maximum.at(sizes, self.outputs, self.places + self.windows[:, 2:])
        return sizes

    def resize(self, regions: Integers, sizes: Integers, interpolation: str) -> None:
        """Scale these regions (N x 4) to these sizes (N x 2). The windows become the whole of them."""
        self.regions, self.sizes, self.region_fills, self.is_resized = regions, sizes, self.fills.copy(), True
        self.is_cubic[:] = interpolation == "bicubic"
        self.top, self.left = np.zeros((2, len(sizes)), np.int64)
        self.height, self.width = sizes.T.copy()

    @property
    def image_boxes(self) -> NDArray[np.float64]:
        """N x 4: where each row's whole image lies in its output, as left, top, right and bottom, before any flip."""
        scales = self.sizes / self.regions[:, 2:]
        near = self.places - self.windows[:, :2] - self.regions[:, :2] * scales
        return np.hstack([near[:, ::-1], (near + self.image_sizes * scales)[:, ::-1]])

    def carry(self, corners: NDArray[np.float64], rows: Integers, size: tuple[int, ...]) -> Carried:
        """Move M boxes (M x 4 corners in their images' pixels) as the placements `rows` do, onto outputs of `size`."""
        windows = self.windows[rows]
        points, in_region, of_region = _within(corners.reshape(-1, 2, 2), self.regions[rows])
        points, in_window, of_window = _within(points * self.sizes[rows, None, ::-1], windows)
        for axis, flipped in enumerate((self.mirrored[rows], self.upside_down[rows])):
            points[flipped, :, axis] = 1 - points[flipped, ::-1, axis]
        if (windows[:, 2:] != size).any():
            points = (points * windows[:, None, :1:-1] + self.places[rows, None, ::-1]) / size[::-1]
        return Carried(points.reshape(-1, 4), of_region * of_window, in_region, in_window)


def _within(points: np.ndarray, regions: np.ndarray) -> tuple[np.ndarray, Flags, np.ndarray]:
    """For M x 2 corners x (x, y), `clipped` to the regions."""
    return clipped((points - regions[:, None, [1, 0]]) / np.maximum(regions[:, None, [3, 2]], 1))


def clipped(points: np.ndarray) -> tuple[np.ndarray, Flags, np.ndarray]:
    """For M x 2 corners x (x, y): the part from 0 to 1, whether the middle is in it, and its share of the area."""
    inside = points.clip(0, 1)
    shares = (inside[:, 1] - inside[:, 0]).prod(1) / np.maximum((points[:, 1] - points[:, 0]).prod(1), 1e-30)
    return inside, (np.abs(points.sum(1) - 1) < 1).all(1), shares
