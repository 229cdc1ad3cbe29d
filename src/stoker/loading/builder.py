"""Turn sample ids into batches."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.sources.base import Source
from stoker.transforms.pipeline import Pipeline

Batch = tuple[Tensor, ...]


class Task(NamedTuple):
    """Consecutive batches, built together so that small batches share the cost of each call."""

    ids: NDArray[np.int64]
    keys: NDArray[np.uint64]
    sizes: list[int]


class BatchBuilder:
    """A picklable dataset, indexed by tasks.

    Args:
        size: the height and width of the images delivered.
        with_ids: whether a batch is (images, labels, ids) and not (images, labels).
    """

    def __init__(self, source: Source, pipeline: Pipeline, size: tuple[int, int], *, with_ids: bool) -> None:
        self.source = source
        self.pipeline = pipeline
        self.size = size
        self.with_ids = with_ids

    def __getitem__(self, task: Task) -> list[Batch]:
        pixels = np.empty((len(task.ids), 3, *self.size), np.uint8)
        self.source.read(task.ids, lambda windows: self.pipeline.place(windows, task.keys), pixels)
        self.pipeline.augment(pixels, task.keys)
        columns = [self.pipeline.finish(torch.from_numpy(pixels), task.keys)]
        columns.append(torch.from_numpy(self.source.labels[task.ids]))
        if self.with_ids:
            columns.append(torch.from_numpy(task.ids))
        return list(zip(*(_split(column, task.sizes) for column in columns), strict=True))


def _split(column: Tensor, sizes: list[int]) -> list[Tensor]:
    """Tensors that share nothing torch can see: saving one does not save the others, nor changing one mark them."""
    if column.dtype == torch.bfloat16:  # which NumPy lacks
        return [part.view(torch.bfloat16) for part in _split(column.view(torch.int16), sizes)]
    rows = column.numpy()
    return [torch.from_numpy(rows[start:stop]) for start, stop in pairwise([0, *accumulate(sizes)])]
