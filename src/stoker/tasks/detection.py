"""Detection: boxes matched to anchors, or in torchvision's form."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from stoker.detection import Anchors, Detections
from stoker.detection.anchors import POSITIVE_IOU
from stoker.detection.batches import (
    EvaluationBatch,
    EvaluationBatchWithIds,
    TargetsBatch,
    TrainingBatch,
    TrainingBatchWithIds,
)
from stoker.errors import DataError
from stoker.formats.dataset import Dataset, Split
from stoker.loading.builder import Batch, Chunk, Notes, Rendered
from stoker.storage import replacing
from stoker.targets import categories
from stoker.targets.base import Field
from stoker.targets.boxes import boxes_in
from stoker.tasks.base import Findings, Overlay, Task

log = logging.getLogger(__name__)

IMAGES_AT_ONCE = 32


@dataclass(frozen=True)
class BoxBatches:
    """The batches of `stoker.detection.batches`. Without `anchors` they are in torchvision's form."""

    anchors: Anchors | None
    training: bool
    with_ids: bool

    def arrays(self, rendered: Rendered) -> tuple[list[np.ndarray], Notes]:
        boxes = boxes_in(rendered.target)
        if self.training and self.anchors:
            matched_boxes, matched_labels, _ = self.anchors.match(boxes.corners, boxes.labels, boxes.starts)
            return [matched_boxes, matched_labels], {}
        corners = boxes.dense()
        if self.anchors is None:
            height, width = rendered.views[0].shape[2:]
            corners *= np.array([width, height, width, height], np.float32)
        image_ids, sizes = boxes.annotations.image_ids[boxes.rows], boxes.annotations.sizes[boxes.rows]
        return [image_ids, sizes, corners, boxes.dense_labels()], {"box_counts": boxes.counts.tolist()}

    def soft(self, targets: Tensor, smoothing: float) -> Tensor:
        raise AssertionError("Mixing moves pixels away from their boxes, and is refused beforehand.")

    def assemble(self, chunk: Chunk, batches: list[Batch]) -> Sequence[object]:
        if self.training and self.anchors:
            return [(TrainingBatchWithIds if self.with_ids else TrainingBatch)(*batch) for batch in batches]
        assert chunk.notes is not None
        counts: Any = chunk.notes["box_counts"]
        return [
            self._with_ground_truth(batch, counts[start:stop])
            for batch, (start, stop) in zip(batches, chunk.bounds, strict=True)
        ]

    def _with_ground_truth(self, batch: Batch, counts: Sequence[int]) -> object:
        images, image_ids, sizes, boxes, labels, *ids = batch
        if self.anchors:
            kind = EvaluationBatchWithIds if self.with_ids else EvaluationBatch
            return kind(images, image_ids, sizes, boxes[:, : max(counts)], labels[:, : max(counts)], *ids)
        others = dict(zip(("image_id", "image_size", "id"), (image_ids, sizes, *ids), strict=False))
        targets = [
            {"boxes": boxes[row, :count], "labels": labels[row, :count]}
            | {name: column[row] for name, column in others.items()}
            for row, count in enumerate(counts)
        ]
        return TargetsBatch(images, targets)


def category_ids(dataset: Dataset, names: Sequence[str]) -> dict[int, int]:
    """From labels to the category ids of the annotations, the train file's if they differ."""
    first = [boxes_in(dataset.split(name).target).annotations for name in dataset.labelled_splits[:1]]
    return dict(enumerate(categories.category_ids(first, names), 1))


def image_files(split: Split) -> dict[int, str]:
    """Each image's file, by its id in the annotations."""
    image_ids = boxes_in(split.target).annotations.image_ids[split.ids]
    return dict(zip(image_ids.tolist(), map(split.store.name, split.ids.tolist()), strict=True))


@dataclass(frozen=True, kw_only=True)
class Detection(Task):
    """The attributes are `CocoDataModule`'s options of these names."""

    name, default_metric = "detection", "val/map"

    anchors: Anchors | None
    train_on_crowds: bool
    drop_empty: str

    def prepare(self, split: Split, name: str) -> Split:
        boxes = boxes_in(split.target)
        if boxes.annotations.repairs:
            counts = ", ".join(f"{count:,} {kind}" for kind, count in boxes.annotations.repairs.items())
            log.warning("Repairs to the %s annotations: %s.", name, counts)
        return split.changed(target=boxes.where(~boxes.annotations.crowd | self.train_on_crowds))

    def select(self, split: Split, name: str) -> Split:
        if self.drop_empty == name or (self.drop_empty == "always" and name != "unlabelled"):
            split = split.changed(ids=split.ids[boxes_in(split.target).counts[split.ids] > 0])
        if not len(split.ids):
            raise DataError(f"The {name} split has no image left.\nCheck its annotations, and drop_empty.")
        return split

    def form(self, *, training: bool, with_ids: bool, num_classes: int) -> BoxBatches:
        return BoxBatches(self.anchors, training, with_ids)

    def model_argument(self, name: str, train: Callable[[], Split]) -> object:
        return self.anchors.table if name == "anchors" and self.anchors else None

    def overlays(self, target: Field, finished: Tensor | None, names: Sequence[str]) -> list[Overlay]:
        boxes = boxes_in(target)
        labelled = zip(boxes.corners.tolist(), boxes.labels.tolist(), strict=True)
        drawn = [(corners, label, names[label - 1]) for corners, label in labelled]
        return [Overlay(boxes=drawn[start:stop]) for start, stop in pairwise(boxes.starts.tolist())]

    def inspect(self, split: Split, names: Sequence[str]) -> Findings:
        boxes = boxes_in(split.target)
        counts = np.bincount(boxes.take(split.ids).labels - 1, minlength=len(names)).tolist()
        return Findings(
            class_counts=dict(zip(names, counts, strict=True)),
            repairs=boxes.annotations.repairs,
            poorly_matched=sorted(self._poorly_matched(split, names), key=lambda box: box[2]),
        )

    def _poorly_matched(self, split: Split, names: Sequence[str]) -> Iterator[tuple[str, str, float]]:
        if self.anchors is None:
            return
        for first in range(0, len(split.ids), IMAGES_AT_ONCE):
            samples = split.ids[first : first + IMAGES_AT_ONCE]
            boxes = boxes_in(split.target).take(samples)
            _, _, overlaps = self.anchors.match(boxes.corners, boxes.labels, boxes.starts)
            owners = samples.repeat(boxes.counts)
            for box in np.flatnonzero(overlaps <= POSITIVE_IOU):
                yield split.store.name(int(owners[box])), names[boxes.labels[box] - 1], round(float(overlaps[box]), 3)

    def write_predictions(
        self, folder: Path, batches: list[Any], split: Split, names: Sequence[str], stored: Dataset
    ) -> None:
        """COCO results, by image id and then from the best. Each has its file's name, as a folder has no ids."""
        detections, files, ids = Detections.joined(batches), image_files(split), category_ids(stored, names)
        annotations, order = boxes_in(split.target).annotations, detections.image_ids.argsort(stable=True)
        text_ids = dict(zip(annotations.image_ids.tolist(), annotations.text_ids, strict=False))
        results = (
            {
                "image_id": text_ids.get(image_id, image_id),
                "category_id": ids[label],
                "bbox": [round(value, 3) for value in box],
                "score": round(score, 8),
                "file_name": files[image_id],
            }
            for image_id, box, score, label in zip(*(column[order].tolist() for column in detections), strict=True)
        )
        with replacing(folder / "predictions.json") as draft, draft.open("w") as file:
            file.write("[")
            file.writelines(f"{',' * bool(number)}\n{json.dumps(result)}" for number, result in enumerate(results))
            file.write("\n]\n")
