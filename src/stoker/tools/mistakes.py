"""Write a classifier's confusion matrix, and a sheet of its worst mistakes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from stoker.datamodules import StokerDataModule
from stoker.images.fetching import fetch
from stoker.loading.loader import Loader
from stoker.models.base import from_all_ranks
from stoker.storage import replacing
from stoker.tables import write_csv
from stoker.tools.sheet import Cell, draw_matrix, draw_rows, thumbnail

CLASSES_LISTED, CLASSES_DRAWN = 2000, 40  # of more, those that are confused most
MISTAKES_SHOWN = 24


class Guesses(NamedTuple):
    """For some samples, the predicted labels and the confidence in those."""

    ids: np.ndarray
    labels: np.ndarray
    confidences: np.ndarray


class Mistakes(Callback):
    """For one call of `validate` or `test`, with a model whose steps return their logits as N x classes."""

    def __init__(self, data: StokerDataModule, folder: Path) -> None:
        self._data, self._folder = data, folder
        self._best: dict[int, list[tuple[Tensor, Tensor]]] = defaultdict(list)  # by loader

    def on_validation_batch_end(
        self, trainer: Trainer, model: LightningModule, outputs: Any, batch: Any, index: int, dataloader_idx: int = 0
    ) -> None:
        has_rows = isinstance(outputs, Tensor) and outputs.ndim == 2 and self._data.task_name == "classification"
        if has_rows and outputs.shape[1] == self._data.num_classes:
            self._best[dataloader_idx].append(outputs.float().softmax(1).max(1))

    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]

    def on_validation_end(self, trainer: Trainer, model: LightningModule) -> None:
        given: Any = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        loaders: list[Loader] = given if isinstance(given, list) else [given]
        for place, batches in self._best.items():
            own = [
                Guesses(ids, labels.cpu().numpy(), confidences.cpu().numpy())
                for ids, (confidences, labels) in zip(loaders[place].stream.plain.batch_ids(), batches, strict=False)
                if len(ids) == len(labels)
            ]
            if (parts := from_all_ranks(own, trainer)) and trainer.is_global_zero:
                self._write(loaders[place].name, Guesses(*map(np.concatenate, zip(*parts, strict=True))))

    on_test_end = on_validation_end  # type: ignore[assignment]

    def _write(self, name: str, guesses: Guesses) -> None:
        split, names = self._data.contents.samples(name), self._data.class_names
        truth = split.target.strata()[guesses.ids]
        shown, counts = _confusion(truth, guesses.labels, names, CLASSES_LISTED)
        rows = ([each, *row] for each, row in zip(shown, counts.tolist(), strict=True))
        write_csv(self._folder / f"confusion_{name}.csv", ["true class", *shown], rows)
        with replacing(self._folder / f"confusion_{name}.png") as draft:
            draw_matrix(*_confusion(truth, guesses.labels, names, CLASSES_DRAWN)).save(draft)

        order = np.lexsort((guesses.ids, -guesses.confidences))
        worst = order[(guesses.labels != truth)[order]][:MISTAKES_SHOWN]
        ids, cells = guesses.ids[worst], []
        groups = fetch(split.store, ids, np.zeros(len(ids), np.uint64), self._data.contents.decoding(split))
        for row, pixels in zip(worst, (each for group in groups for each in group.whole_images()), strict=True):
            lines = (
                f"is {names[truth[row]]}",
                f"{guesses.confidences[row]:.0%} {names[guesses.labels[row]]}",
                split.store.name(int(guesses.ids[row])).rpartition("/")[2],
            )
            cells.append(Cell(thumbnail(pixels), "\n".join(lines), (), None))
        with replacing(self._folder / f"mistakes_{name}.png") as draft:
            draw_rows(cells, "The surest mistakes" if cells else "No mistakes").save(draft)


def _confusion(truth: np.ndarray, guesses: np.ndarray, names: Sequence[str], most: int) -> tuple[list[str], np.ndarray]:
    """The names of at most so many classes, and how often each was taken for each."""
    is_wrong = truth != guesses
    involved = np.bincount(np.concatenate([truth[is_wrong], guesses[is_wrong]]), minlength=len(names))
    kept = np.sort(np.argsort(-involved, kind="stable")[:most])
    places = np.full(len(names), len(kept))
    places[kept] = np.arange(len(kept))
    counts = np.zeros((len(kept) + 1,) * 2, np.int64)
    np.add.at(counts, (places[truth], places[guesses]), 1)
    return [names[label] for label in kept], counts[:-1, :-1]
