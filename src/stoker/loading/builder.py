"""Turn sample ids into batches, in two steps that may run in different places."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.loading.workers import map_ahead
from stoker.sources.base import Place, Source
from stoker.transforms.pipeline import Pipeline
from stoker.windows import Windows

Batch = tuple[Tensor, ...]

SAMPLES_PER_THREAD = 32


class Task(NamedTuple):
    """Consecutive batches, built together so that small batches share the cost of each call."""

    ids: NDArray[np.int64]
    keys: NDArray[np.uint64]
    sizes: list[int]
    turn: int  # of the first batch; it goes up by one with each step and each epoch
    threads: int = 1  # that share the reading of its images
    box_counts: Sequence[int] = ()  # of its samples, once they are built; columns may be on a device by then

    @property
    def bounds(self) -> list[tuple[int, int]]:
        """Each batch's first row and the one after its last."""
        return list(pairwise([0, *accumulate(self.sizes)]))


class BatchBuilder:
    """A picklable dataset, indexed by tasks. With `with_ids`, a batch is (images, labels, ids)."""

    def __init__(self, source: Source, pipeline: Pipeline, num_classes: int, *, with_ids: bool) -> None:
        self.source = source
        self.pipeline = pipeline
        self.num_classes = num_classes
        self.with_ids = with_ids

    def __getitem__(self, task: Task) -> tuple[Task, tuple[np.ndarray, ...]]:
        """The task with its columns after the byte stage: pixels (N x 3 x H x W), labels, and perhaps ids."""
        pixels = self._pixels(task, lambda windows, rows: self.pipeline.place(windows, task.keys[rows]))
        columns = pixels, self.source.labels[task.ids]
        return task, (*columns, task.ids) if self.with_ids else columns

    def finish(self, task: Task, columns: Batch) -> list[Batch]:
        """The task's batches, on the device that holds the columns."""
        pixels, labels, *others = columns
        pipeline, bounds = self.pipeline, task.bounds
        images = pipeline.normalise(pixels, task.keys)
        if pipeline.mixes:
            labels = images.new_zeros(len(labels), self.num_classes).scatter_(1, labels[:, None], 1)
            for turn, (start, stop) in enumerate(bounds, task.turn):
                pipeline.mix(images[start:stop], labels[start:stop], task.keys[start:stop], turn)
        images = pipeline.output.arrange(images, pipeline.dtype)
        return list(zip(*(_split(column, bounds) for column in (images, labels, *others)), strict=True))

    def assemble(self, task: Task, batches: list[Batch]) -> list[Any]:
        """The finished batches in the form that the caller gets."""
        return batches

    def _pixels(self, task: Task, place: Place) -> np.ndarray:
        """N x 3 x H x W after the byte stage."""
        if self.pipeline.takes_whole_images:
            images = (self.source.whole_image(sample).transpose(2, 0, 1) for sample in task.ids.tolist())
            return self.pipeline.augment(images, task.keys)
        pixels = np.empty((len(task.ids), 3, *self.pipeline.read_size), np.uint8)

        def build(rows: slice) -> np.ndarray:
            def place_part(windows: Windows, part: slice) -> None:
                first, stop, _ = part.indices(len(pixels[rows]))
                place(windows, slice(rows.start + first, rows.start + stop))

            self.source.read(task.ids[rows], place_part, pixels[rows])
            return self.pipeline.augment(pixels[rows], task.keys[rows])

        if task.threads == 1:
            return build(slice(0, None))
        parts = [slice(first, first + SAMPLES_PER_THREAD) for first in range(0, len(pixels), SAMPLES_PER_THREAD)]
        return np.concatenate(list(map_ahead(build, parts, task.threads)))


def _split(column: Tensor, bounds: list[tuple[int, int]]) -> list[Tensor]:
    """On the host the parts share nothing that torch can see, so saving one does not save the others."""
    if not column.is_cpu:
        return [column[start:stop] for start, stop in bounds]
    if column.dtype == torch.bfloat16:  # which NumPy lacks
        return [part.view(torch.bfloat16) for part in _split(column.view(torch.int16), bounds)]
    rows = column.numpy()
    return [torch.from_numpy(rows[start:stop]) for start, stop in bounds]
