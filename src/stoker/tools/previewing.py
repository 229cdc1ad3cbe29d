"""Draw original images beside what a model receives of them."""

from dataclasses import replace

import numpy as np
import torch
from lightning.pytorch import LightningModule
from PIL import Image

from stoker import checks
from stoker.datamodules import StokerDataModule
from stoker.datamodules.options import PathLike
from stoker.errors import ConfigError
from stoker.images.fetching import fetch
from stoker.loading.builder import BatchBuilder, Chunk
from stoker.loading.order import shuffled
from stoker.storage import saving, user_path
from stoker.tasks.base import Overlay
from stoker.tools.sheet import SIDE, Cell, draw_sheet
from stoker.transforms import Normalize
from stoker.transforms.pipeline import Pipeline

ENDLESS = 10**9  # epochs, so that a schedule that counts from the end shows its beginning


def preview(
    data: StokerDataModule,
    to: PathLike | None = None,
    split: str | None = None,
    samples: int = 6,
    epochs: int = 5,
    model: LightningModule | None = None,
) -> Image.Image:
    """A sheet with a row for each sample: the original, and then what the model gets of it in each epoch.

    With `Views`, it has the views of the first epoch side by side.

    Those are the finished batches with their normalisation undone, and their labels or boxes. The samples shown are
    mixed with each other, and not with their neighbours in a real run.

    Args:
        to: a PNG file to save it as.
        split: by default the first that the data has. With a model, the one for prediction. Only train is augmented.
        model: one of Stoker's, on the CPU, whose predictions are drawn on the originals in a last column.
    """
    path = None if to is None else user_path(to)
    if path and path.suffix.lower() != ".png":
        raise ConfigError(f"A preview is a PNG, so {path} must end in .png.")
    split = split or (data.split_names[0] if model is None else data.predict_split)
    training, loaders = split in ("train", "arch"), data.loaders
    order, builder = loaders.order(split, loaders.seed, training=training), loaders.builder(split, training=training)
    chosen = shuffled(order.ids, "preview", order.seed)[: checks.integer("preview samples", samples, 1, 100)]
    order = replace(order, ids=chosen, length=len(chosen), shuffle=False, weights=None, repeats=1, groups=None)
    columns = {"original": _originals(data, builder, Chunk(*order.samples(0), [len(chosen)], 0))}
    for epoch in range(checks.integer("preview epochs", epochs, 1, 50) if training else 1):
        chunk = Chunk(*order.samples(epoch), [len(chosen)], epoch)
        phase = loaders.pipelines.schedule.phase(epoch, data.schedule_length or ENDLESS)
        views = _delivered(data, loaders.builder(split, training=training, phase=phase), chunk)
        if builder.pipeline.view is not None:
            columns |= {f"view {number}": cells for number, cells in enumerate(views, 1)}
            break
        columns[f"epoch {epoch}" if training else split] = views[0]
    if model is not None:
        overlays = _predicted(data, split, Chunk(*order.samples(0), [len(chosen)], 0), model)
        columns["predicted"] = [
            Cell(cell.pixels, *each) for cell, each in zip(columns["original"], overlays, strict=True)
        ]
    sheet = draw_sheet(columns)
    if path:
        with saving(path) as draft:
            sheet.save(draft)
    return sheet


def _originals(data: StokerDataModule, builder: BatchBuilder, chunk: Chunk) -> list[Cell]:
    cells, split = [], builder.split
    for fetched in fetch(split.store, chunk.ids, chunk.keys, builder.decoding):
        target = split.target.take(fetched.ids, fetched.values).opened(fetched.sizes)
        overlays = data.contents.task.overlays(target, None, data.class_names, (SIDE, SIDE))
        for sample, pixels, overlay in zip(fetched.ids.tolist(), fetched.whole_images(), overlays, strict=True):
            cells.append(Cell(pixels, overlay.caption or split.store.name(sample), *overlay[1:]))
    return cells


def _delivered(data: StokerDataModule, builder: BatchBuilder, chunk: Chunk) -> list[list[Cell]]:
    """The cells of each view."""
    rendered, count = builder.render(chunk), len(builder.pipelines)
    arrays, _ = builder.form.arrays(rendered)
    [batch] = builder.finish(chunk, tuple(map(torch.from_numpy, (*rendered.views, *arrays))))
    overlays = data.contents.task.overlays(rendered.target, batch[count], data.class_names, rendered.views[0].shape[2:])
    return [
        [Cell(pixels, *overlay) for pixels, overlay in zip(_as_bytes(images, builder.pipeline), overlays, strict=True)]
        for images in batch[:count]
    ]


def _predicted(data: StokerDataModule, split: str, chunk: Chunk, model: LightningModule) -> list[Overlay]:
    builder, was_training = data.loaders.builder(split, training=False, with_ids=True), model.training
    chunk, arrays = builder.build(chunk)
    [batch] = builder.assemble(chunk, builder.finish(chunk, tuple(map(torch.from_numpy, arrays))))
    with torch.inference_mode():
        result = model.eval().predict_step(batch, 0)
    model.train(was_training)
    return data.contents.task.predicted_overlays(result, builder.split, chunk.ids, data.class_names)


def _as_bytes(images: torch.Tensor, pipeline: Pipeline) -> np.ndarray:
    """N x H x W x 3, RGB."""
    values = pipeline.output.as_nchw(images).expand(-1, 3, -1, -1).permute(0, 2, 3, 1).float().clone()
    normalization = next((each for each in pipeline.transforms if isinstance(each, Normalize)), None)
    if normalization:
        values = (values * torch.tensor(normalization.std) + torch.tensor(normalization.mean)) * 255
        values /= pipeline.output.value_range
    elif images.is_floating_point():  # normalised in a way that cannot be undone
        values -= values.amin((1, 2, 3), keepdim=True)
        values *= 255 / values.amax((1, 2, 3), keepdim=True).clamp(min=1e-6)
    return (values.flip(3) if pipeline.output.bgr else values).round().clamp(0, 255).byte().numpy()
