"""Write predictions: a classifier's as CSV, a detector's as COCO results."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stoker.cli.tables import write_csv
from stoker.datamodules import CocoDataModule, StokerDataModule
from stoker.detection import Detections
from stoker.storage import replacing

HEADER = ("id", "file", "prediction", "predicted_class", "confidence", "label", "labelled_class")


def write_predictions(folder: Path, batches: list[Any], data: StokerDataModule) -> None:
    if isinstance(data, CocoDataModule):
        _write_detections(folder / "predictions.json", Detections.joined(batches), data)
    else:
        _write_classes(folder / "predictions.csv", batches, data)


def _write_detections(path: Path, detections: Detections, data: CocoDataModule) -> None:
    """By image id, and then from the best. The file's name is added, as a folder of images has no ids of its own."""
    categories, order = data.inverse_label_map, detections.image_ids.argsort(stable=True)
    files = data.image_files(data.predict_split)
    results = (
        {
            "image_id": image_id,
            "category_id": categories[label],
            "bbox": [round(value, 3) for value in box],
            "score": round(score, 8),
            "file_name": files[image_id],
        }
        for image_id, box, score, label in zip(*(column[order].tolist() for column in detections), strict=True)
    )
    with replacing(path) as draft, draft.open("w") as file:
        file.write("[")
        file.writelines(f"{',' * bool(number)}\n{json.dumps(result)}" for number, result in enumerate(results))
        file.write("\n]\n")


def _write_classes(path: Path, batches: list[dict[str, Tensor]], data: StokerDataModule) -> None:
    """One row for each sample, in the order of the ids. Unlabelled samples leave the last two columns empty."""
    columns = (
        torch.cat([batch[key] for batch in batches]).tolist() for key in ("id", "prediction", "confidence", "label")
    )
    names = data.class_names
    rows = (
        (
            sample,
            data.file_name(sample, data.predict_split),
            guess,
            names[guess],
            round(confidence, 6),
            *((label, names[label]) if label >= 0 else (None, None)),
        )
        for sample, guess, confidence, label in sorted(zip(*columns, strict=True))
    )
    write_csv(path, HEADER, rows)
