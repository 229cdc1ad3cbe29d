"""Detection: boxes matched to anchors, or in torchvision's form and perhaps with masks."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from stoker.detection import Anchors
from stoker.detection.anchors import POSITIVE_IOU
from stoker.detection.batches import (
    EvaluationBatch,
    EvaluationBatchWithIds,
    TargetsBatch,
    TrainingBatch,
    TrainingBatchWithIds,
)
from stoker.detection.placing import Found
from stoker.errors import DataError
from stoker.formats.boxes.conventions import from_xywh, to_xywh
from stoker.formats.dataset import Dataset, Split
from stoker.loading.builder import Batch, BatchForm, Chunk, Notes, Rendered
from stoker.storage import replacing
from stoker.targets import categories
from stoker.targets.base import Field, Ids
from stoker.targets.boxes import Boxes, boxes_in
from stoker.targets.shapes import Shapes, as_json
from stoker.tasks.base import Findings, Overlay, Task
from stoker.transforms.pipeline import Pipeline

log = logging.getLogger(__name__)

IMAGES_AT_ONCE = 32
LEAST_SCORE_SHOWN = 0.3


@dataclass(frozen=True)
class BoxBatches:
    """The batches of `stoker.detection.batches`. Without `anchors` they are in torchvision's form."""

    anchors: Anchors | None
    training: bool
    with_ids: bool
    has_rows_for_samples = True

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


@dataclass(frozen=True)
class ObjectBatches:
    """`DetectionDataModule`'s batches. `is_placed` is whether each output is one image, only scaled and shifted."""

    target_format: str
    is_placed: bool
    is_padded: bool
    with_ids: bool
    has_rows_for_samples = False

    def arrays(self, rendered: Rendered) -> tuple[list[np.ndarray], Notes]:
        boxes, size = boxes_in(rendered.target), rendered.views[0].shape[2:]
        sizes = rendered.plan.output_sizes if self.is_padded else np.tile(size, (len(boxes), 1))
        of_boxes = {"boxes": self._formatted(boxes, size, sizes), "labels": boxes.labels}
        if boxes.shapes is not None:
            of_boxes["masks"] = boxes.shapes.dense(size)
        of_images = {
            "image_id": boxes.annotations.image_ids[boxes.rows],
            "image_size": boxes.image_sizes,
            "size": sizes,
        }
        if self.is_placed:
            of_images["image_box"] = rendered.plan.image_boxes.astype(np.float32)
        notes = {"counts": boxes.counts.tolist(), "of_boxes": list(of_boxes), "of_images": list(of_images)}
        return [*of_boxes.values(), *of_images.values()], notes

    def _formatted(self, boxes: Boxes, padded: tuple[int, ...], sizes: np.ndarray) -> np.ndarray:
        layout, _, unit = self.target_format.partition("_")
        corners = boxes.corners * (padded[::-1] * 2)
        if unit:
            corners /= sizes[:, [1, 0, 1, 0]].repeat(boxes.counts, 0)
        return from_xywh(to_xywh(corners, "xyxy", np.empty(0)), layout).astype(np.float32)

    def soft(self, targets: Tensor, smoothing: float) -> Tensor:
        raise AssertionError("Mixing moves pixels away from their boxes, and is refused beforehand.")

    def assemble(self, chunk: Chunk, batches: list[Batch]) -> Sequence[object]:
        """A chunk is one batch here, as its arrays have a row for each box."""
        [(images, *arrays)], notes = batches, chunk.notes
        assert notes is not None
        counts: Any = notes["counts"]
        columns = {name: arrays.pop(0).split(counts) for name in notes["of_boxes"]}
        columns |= {name: arrays.pop(0).unbind() for name in (*notes["of_images"], *["id"] * self.with_ids)}
        targets: Any = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return [TargetsBatch(images, targets)]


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
    """The attributes are the DataModules' options of these names. Only `DetectionDataModule` has a `target_format`."""

    name, default_metric = "detection", "val/map"

    anchors: Anchors | None
    train_on_crowds: bool
    drop_empty: str
    target_format: str | None = None
    masks: bool = False

    def prepare(self, split: Split, name: str) -> Split:
        if isinstance(split.target, Boxes) and (repairs := split.target.annotations.repairs):
            counts = ", ".join(f"{count:,} {kind}" for kind, count in repairs.items())
            log.warning("Repairs to the %s annotations: %s.", name, counts)
        return split.changed(target=split.target.changed_by(self._as_wanted))

    def _as_wanted(self, boxes: Boxes) -> Boxes:
        return boxes.as_wanted(crowds=self.train_on_crowds, masks=self.masks, keeps_clipped=bool(self.target_format))

    def select(self, split: Split, name: str) -> Split:
        if self.drop_empty == name or (self.drop_empty == "always" and name != "unlabelled"):
            split = split.changed(ids=split.ids[boxes_in(split.target).counts[split.ids] > 0])
        if not len(split.ids):
            raise DataError(f"The {name} split has no image left.\nCheck its annotations, and drop_empty.")
        return split

    def form(self, pipeline: Pipeline, *, training: bool, with_ids: bool, num_classes: int) -> BatchForm:
        if self.target_format is None:
            return BoxBatches(self.anchors, training, with_ids)
        is_placed = not (training or pipeline.changes_targets)
        return ObjectBatches(self.target_format, is_placed, pipeline.is_padded, with_ids)

    def model_argument(self, name: str, train: Callable[[], Split]) -> object:
        return self.anchors.table if name == "anchors" and self.anchors else None

    def overlays(
        self, target: Field, finished: Tensor | None, names: Sequence[str], size: tuple[int, int]
    ) -> list[Overlay]:
        boxes = boxes_in(target)
        labelled = zip(boxes.corners.tolist(), boxes.labels.tolist(), strict=True)
        drawn = [(corners, label, names[label - 1]) for corners, label in labelled]
        overlays = []
        for start, stop in pairwise(boxes.starts.tolist()):
            shapes = None if boxes.shapes is None else boxes.shapes.take(np.arange(start, stop))
            overlays.append(Overlay("", drawn[start:stop], _colours(shapes, boxes.labels[start:stop], size)))
        return overlays

    def predicted_overlays(self, result: Any, split: Split, ids: Ids, names: Sequence[str]) -> list[Overlay]:
        found, truth, overlays = Found.of(result), boxes_in(split.target).take(ids), []
        owners, boxes, scores, labels = (column.numpy() for column in found.detections)
        for image_id, size in zip(truth.annotations.image_ids[truth.rows], truth.image_sizes, strict=True):
            rows = np.flatnonzero((owners == image_id) & (scores >= LEAST_SCORE_SHOWN))
            corners = (from_xywh(boxes[rows], "xyxy") / size[[1, 0, 1, 0]]).clip(0, 1).tolist()
            titles = (f"{names[labels[row] - 1]} {scores[row]:.0%}" for row in rows)
            shapes = None if found.masks is None else Shapes.of(found.masks[row] for row in rows)
            drawn = list(zip(corners, labels[rows].tolist(), titles, strict=True))
            overlays.append(Overlay("", drawn, _colours(shapes, labels[rows], tuple(size))))
        return overlays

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
        found = Found.joined(list(map(Found.of, batches)))
        detections, files, ids = found.detections, image_files(split), category_ids(stored, names)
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
            | ({} if found.masks is None else {"segmentation": as_json(found.masks[row])})
            for row, image_id, box, score, label in zip(
                order.tolist(), *(column[order].tolist() for column in detections), strict=True
            )
        )
        with replacing(folder / "predictions.json") as draft, draft.open("w") as file:
            file.write("[")
            file.writelines(f"{',' * bool(number)}\n{json.dumps(result)}" for number, result in enumerate(results))
            file.write("\n]\n")


def _colours(shapes: Shapes | None, labels: np.ndarray, size: tuple[int, ...]) -> np.ndarray | None:
    if shapes is None or not len(shapes):
        return None
    masks = shapes.dense(size)
    return np.where(masks.any(0), labels[masks.argmax(0)], -1)
