"""Draw original images beside what a model receives of them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from stoker import checks
from stoker.datamodules import CocoDataModule, StokerDataModule
from stoker.datamodules.photos import PathLike
from stoker.detection.batches import TargetsBatch
from stoker.errors import ConfigError
from stoker.loading.builder import BatchBuilder, Task
from stoker.loading.order import shuffled
from stoker.storage import saving, user_path
from stoker.tools.sheet import Cell, draw_sheet
from stoker.transforms import Normalize
from stoker.transforms.pipeline import Pipeline


class _Boxes(NamedTuple):
    corners: np.ndarray  # M x 4, as fractions
    labels: np.ndarray


def preview(
    data: StokerDataModule, to: PathLike | None = None, split: str | None = None, samples: int = 6, epochs: int = 5
) -> Image.Image:
    """A sheet with a row for each sample: the original, and then what the model gets of it in each epoch.

    Those are the finished batches with their normalisation undone, and their labels or boxes. The samples shown are
    mixed with each other, and not with their neighbours in a real run.

    Args:
        to: a PNG file to save it as.
        split: by default the first that the data has. Only train is augmented.
    """
    path = None if to is None else user_path(to)
    if path and path.suffix.lower() != ".png":
        raise ConfigError(f"A preview is a PNG, so {path} must end in .png.")
    split = split or data.split_names[0]
    training, (source, ids) = split in ("train", "arch"), data.samples(split)
    order, builder = data.order(split, training=training), data.builder(split, training=training)
    chosen = shuffled(ids, "preview", order.seed)[: checks.integer("preview samples", samples, 1, 100)]
    order = replace(order, ids=chosen, length=len(chosen), shuffle=False, weights=None)
    columns = {}
    for epoch in range(checks.integer("preview epochs", epochs, 1, 50) if training else 1):
        task, built = builder[Task(*order.samples(epoch), [len(chosen)], epoch)]
        (batch,) = builder.assemble(task, builder.finish(task, tuple(map(torch.from_numpy, built))))
        columns[f"epoch {epoch}" if training else split] = list(_cells(data, builder, batch))
    originals = [_original(data, builder, source.whole_image(sample), sample) for sample in chosen.tolist()]
    sheet = draw_sheet({"original": originals} | columns)
    if path:
        with saving(path) as draft:
            sheet.save(draft)
    return sheet


def _original(data: StokerDataModule, builder: Any, pixels: np.ndarray, sample: int) -> Cell:
    if not isinstance(data, CocoDataModule):
        return Cell(pixels, _caption(data, torch.tensor(builder.source.labels[sample])), [])
    targets = builder.targets.of_images(np.array([sample]))
    return Cell(pixels, builder.source.file_name(sample), _named(data, _Boxes(targets.corners, targets.labels)))


def _cells(data: StokerDataModule, builder: BatchBuilder, batch: Any) -> Iterator[Cell]:
    for row, pixels in enumerate(_as_bytes(batch[0], builder.pipeline)):
        if isinstance(data, CocoDataModule):
            yield Cell(pixels, "", _named(data, _boxes(batch, row, pixels.shape[:2])))
        else:
            yield Cell(pixels, _caption(data, batch[1][row]), [])


def _as_bytes(images: torch.Tensor, pipeline: Pipeline) -> np.ndarray:
    """N x H x W x 3, RGB."""
    values = pipeline.output.as_nchw(images).permute(0, 2, 3, 1).float()
    normalization = next((each for each in pipeline.transforms if isinstance(each, Normalize)), None)
    if normalization:
        values = (values * torch.tensor(normalization.std) + torch.tensor(normalization.mean)) * 255
        values /= pipeline.output.value_range
    elif images.is_floating_point():  # normalised in a way that cannot be undone
        values -= values.amin((1, 2, 3), keepdim=True)
        values *= 255 / values.amax((1, 2, 3), keepdim=True).clamp(min=1e-6)
    return (values.flip(3) if pipeline.output.bgr else values).round().clamp(0, 255).byte().numpy()


def _caption(data: StokerDataModule, label: torch.Tensor) -> str:
    if label.ndim == 0:
        return data.class_names[int(label)] if label >= 0 else ""
    classes = label.argsort(descending=True)[: label.count_nonzero()].tolist()
    return "\n".join(f"{label[each]:.0%} {data.class_names[each]}" for each in classes)


def _boxes(batch: Any, row: int, size: tuple[int, ...]) -> _Boxes:
    if isinstance(batch, TargetsBatch):
        return _Boxes(batch.targets[row]["boxes"].numpy() / (size[::-1] * 2), batch.targets[row]["labels"].numpy())
    if hasattr(batch, "boxes"):
        real = batch.labels[row] > 0
        return _Boxes(batch.boxes[row, real].numpy(), batch.labels[row, real].numpy())
    labels = batch.anchor_labels[row]
    matched = np.unique(np.column_stack([batch.anchor_boxes[row], labels])[labels.numpy() > 0], axis=0)
    centres, halves = matched[:, :2], matched[:, 2:4] / 2
    return _Boxes(np.column_stack([centres - halves, centres + halves]), matched[:, 4].astype(np.int64))


def _named(data: StokerDataModule, boxes: _Boxes) -> list[tuple[list[float], int, str]]:
    pairs = zip(boxes.corners.tolist(), boxes.labels.tolist(), strict=True)
    return [(corners, label, data.class_names[label - 1]) for corners, label in pairs]
