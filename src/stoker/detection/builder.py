"""Turn sample ids into detection batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.detection.anchors import Anchors
from stoker.detection.batches import (
    EvaluationBatch,
    EvaluationBatchWithIds,
    TargetsBatch,
    TrainingBatch,
    TrainingBatchWithIds,
)
from stoker.detection.targets import Targets
from stoker.errors import DataError
from stoker.loading.builder import Batch, BatchBuilder, Task
from stoker.sources.annotations import Annotations
from stoker.sources.base import Source
from stoker.sources.coco_images import same_shape
from stoker.transforms.pipeline import Pipeline
from stoker.windows import Boxes, Windows


class DetectionBuilder(BatchBuilder):
    """Without `anchors`, batches are in torchvision's form. Evaluation only resizes, which leaves fractions alone."""

    def __init__(
        self,
        source: Source,
        pipeline: Pipeline,
        annotations: Annotations,
        targets: Targets,
        anchors: Anchors | None,
        *,
        training: bool,
        with_ids: bool,
        is_packed: bool,
    ) -> None:
        self.is_packed = is_packed
        super().__init__(source, pipeline, 0, with_ids=with_ids)
        self.annotations, self.targets, self.anchors, self.training = annotations, targets, anchors, training

    def __getitem__(self, task: Task) -> tuple[Task, tuple[np.ndarray, ...]]:
        pixels, targets = self.placed(task)
        columns: tuple[np.ndarray, ...]
        if self.training and self.anchors:
            columns = self.anchors.match(targets.corners, targets.labels, targets.starts)[:2]
        else:
            corners, labels = targets.padded()
            if self.anchors is None:
                corners *= np.array(self.pipeline.size[::-1] * 2, np.float32)
            columns = self.annotations.image_ids[task.ids], self.annotations.sizes[task.ids], corners, labels
            task = task._replace(box_counts=targets.counts.tolist())
        return task, (pixels, *columns, *[task.ids] * self.with_ids)

    def placed(self, task: Task) -> tuple[np.ndarray, Targets]:
        """The pixels after the byte stage, and the boxes that are in them."""
        parts: dict[int, Targets] = {}  # by their first row, as several threads may place them

        def place(windows: Windows, rows: slice) -> None:
            sizes = np.column_stack([windows.height, windows.width])
            self._check_unchanged(task.ids[rows], sizes)
            if not self.training:
                self.pipeline.place(windows, task.keys[rows])
                return
            targets = self.targets.of_images(task.ids[rows])
            windows.boxes = Boxes(targets.corners * sizes[:, [1, 0, 1, 0]].repeat(targets.counts, 0), targets.starts)
            self.pipeline.place(windows, task.keys[rows])
            corners, kept = windows.carry(windows.boxes)
            parts[rows.start] = Targets(corners, targets.labels, targets.starts).where(kept)

        pixels = self._pixels(task, place)
        return pixels, Targets.joined(
            [parts[first] for first in sorted(parts)]
        ) if self.training else self.targets.of_images(task.ids)

    def assemble(self, task: Task, batches: list[Batch]) -> list[Any]:
        if self.training and self.anchors:
            return [(TrainingBatchWithIds if self.with_ids else TrainingBatch)(*batch) for batch in batches]
        return [
            self._with_ground_truth(batch, task.box_counts[start:stop])
            for batch, (start, stop) in zip(batches, task.bounds, strict=True)
        ]

    def _with_ground_truth(self, batch: Batch, counts: Sequence[int]) -> Any:
        images, image_ids, sizes, boxes, labels, *ids = batch
        if self.anchors:
            kind: Any = EvaluationBatchWithIds if self.with_ids else EvaluationBatch
            return kind(images, image_ids, sizes, boxes[:, : max(counts)], labels[:, : max(counts)], *ids)
        others = dict(zip(("image_id", "image_size", "id"), (image_ids, sizes, *ids), strict=False))
        targets = [
            {"boxes": boxes[row, :count], "labels": labels[row, :count]}
            | {name: column[row] for name, column in others.items()}
            for row, count in enumerate(counts)
        ]
        return TargetsBatch(images, targets)

    def _check_unchanged(self, ids: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
        """An image may be overwritten after its annotations were read. A pack's may have been scaled."""
        indexed = self.annotations.pixel_sizes[ids]
        unchanged = same_shape(sizes, indexed) if self.is_packed else (sizes == indexed).all(1) | ~indexed.all(1)
        if not unchanged.all():
            raise DataError(
                f"{self.source.file_name(int(ids[unchanged.argmin()]))} has changed its size since it was indexed.\n"
                "Start the run again."
            )
