"""Sets of pixels as COCO's run lengths, which is how masks of objects and of classes are both kept."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stoker.errors import ConfigError
from stoker.kernels.masks import render_shapes, warp_masks
from stoker.plans import Plan
from stoker.targets.base import Ids

Runs = Mapping[str, Any]  # COCO's: `size`, and `counts` as its compressed text
Warp = tuple[NDArray[np.bool_], NDArray[np.float64]]  # which shapes are moved, and a matrix for each


@dataclass(frozen=True, kw_only=True, eq=False)
class Shapes:
    """M shapes. What geometry does to them is only noted, so that those that are dropped are never drawn.

    Attributes:
        text, extents: their runs, and where each one's begin and end (M x 2).
        sizes: M x 2, the height and width that the runs cover.
        rows: for each, the row of the plan that it follows, as `mask_rows` gives it.
        warps: what has been done after that.
    """

    text: NDArray[np.uint8]
    extents: Ids
    sizes: Ids
    rows: Ids | None = None
    warps: tuple[Warp, ...] = ()

    @classmethod
    def of(cls, shapes: Iterable[Runs]) -> Self:
        text, ends, sizes = bytearray(), [0], []
        for shape in shapes:
            text += shape["counts"]
            ends.append(len(text))
            sizes += shape["size"]
        extents = np.column_stack([ends[:-1], ends[1:]]).astype(np.int64)
        return cls(text=np.frombuffer(text, np.uint8), extents=extents, sizes=np.array(sizes, np.int64).reshape(-1, 2))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        text = np.require(arrays["shape_text"], requirements="W")  # so that the kernels are compiled once
        return cls(text=text, extents=arrays["shape_extents"], sizes=arrays["shape_sizes"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """These names are part of the pack format."""
        return {"shape_text": self.text, "shape_extents": self.extents, "shape_sizes": self.sizes}

    def __len__(self) -> int:
        return len(self.extents)

    def take(self, shapes: Ids | NDArray[np.bool_]) -> Self:
        return replace(
            self,
            extents=self.extents[shapes],
            sizes=self.sizes[shapes],
            rows=None if self.rows is None else self.rows[shapes],
            warps=tuple((is_moved[shapes], matrices[shapes]) for is_moved, matrices in self.warps),
        )

    def runs(self) -> list[dict[str, Any]]:
        """As pycocotools takes them."""
        pairs = zip(self.sizes.tolist(), self.extents.tolist(), strict=True)
        return [{"size": size, "counts": self.text[start:end].tobytes()} for size, (start, end) in pairs]

    def dense(self, size: tuple[int, ...]) -> NDArray[np.uint8]:
        """M x `size`, with 1 inside. Shapes that have followed no plan are stretched over all of it."""
        out = np.zeros((len(self), *size), np.uint8)
        if len(self):
            rows = mask_rows(Plan.stretching(self.sizes, size), size) if self.rows is None else self.rows
            render_shapes(self.text, self.extents, self.sizes, rows, *scratch_for(self.sizes, size), out)
            for warp in self.warps:
                warp_masks(out, *warp, np.zeros(1, np.uint8), np.empty((1, *size), np.uint8))
        return out


def mask_rows(plan: Plan, size: tuple[int, ...]) -> Ids:
    """A plan for outputs of this size as N x 2 x AXIS_FIELDS."""
    windows, flips = plan.windows, np.column_stack([plan.upside_down, plan.mirrored])
    assert (plan.places >= 0).all()  # as the kernels check no bounds
    assert (plan.places + windows[:, 2:] <= size).all()
    fields = plan.image_sizes, plan.regions[:, :2], plan.regions[:, 2:], plan.sizes, windows[:, :2], windows[:, 2:]
    return np.stack([*fields, plan.places, flips], 2)


def scratch_for(sizes: Ids, size: tuple[int, ...]) -> tuple[NDArray[np.int16], Ids]:
    """The kernels' canvas and sources, for masks of these sizes and outputs of this one."""
    return np.zeros(sizes.prod(1).max(), np.int16), np.empty((2, max(size)), np.int64)


def encoded(masks: np.ndarray) -> list[Runs]:
    """The runs of M x H x W, in which all but 0 is inside."""
    from pycocotools import mask

    return mask.encode(np.asfortranarray((masks != 0).transpose(1, 2, 0)).view(np.uint8)) if len(masks) else []


def as_json(shape: Runs) -> dict[str, Any]:
    return {"size": list(shape["size"]), "counts": shape["counts"].decode("ascii")}


def runs_of(segmentation: Any, size: tuple[int, int]) -> Runs:
    """From COCO's polygons or either form of its run lengths, as pycocotools reads them. It raises ValueError."""
    from pycocotools import mask

    if isinstance(segmentation, Mapping):
        (height, width), counts = map(int, segmentation["size"]), segmentation["counts"]
        if abs(height * size[1] - width * size[0]) > 1.5 * max(height, width, *size) or not 0 < height * width < 2**31:
            raise ValueError(f"its mask is {width} x {height}, and its image {size[1]} x {size[0]}")
        if isinstance(counts, str | bytes):
            return {"size": [height, width], "counts": counts.encode("ascii") if isinstance(counts, str) else counts}
        if min(counts, default=0) < 0 or sum(counts) != height * width:
            raise ValueError("its run lengths do not add up to its size")
        return mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    if not segmentation:
        raise ValueError("it has no polygon or run lengths")
    is_flat = isinstance(segmentation[0], int | float)
    polygons = [np.asarray(points, np.float64) for points in ([segmentation] if is_flat else segmentation)]
    if any(points.ndim != 1 or len(points) % 2 or not (np.abs(points) < 10 * max(size)).all() for points in polygons):
        raise ValueError("a polygon must be pairs of numbers, near its image")
    areas = [points.tolist() for points in polygons if len(points) >= 6]  # pycocotools takes four numbers for a box
    if not areas:
        return mask.frPyObjects({"size": list(size), "counts": [size[0] * size[1]]}, *size)
    return mask.merge(mask.frPyObjects(areas, *size))


def shapes_by_value(values: np.ndarray, most: int) -> tuple[Ids, list[Runs], Ids]:
    """The different numbers in H x W, and each one's shape and area."""
    from pycocotools import mask

    flat, size = values.T.ravel(), list(values.shape)
    edges = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]])
    distinct, of_runs = np.unique(flat[edges[:-1]], return_inverse=True)
    if len(distinct) > most:
        raise ConfigError(f"it has {len(distinct):,} different values or colours, as a photo has")
    shapes, by_value = [], of_runs.argsort(kind="stable")
    for runs in np.split(by_value, np.bincount(of_runs).cumsum()[:-1]):
        bounds = np.column_stack([edges[runs], edges[runs + 1]]).ravel()
        counts = np.diff(bounds, prepend=0, append=flat.size).tolist()
        shapes.append(mask.frPyObjects({"size": size, "counts": counts if counts[-1] else counts[:-1]}, *size))
    return distinct.astype(np.int64), shapes, np.bincount(of_runs, np.diff(edges)).astype(np.int64)
