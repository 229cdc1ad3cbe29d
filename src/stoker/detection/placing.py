"""From what torchvision's detectors return, back to the pixels of the annotations."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from stoker.detection.decoding import Detections
from stoker.errors import ConfigError
from stoker.targets.shapes import Runs, encoded

Output = Mapping[str, Tensor]


class Found(NamedTuple):
    """What a detector has found in some images, on the CPU and in little memory.

    Attributes:
        image_ids: int64, of all those images, also the ones in which it found nothing.
        masks: for each detection its run lengths at the size of the annotations, if the detector gives masks.
    """

    image_ids: Tensor
    detections: Detections
    masks: list[Runs] | None = None

    @classmethod
    def of(cls, result: Any) -> "Found":
        """From a `predict_step`'s result, which for SSD is `Detections`."""
        return cls(result.image_ids.unique(), result) if isinstance(result, Detections) else result

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        has_masks = all(part.masks is not None for part in parts)
        return cls(
            torch.cat([part.image_ids for part in parts]),
            Detections.joined([part.detections for part in parts]),
            [mask for part in parts for mask in part.masks or ()] if has_masks else None,
        )


def place(outputs: Sequence[Output], targets: Sequence[Output]) -> Found:
    """Take a detector's outputs for an evaluation batch back to the original images.

    Args:
        outputs: for each image a dict of `boxes` (D x 4 corners in the pixels delivered), `scores`, `labels`, and
            perhaps `masks` (D x H x W or D x 1 x H x W, from 0 to 1).
        targets: those of the same batch.
    """
    if not targets or len(outputs) != len(targets):
        raise ConfigError(f"Each image needs one output, but there are {len(outputs)} for {len(targets)} images.")
    return Found.joined([_placed(output, target) for output, target in zip(outputs, targets, strict=True)])


def _placed(output: Output, target: Output) -> Found:
    if "image_box" not in target:
        raise ConfigError(
            "These detections cannot be placed on their original images. Score the batches of an evaluation loader, "
            "with no transform that moves their boxes."
        )
    if not isinstance(output, Mapping) or not output.keys() >= {"boxes", "scores", "labels"}:
        raise ConfigError("A detector's output for an image must be a dict with boxes, scores and labels.")
    boxes, scores, labels = (output[key].detach().cpu() for key in ("boxes", "scores", "labels"))
    if boxes.shape != (len(scores), 4) or labels.shape != scores.shape:
        raise ConfigError(f"{len(scores)} scores need as many labels, and boxes of that many x 4, not {boxes.shape}.")
    if not (boxes.isfinite().all() and scores.isfinite().all() and (boxes[:, 2:] >= boxes[:, :2]).all()):
        raise ConfigError("A detector's boxes must be finite corners in pixels: left, top, right and bottom.")
    (origin, end), size = target["image_box"].cpu().double().view(2, 2), target["image_size"].cpu()
    near, far = ((boxes.double().view(-1, 2, 2) - origin) / (end - origin) * size.flip(0)).unbind(1)
    image_id = target["image_id"].cpu().reshape(1)
    detections = Detections(
        image_id.repeat(len(boxes)), torch.cat([near, far - near], 1).float(), scores.float(), labels.long()
    )
    return Found(image_id, detections, _masks(output["masks"], target, len(boxes)) if "masks" in output else None)


def _masks(masks: Tensor, target: Output, count: int) -> list[Runs]:
    (height, width), size = target["size"].tolist(), target["image_size"].tolist()
    masks = masks.detach().squeeze(1) if masks.ndim == 4 else masks.detach()
    if masks.ndim != 3 or len(masks) != count or (count and (masks.shape[1] < height or masks.shape[2] < width)):
        raise ConfigError(f"{count} detections need as many masks of {height} x {width}, not {tuple(masks.shape)}.")
    left, top, right, bottom = target["image_box"].round().long().tolist()
    wholes = (interpolate(mask[None, None, top:bottom, left:right].float(), size, mode="bilinear") for mask in masks)
    return [encoded((whole[0] > 0.5).cpu().numpy())[0] for whole in wholes]
