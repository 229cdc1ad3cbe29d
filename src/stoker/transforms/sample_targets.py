"""Hand one image's boxes or mask to a user's callable, in torchvision's or albumentations' form, and take them back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from stoker.errors import ConfigError
from stoker.targets.base import Field, starts_of
from stoker.targets.boxes import Boxes
from stoker.targets.masks import DrawnMasks
from stoker.targets.shapes import Shapes, encoded

# `mask` (H x W); or `boxes` (M x 4 corners in pixels), `labels`, and perhaps `masks` (M x H x W).
Sample = dict[str, np.ndarray]


def samples_of(target: Field, size: tuple[int, int]) -> Iterator[Sample]:
    if isinstance(target, DrawnMasks):
        yield from ({"mask": mask} for mask in target.values)
        return
    assert isinstance(target, Boxes)
    for start, stop in pairwise(target.starts.tolist()):
        corners = (target.corners[start:stop] * (size[::-1] * 2)).astype(np.float32)
        sample: Sample = {"boxes": corners, "labels": target.labels[start:stop].copy()}
        if target.shapes is not None:
            sample["masks"] = target.shapes.take(np.arange(start, stop)).dense(size)
        yield sample


def example(kind: str, size: tuple[int, int]) -> Sample:
    """For a trial of a callable."""
    if kind == "masks":
        return {"mask": np.zeros(size, np.int16)}
    return {"boxes": np.array([[0, 0, size[1], size[0]]], np.float32), "labels": np.ones(1, np.int64)}


def field_of(samples: Sequence[Sample], before: Field, size: tuple[int, int]) -> Field:
    """The field that takes the place of `before`, for images that now have this size."""
    for sample in samples:
        counts = {len(sample[key]) for key in sample if key != "mask"}
        shapes = {sample[key].shape[-2:] for key in sample if key.startswith("mask") and len(sample[key])}
        if len(counts) > 1 or not shapes <= {size}:
            raise ConfigError("A PerSample gave boxes, labels and masks that do not fit each other or their image.")
    if isinstance(before, DrawnMasks):
        return replace(before, values=np.stack([sample["mask"] for sample in samples]).astype(np.int16))
    assert isinstance(before, Boxes)
    corners = np.concatenate([sample["boxes"].reshape(-1, 4) for sample in samples]) / (size[::-1] * 2)
    masks = (shape for sample in samples for shape in encoded(sample["masks"]))
    boxes = replace(
        before,
        corners=corners.clip(0, 1),
        labels=np.concatenate([sample["labels"] for sample in samples]).astype(np.int64),
        starts=starts_of(np.array([len(sample["labels"]) for sample in samples])),
        visible=np.ones(len(corners)),  # which a callable does not tell
        shapes=None if before.shapes is None else Shapes.of(masks),
    )
    return boxes.still_seen()


def call_as_torchvision(
    transform: Callable[..., Any], image: Any, sample: Sample, size: tuple[int, int]
) -> tuple[Any, Sample]:
    """`transform(image, target)`, where the target is a `Mask`, or a dict as torchvision's detectors take."""
    from torchvision import tv_tensors

    target: Any = {key: torch.from_numpy(values) for key, values in sample.items()}
    if "mask" in sample:
        image, mask = _pair(transform, transform(image, tv_tensors.Mask(target["mask"])))
        return image, {"mask": np.asarray(mask)}
    target["boxes"] = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=size)
    if "masks" in target:
        target["masks"] = tv_tensors.Mask(target["masks"])
    image, target = _pair(transform, transform(image, target))
    layout = getattr(getattr(target["boxes"], "format", None), "name", "XYXY")
    if layout != "XYXY":
        raise ConfigError(f"{transform!r} gave its boxes as {layout}. Leave them as XYXY, and set target_format.")
    return image, {key: np.asarray(target[key]) for key in sample}


def call_as_albumentations(transform: Callable[..., Any], image: np.ndarray, sample: Sample) -> tuple[Any, Sample]:
    """It is given each box's place as its label, as it drops boxes and their labels but not their masks."""
    if "boxes" not in sample:
        result = transform(image=image, **sample)
        return result["image"], {key: np.asarray(result[key]) for key in sample}
    masks = {"masks": sample["masks"]} if len(sample.get("masks", ())) else {}
    result = transform(image=image, bboxes=sample["boxes"], labels=np.arange(len(sample["labels"])), **masks)
    kept = np.asarray(result["labels"]).astype(np.int64)
    moved = {"boxes": np.asarray(result["bboxes"], np.float32), "labels": sample["labels"][kept]}
    if "masks" in sample:
        moved["masks"] = np.asarray(result["masks"])[kept] if masks else sample["masks"]
    return result["image"], moved


def _pair(transform: object, result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ConfigError(f"{transform!r} is given an image and its target, and must give both back.")
    return result[0], result[1]
