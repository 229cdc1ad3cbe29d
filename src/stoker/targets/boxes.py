"""Boxes, which follow a plan as the pixels do."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stoker.plans import Guides, Plan
from stoker.targets import categories
from stoker.targets.annotations import Annotations
from stoker.targets.base import Field, Ids, Values, rarest_classes, starts_of, take_runs


@dataclass(frozen=True, kw_only=True, eq=False)
class Boxes(Field):
    """M boxes of N images.

    Attributes:
        corners: M x 4: left, top, right and bottom as fractions of the image.
        labels: M, from 1. They are places in `annotations.categories` until the field is relabelled.
        starts: N + 1, where each image's boxes begin.
        annotations: what the dataset says of the whole split, which scoring needs.
        rows: each image's place in `annotations`.
    """

    kind = "boxes"
    task = "detection"

    corners: NDArray[np.float64]
    labels: Ids
    starts: Ids
    annotations: Annotations
    rows: Ids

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
        )

    @property
    def counts(self) -> Ids:
        return np.diff(self.starts)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, ids: Ids, values: Values = ()) -> Self:
        boxes, starts = take_runs(self.starts, ids)
        return replace(self, corners=self.corners[boxes], labels=self.labels[boxes], starts=starts, rows=self.rows[ids])

    def where(self, kept: NDArray[np.bool_]) -> Self:
        """The same images with only these of their boxes."""
        return replace(self, corners=self.corners[kept], labels=self.labels[kept], starts=starts_of(kept)[self.starts])

    def guides(self, ids: Ids, image_sizes: Ids) -> Guides:
        taken = self.take(ids)
        return Guides(taken.corners * image_sizes[:, [1, 0, 1, 0]].repeat(taken.counts, 0), taken.starts)

    def follow(self, plan: Plan, size: tuple[int, ...]) -> Self:
        """The boxes in each of a plan's outputs. One whose centre is not inside is left out."""
        by_output = plan.outputs.argsort(kind="stable")
        taken = self.take(plan.images[by_output])
        rows = by_output.repeat(taken.counts)
        corners, kept = plan.carry(taken.corners * plan.image_sizes[rows][:, [1, 0, 1, 0]], rows)
        return replace(taken, corners=corners).where(kept)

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
    assert isinstance(target, Boxes)
    return target
