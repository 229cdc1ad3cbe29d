"""COCO's scores. hotcoco computes them: it gives pycocotools' numbers, dozens of times faster."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.detection.decoding import Detections
from stoker.errors import ConfigError
from stoker.targets.annotations import Annotations
from stoker.targets.shapes import Runs, as_json

# In the order of pycocotools' summary.
SCORES = (
    *("map", "map50", "map75", "map_small", "map_medium", "map_large"),
    *("mar1", "mar10", "mar100", "mar_small", "mar_medium", "mar_large"),
)


def as_coco(
    annotations: Annotations, rows: NDArray[np.int64], image_ids: np.ndarray, category_ids: np.ndarray
) -> dict[str, Any]:
    """The images and annotations of COCO's JSON, for the images `rows` under these ids, and a category for each box."""
    places = np.full(len(annotations.image_ids), -1)
    places[rows] = np.arange(len(rows))
    places = places[annotations.image_rows]
    kept = places >= 0
    columns = {
        "id": np.arange(1, kept.sum() + 1),  # the evaluators take an id of 0 for no match
        "image_id": image_ids[places[kept]],
        "category_id": category_ids[kept],
        "bbox": annotations.boxes[kept],
        "area": annotations.areas[kept],
        "iscrowd": annotations.crowd[kept].astype(np.int64),
    }
    objects = _records(columns)
    if annotations.shapes is not None:
        for record, shape in zip(objects, annotations.shapes.take(kept).runs(), strict=True):
            record["segmentation"] = as_json(shape)
    heights, widths = annotations.sizes[rows].T
    images = {"id": image_ids, "height": heights, "width": widths}
    return {"info": {}, "images": _records(images), "annotations": objects}


def score(
    annotations: Annotations,
    labels: NDArray[np.int64],
    rows: NDArray[np.int64],
    detections: Detections,
    class_names: Sequence[str],
    masks: Sequence[Runs] | None = None,
) -> dict[str, float]:
    """`SCORES` on the images `rows`, and `ap/NAME` for each class that has a box there. A size with no box gives -1.

    With a mask for each detection, it has the masks' `SCORES` too, after `mask_`.
    """
    import hotcoco

    # Equal scores count in the order of the images' ids, as in pycocotools, whichever rank found them.
    rows = rows[annotations.image_ids[rows].argsort()]
    image_ids, (found_in, boxes, scores, found) = annotations.image_ids[rows], (part.numpy() for part in detections)
    if not (np.isin(found_in, image_ids).all() and ((found >= 1) & (found <= len(class_names))).all()):
        raise ConfigError(
            f"Detections must be of the images that are scored, with labels from 1 to {len(class_names)}."
        )
    categories = [{"id": label, "name": name} for label, name in enumerate(class_names, 1)]
    results = np.column_stack([image_ids.searchsorted(found_in), boxes.reshape(-1, 4), scores, found]).astype(
        np.float64
    )
    truth = hotcoco.COCO(as_coco(annotations, rows, np.arange(len(rows)), labels) | {"categories": categories})
    evaluation, summary = _evaluated(truth, results, "bbox")
    if masks is not None:
        objects = [
            {"image_id": int(image), "category_id": int(label), "score": confidence, "segmentation": as_json(mask)}
            for (image, *_, confidence, label), mask in zip(results.tolist(), masks, strict=True)
        ]
        summary |= {f"mask_{name}": value for name, value in _evaluated(truth, objects, "segm")[1].items()}
    precision = np.asarray(evaluation.eval["precision"])[:, :, :, 0, -1]  # any size, 100 boxes
    by_class = zip(class_names, precision.mean((0, 1)).tolist(), strict=True)
    return summary | {f"ap/{name}": ap for name, ap in by_class if ap >= 0}


def _evaluated(truth: Any, results: Any, kind: Any) -> tuple[Any, dict[str, float]]:
    import hotcoco

    evaluation: Any = hotcoco.COCOeval(truth, truth.load_res(results), kind)
    with redirect_stdout(io.StringIO()):
        evaluation.run()
    return evaluation, dict(zip(SCORES, map(float, evaluation.stats), strict=True))


def _records(columns: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
