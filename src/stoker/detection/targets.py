"""The boxes that a model is trained on."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stoker.sources.annotations import Annotations


@dataclass(frozen=True)
class Targets:
    """M boxes of N images.

    Attributes:
        corners: M x 4: left, top, right and bottom as fractions of the image.
        labels: M, from 1.
        starts: N + 1, where each image's boxes begin.
    """

    corners: NDArray[np.float64]
    labels: NDArray[np.int64]
    starts: NDArray[np.int64]

    @classmethod
    def of(cls, annotations: Annotations, labels: NDArray[np.int64], *, crowds: bool) -> Self:
        corners = annotations.boxes.copy()
        corners[:, 2:] += corners[:, :2]
        corners /= np.repeat(annotations.sizes[:, [1, 0, 1, 0]], np.diff(annotations.box_starts), 0)
        return cls(np.minimum(corners, 1, out=corners), labels, annotations.box_starts).where(
            ~annotations.crowd | crowds
        )

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        columns = zip(*((part.corners, part.labels, part.counts) for part in parts), strict=True)
        corners, labels, counts = map(np.concatenate, columns)
        return cls(corners, labels, _starts(counts))

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.diff(self.starts)

    def where(self, kept: NDArray[np.bool_]) -> Self:
        return type(self)(self.corners[kept], self.labels[kept], _starts(kept)[self.starts])

    def of_images(self, ids: NDArray[np.int64]) -> Self:
        counts = self.starts[ids + 1] - self.starts[ids]
        starts = _starts(counts)
        boxes = np.repeat(self.starts[ids] - starts[:-1], counts) + np.arange(starts[-1])
        return type(self)(self.corners[boxes], self.labels[boxes], starts)

    def padded(self) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """N x M x 4 and N x M, filled with zeros, where M is the most that an image has."""
        real = np.arange(self.counts.max()) < self.counts[:, None]
        corners, labels = np.zeros((*real.shape, 4), np.float32), np.zeros(real.shape, np.int64)
        corners[real], labels[real] = self.corners, self.labels
        return corners, labels

    def rarest_classes(self) -> NDArray[np.int64]:
        """For each image the class, from 0, by which it is stratified and weighted. With no box, the commonest."""
        by_frequency = np.bincount(self.labels - 1, minlength=1).argsort(kind="stable")
        ranks = np.full(len(self.counts), len(by_frequency) - 1)
        np.minimum.at(ranks, np.repeat(np.arange(len(ranks)), self.counts), by_frequency.argsort()[self.labels - 1])
        return by_frequency[ranks]


def _starts(counts: np.ndarray) -> NDArray[np.int64]:
    return np.concatenate([[0], counts.cumsum()])
