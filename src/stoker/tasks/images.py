"""The tasks that have one target for a whole image: a class, several classes, numbers, or none."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stoker.errors import ConfigError
from stoker.formats.dataset import Dataset, Split
from stoker.loading.builder import Batch, Chunk, Notes, Rendered, WithExactTargets
from stoker.tables import write_csv
from stoker.targets.base import Field, Ids
from stoker.tasks.base import Findings, Overlay, Task
from stoker.transforms.pipeline import Pipeline

ROWS_AT_ONCE = 4096
SAMPLES_FOR_SCALE = 256


@dataclass(frozen=True)
class ImageBatches:
    """A batch is (images, targets), then a dict of the columns if there are any, and then perhaps the ids."""

    num_classes: int  # or 0, if nothing is mixed or there are no labels
    has_exact_targets: bool = False
    has_rows_for_samples = True

    def arrays(self, rendered: Rendered) -> tuple[list[np.ndarray], Notes]:
        arrays, notes = [rendered.target.dense()], {}
        for name, column in rendered.columns.items():
            values = column.dense()
            is_text = values.dtype.kind == "U"
            notes[name] = values.tolist() if is_text else []
            if not is_text:
                arrays.append(values)
        return arrays, notes

    def soft(self, targets: Tensor, smoothing: float) -> Tensor:
        if targets.is_floating_point():
            if smoothing and self.has_exact_targets:
                raise ConfigError("label_smoothing is for classes, and these targets are numbers. Leave it unset.")
            return targets * (1 - smoothing) + smoothing / 2 if smoothing else targets
        shape, spread = (len(targets), self.num_classes), smoothing / max(self.num_classes, 1)
        rows = torch.full(shape, spread, dtype=torch.float32, device=targets.device)
        if not self.num_classes:
            return rows
        return rows.scatter_(
            1, targets.clamp(min=0)[:, None], (targets >= 0).float()[:, None] * (1 - smoothing) + spread
        )

    def assemble(self, chunk: Chunk, batches: list[Batch]) -> Sequence[object]:
        assembled = self._with_columns(chunk, chunk.notes, batches) if chunk.notes else batches
        return list(map(WithExactTargets, assembled)) if self.has_exact_targets else assembled

    def _with_columns(self, chunk: Chunk, notes: Notes, batches: list[Batch]) -> Sequence[tuple[object, ...]]:
        assembled = []
        for (images, targets, *rest), (start, stop) in zip(batches, chunk.bounds, strict=True):
            columns = {name: texts[start:stop] if texts else rest.pop(0) for name, texts in notes.items()}
            assembled.append((images, targets, columns, *rest))
        return assembled


class ImageTask(Task):
    """What these tasks share."""

    def form(self, pipeline: Pipeline, *, training: bool, with_ids: bool, num_classes: int) -> ImageBatches:
        return ImageBatches(num_classes)

    def model_argument(self, name: str, train: Callable[[], Split]) -> object:
        return self.name if name == "task" else None

    def overlays(
        self, target: Field, finished: Tensor | None, names: Sequence[str], size: tuple[int, int]
    ) -> list[Overlay]:
        rows = torch.from_numpy(target.dense()) if finished is None else finished
        return [Overlay(self._caption(row, names)) for row in rows]

    def predicted_overlays(self, result: Any, split: Split, ids: Ids, names: Sequence[str]) -> list[Overlay]:
        rows = result["prediction"]
        return [
            Overlay(self._caption((row > 0.5).float() if self.name == "multilabel" else row, names)) for row in rows
        ]

    def _caption(self, row: Tensor, names: Sequence[str]) -> str:
        if row.ndim == 0:
            return names[int(row)] if row >= 0 else ""
        classes = row.argsort(descending=True, stable=True)[: row.count_nonzero()].tolist()
        return "\n".join(f"{row[each]:.0%} {names[each]}" for each in classes)

    def write_predictions(
        self, folder: Path, batches: list[Any], split: Split, names: Sequence[str], stored: Dataset
    ) -> None:
        """One row for each sample, in the order of the ids."""
        columns = {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}
        order = columns["id"].argsort()
        ids = columns.pop("id")[order].tolist()
        cells = self._prediction_rows({key: column[order] for key, column in columns.items()}, names)
        rows = ((sample, split.store.name(sample), *row) for sample, row in zip(ids, cells, strict=True))
        write_csv(folder / "predictions.csv", ("id", "file", *self._prediction_header(names)), rows)

    def _prediction_header(self, names: Sequence[str]) -> Sequence[str]:
        return "prediction", "predicted_class", "confidence", "label", "labelled_class"

    def _prediction_rows(self, columns: dict[str, Tensor], names: Sequence[str]) -> Iterable[Sequence[object]]:
        """Unlabelled samples leave the last two cells empty."""
        values = (columns[key].tolist() for key in ("prediction", "confidence", "label"))
        for guess, confidence, label in zip(*values, strict=True):
            truth = (label, names[label]) if label >= 0 else (None, None)
            yield guess, names[guess], round(confidence, 6), *truth


class Classification(ImageTask):
    name, default_metric = "classification", "val/acc"

    def inspect(self, split: Split, names: Sequence[str]) -> Findings:
        labels = split.target.take(split.ids).dense()
        counts = np.bincount(labels[labels >= 0], minlength=len(names)).tolist()
        return Findings(class_counts=dict(zip(names, counts, strict=True)))


class Unlabelled(ImageTask):
    name, default_metric = "unlabelled", "val/loss"
    why_no_class_weights = "the images have no classes"

    def inspect(self, split: Split, names: Sequence[str]) -> Findings:
        return Findings()


class MultiLabel(ImageTask):
    name, default_metric = "multilabel", "val/map"

    def _caption(self, row: Tensor, names: Sequence[str]) -> str:
        return super()._caption(row, names).replace("100% ", "").replace("\n", ", ")

    def inspect(self, split: Split, names: Sequence[str]) -> Findings:
        parts = np.array_split(split.ids, len(split.ids) // ROWS_AT_ONCE + 1)
        counts = np.sum([np.count_nonzero(split.target.take(part).dense(), 0) for part in parts], 0).tolist()
        return Findings(class_counts=dict(zip(names, counts, strict=True)))

    def _prediction_header(self, names: Sequence[str]) -> Sequence[str]:
        return "predicted_classes", "labelled_classes", *(f"confidence {name}" for name in names)

    def _prediction_rows(self, columns: dict[str, Tensor], names: Sequence[str]) -> Iterable[Sequence[object]]:
        def listed(present: Tensor) -> str:
            return "|".join(names[label] for label in present.nonzero().flatten().tolist())

        for confidences, truth in zip(columns["prediction"], columns["label"], strict=True):
            rounded = (round(value, 6) for value in confidences.tolist())
            yield listed(confidences > 0.5), listed(truth > 0) if truth.ndim else None, *rounded


class Regression(ImageTask):
    name, default_metric = "regression", "val/mae"
    why_no_class_weights = "the targets are numbers, not classes"

    def form(self, pipeline: Pipeline, *, training: bool, with_ids: bool, num_classes: int) -> ImageBatches:
        return ImageBatches(0, has_exact_targets=True)

    def model_argument(self, name: str, train: Callable[[], Split]) -> object:
        return self._scale(train()) if name == "target_scale" else super().model_argument(name, train)

    def _scale(self, split: Split) -> list[list[float]]:
        """The mean and the deviation of each number, from a sample of the train split."""
        ids = split.ids[:: max(1, len(split.ids) // SAMPLES_FOR_SCALE)]
        values = split.target.take(ids, split.store.values_of(ids.tolist())).dense().astype(np.float64)
        return [values.mean(0).tolist(), np.where(values.std(0) > 0, values.std(0), 1).tolist()]

    def _caption(self, row: Tensor, names: Sequence[str]) -> str:
        return (
            ", ".join(f"{name} {value:.4g}" for name, value in zip(names, row.tolist(), strict=True))
            if row.ndim
            else ""
        )

    def inspect(self, split: Split, names: Sequence[str]) -> Findings:
        columns = zip(names, split.target.take(split.ids).dense().T, strict=True)
        return Findings(
            ranges={name: (float(each.min()), float(each.mean()), float(each.max())) for name, each in columns}
        )

    def _prediction_header(self, names: Sequence[str]) -> Sequence[str]:
        return [f"{kind} {name}" for kind in ("predicted", "true") for name in names]

    def _prediction_rows(self, columns: dict[str, Tensor], names: Sequence[str]) -> Iterable[Sequence[object]]:
        for predicted, truth in zip(columns["prediction"], columns["label"], strict=True):
            values = torch.cat([predicted, truth.float()]) if truth.ndim else predicted
            yield [float(f"{value:.7g}") for value in values.tolist()] + [None] * (2 * len(names) - len(values))


IMAGE_TASKS: dict[str, Task] = {task.name: task() for task in (Classification, MultiLabel, Regression, Unlabelled)}
