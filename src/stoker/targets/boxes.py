"""Boxes, which follow a plan as the pixels do."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stoker.errors import DataError
from stoker.plans import Guides, Plan, clipped
from stoker.targets import categories
from stoker.targets.annotations import Annotations
from stoker.targets.base import Field, Ids, Values, rarest_classes, starts_of, take_runs
from stoker.targets.shapes import Shapes, mask_rows


@dataclass(frozen=True, kw_only=True, eq=False)
class Boxes(Field):
    """M boxes of N images.

    Attributes:
        corners: M x 4: left, top, right and bottom as fractions of the image.
        labels: M, from 1. They are places in `annotations.categories` until the field is relabelled.
        starts: N + 1, where each image's boxes begin.
        annotations: what the dataset says of the whole split, which scoring needs.
        rows: each image's place in `annotations`.
        shapes: each box's mask, if they are wanted.
        visible: M, the share of each that geometry has left; None before any.
        keeps_clipped: whether a box stays while any of it is seen, or only while its centre is.
    """

    kind = "boxes"
    task = "detection"

    corners: NDArray[np.float64]
    labels: Ids
    starts: Ids
    annotations: Annotations
    rows: Ids
    shapes: Shapes | None = None
    visible: NDArray[np.float64] | None = None
    keeps_clipped: bool = False

    @classmethod
    def of(cls, annotations: Annotations) -> Self:
        """All the boxes of a split, crowds included."""
        corners = annotations.boxes.copy()
        corners[:, 2:] += corners[:, :2]
        corners /= np.repeat(annotations.sizes[:, [1, 0, 1, 0]], np.diff(annotations.box_starts), 0)
        return cls(
            corners=np.minimum(corners, 1, out=corners),
            labels=annotations.category_rows + 1,
            starts=annotations.box_starts,
            annotations=annotations,
            rows=np.arange(len(annotations.image_ids)),
            shapes=annotations.shapes,
        )

    @property
    def counts(self) -> Ids:
        return np.diff(self.starts)

    @property
    def image_sizes(self) -> Ids:
        return self.annotations.sizes[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, ids: Ids, values: Values = ()) -> Self:
        boxes, starts = take_runs(self.starts, ids)
        return replace(self.regrouped(boxes, starts), rows=self.rows[ids])

    def where(self, kept: NDArray[np.bool_]) -> Self:
        """The same images with only these of their boxes."""
        return self.regrouped(kept, starts_of(kept)[self.starts])

    def regrouped(self, boxes: Ids | NDArray[np.bool_], starts: Ids) -> Self:
        """These boxes, of which each image's begin at `starts`."""
        return replace(
            self,
            corners=self.corners[boxes],
            labels=self.labels[boxes],
            starts=starts,
            shapes=None if self.shapes is None else self.shapes.take(boxes),
            visible=None if self.visible is None else self.visible[boxes],
        )

    def as_wanted(self, *, crowds: bool, masks: bool, keeps_clipped: bool) -> Self:
        """A whole split's boxes as a task is to have them."""
        if masks and self.shapes is None and len(self.labels):
            raise DataError("These annotations were read without masks.\nFor a pack, make it again with masks=true.")
        shapes = (self.shapes or Shapes.of(())) if masks else None
        return replace(self, shapes=shapes, keeps_clipped=keeps_clipped).where(~self.annotations.crowd | crowds)

    def guides(self, ids: Ids, image_sizes: Ids) -> Guides:
        taken = self.take(ids)
        return Guides(taken.corners * image_sizes[:, [1, 0, 1, 0]].repeat(taken.counts, 0), taken.starts)

    def follow(self, plan: Plan, size: tuple[int, ...]) -> Self:
        """The boxes in each of a plan's outputs, of which there is one for each image."""
        by_output = plan.outputs.argsort(kind="stable")
        taken = self.take(plan.images[by_output])
        rows = by_output.repeat(taken.counts)
        carried = plan.carry(taken.corners * plan.image_sizes[rows][:, [1, 0, 1, 0]], rows, size)
        moved = replace(
            taken,
            corners=carried.corners,
            visible=carried.visible,
            starts=starts_of(np.bincount(plan.outputs[rows], minlength=len(self))),
            rows=self.rows,
            shapes=None if taken.shapes is None else replace(taken.shapes, rows=mask_rows(plan, size)[rows]),
        )
        if self.keeps_clipped:
            return moved.still_seen(carried.in_region | (not plan.crops_by_centre))
        return moved.still_seen(carried.in_region & carried.in_window)

    def warped(self, is_moved: NDArray[np.bool_], matrices: NDArray[np.float64], size: tuple[int, int]) -> Self:
        """Each box becomes the one around its four moved corners."""
        assert self.visible is not None
        is_moved, matrices, sides = is_moved.repeat(self.counts), matrices.repeat(self.counts, 0), size[::-1]
        a, b, c, d, e, f = matrices[is_moved].T[:, :, None]
        own = self.corners[is_moved]
        x, y = own[:, [0, 2, 0, 2]] * sides[0] - c, own[:, [1, 1, 3, 3]] * sides[1] - f
        points = np.stack([e * x - b * y, a * y - d * x], 2) / (a * e - b * d)[:, :, None] / sides
        inside, is_centred, shares = clipped(np.stack([points.min(1), points.max(1)], 1))
        corners, visible, stays = self.corners.copy(), self.visible.copy(), np.ones(len(is_moved), np.bool_)
        corners[is_moved], stays[is_moved] = inside.reshape(-1, 4), is_centred | self.keeps_clipped
        visible[is_moved] *= shares
        shapes = None if self.shapes is None else replace(self.shapes, warps=(*self.shapes.warps, (is_moved, matrices)))
        return replace(self, corners=corners, visible=visible, shapes=shapes).still_seen(stays)

    def still_seen(self, stays: NDArray[np.bool_] | bool = True) -> Self:
        """Without the empty ones. Some detectors refuse a box whose sides are equal in float32."""
        return self.where(np.logical_and(stays, (self.corners[:, 2:] - self.corners[:, :2] > 1e-6).all(1)))

    def relabelled(self, names: Sequence[str], split: str, left_out: frozenset[str] = frozenset()) -> Self:
        return replace(self, labels=categories.box_labels(self.annotations, names, split))

    def dense(self) -> NDArray[np.float32]:
        """The corners as N x M x 4, filled with zeros, where M is the most that an image has."""
        return self._padded(self.corners, np.float32)

    def dense_labels(self) -> Ids:
        """The labels as N x M, likewise."""
        return self._padded(self.labels, np.int64)

    def _padded(self, values: np.ndarray, dtype: type) -> np.ndarray:
        is_real = np.arange(self.counts.max()) < self.counts[:, None]
        padded: np.ndarray = np.zeros((*is_real.shape, *values.shape[1:]), dtype)
        padded[is_real] = values
        return padded

    def strata(self) -> Ids:
        return rarest_classes(self.labels - 1, self.starts)

    def checksum(self) -> int:
        return zlib.crc32(self.strata().data)

    def fingerprint(self) -> str:
        checksum = zlib.crc32(self.corners.tobytes(), zlib.crc32(self.labels.tobytes() + self.starts.tobytes()))
        return f"; {len(self.labels)} boxes, checksum {checksum:08x}"

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.annotations.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls.of(Annotations.from_arrays(arrays))


def boxes_in(target: Field) -> Boxes:
    """The target of a split that is known to be for detection."""
    loaded = target.loaded()
    assert isinstance(loaded, Boxes)
    return loaded
