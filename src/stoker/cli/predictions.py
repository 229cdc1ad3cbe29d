"""Write a classifier's predictions."""

from pathlib import Path

import torch
from torch import Tensor

from stoker.cli.tables import write_csv
from stoker.datamodules import StokerDataModule

HEADER = ("id", "file", "prediction", "predicted_class", "confidence", "label", "labelled_class")


def write_predictions(path: Path, batches: list[dict[str, Tensor]], data: StokerDataModule) -> None:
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
