"""Segmentation: a class for each pixel."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from stoker.errors import ConfigError
from stoker.formats.dataset import Dataset, Split
from stoker.images.decoding import Decoding, open_image
from stoker.images.fetching import naming
from stoker.plans import Plan
from stoker.storage import replacing
from stoker.targets.base import Field, Ids
from stoker.targets.masks import DrawnMasks, Masks, masks_in
from stoker.tasks.base import Findings, Overlay, Task
from stoker.tasks.images import ImageBatches
from stoker.transforms.draws import Draws
from stoker.transforms.pipeline import Pipeline
from stoker.transforms.scaling import Letterbox


def narrowed(labels: np.ndarray) -> np.ndarray:
    """As uint8, or as uint16 if they need that."""
    return labels.astype(np.uint8 if labels.max() < 256 else np.uint16)


def as_png(labels: np.ndarray) -> bytes:
    """H x W labels as a grey PNG, of 16 bits if they need that."""
    file = io.BytesIO()
    Image.fromarray(narrowed(labels)).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _from_png(png: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(png)))


@dataclass(frozen=True, kw_only=True)
class Segmentation(Task):
    """`placing` is the geometry of evaluation, by which predictions go back to their images."""

    name, default_metric = "segmentation", "val/miou"

    ignore_index: int
    placing: Letterbox
    decoding: Decoding

    def prepare(self, split: Split, name: str) -> Split:
        if split.target.task != self.name:
            return split
        return split.changed(target=split.target.changed_by(partial(_ignoring, self.ignore_index)))

    def form(self, pipeline: Pipeline, *, training: bool, with_ids: bool, num_classes: int) -> ImageBatches:
        return ImageBatches(0)

    def model_argument(self, name: str, train: Any) -> object:
        return self.ignore_index if name == "ignore_index" else None

    def image_part(self, image_size: Sequence[int]) -> tuple[slice, slice]:
        """The rows and columns of an evaluation output that show an image of this size."""
        plan = Plan.whole(np.array([image_size]))
        self.placing.place(plan, Draws(np.zeros(1, np.uint64), ""))
        left, top, right, bottom = np.rint(plan.image_boxes[0]).astype(np.int64).tolist()
        return slice(top, bottom), slice(left, right)

    def overlays(
        self, target: Field, finished: Tensor | None, names: Sequence[str], size: tuple[int, int]
    ) -> list[Overlay]:
        if isinstance(target, Masks | DrawnMasks):
            masks = map(target.whole, range(len(target))) if isinstance(target, Masks) else target.values
            return [self._overlay(mask, names) for mask in masks]
        return [Overlay()] * len(target)

    def predicted_overlays(self, result: Any, split: Split, ids: Ids, names: Sequence[str]) -> list[Overlay]:
        pairs = zip(ids.tolist(), map(_from_png, result["mask"]), strict=True)
        return [self._overlay(np.asarray(self.at_own_size(split, *pair)).astype(np.int64), names) for pair in pairs]

    def _overlay(self, mask: np.ndarray, names: Sequence[str]) -> Overlay:
        labels, areas = np.unique(mask[mask != self.ignore_index], return_counts=True)
        caption = ", ".join(names[label] for label in labels[areas.argsort()[::-1]])
        return Overlay(caption, colours=np.where(mask == self.ignore_index, -1, mask))

    def inspect(self, split: Split, names: Sequence[str]) -> Findings:
        """It counts the images that each class is in."""
        masks = masks_in(split.target).take(split.ids)
        images = np.arange(len(masks)).repeat(np.diff(masks.starts))
        pairs = np.unique((images * len(names) + masks.labels)[masks.labels >= 0])
        counts = np.bincount(pairs % len(names), minlength=len(names))
        if masks.background >= 0:
            counts[masks.background] = len(masks)
        return Findings(class_counts=dict(zip(names, counts.tolist(), strict=True)))

    def write_predictions(
        self, folder: Path, batches: list[Any], split: Split, names: Sequence[str], stored: Dataset
    ) -> None:
        """A PNG of labels for each image, at its size and under its name, and the classes by label."""
        home = folder / "predictions"
        for batch in batches:
            for sample, mask in zip(batch["id"].tolist(), batch["mask"], strict=True):
                parts = [part for part in PurePosixPath(split.store.name(sample)).parts if part not in ("/", "..")]
                path = home.joinpath(*parts[:-1], f"{parts[-1]}.png")
                path.parent.mkdir(parents=True, exist_ok=True)
                with replacing(path) as draft:
                    self.at_own_size(split, sample, _from_png(mask)).save(draft, "PNG")
        with replacing(home / "classes.txt") as draft:
            draft.write_text("".join(f"{name}\n" for name in names), "utf-8")

    def at_own_size(self, split: Split, sample: int, labels: np.ndarray) -> Image.Image:
        """From the `narrowed` labels (H x W) of an evaluation output."""
        with naming(split.store, sample):
            size = open_image(split.store.read(sample), self.decoding).size
        return Image.fromarray(labels[self.image_part(size)]).resize(size[::-1], Image.Resampling.NEAREST)


def _ignoring(ignore_index: int, masks: Masks) -> Masks:
    if 0 <= ignore_index < len(masks.class_names):
        raise ConfigError(f"ignore_index={ignore_index} is the label of a class. Set ignore_index=-1.")
    return replace(masks, ignore_index=ignore_index)
