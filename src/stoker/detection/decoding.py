"""Between boxes and SSD's offsets, and from a model's outputs to detections."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

CENTRE_SCALE, SIZE_SCALE = 0.1, 0.2


class Detections(NamedTuple):
    """D detections, on the CPU.

    Attributes:
        image_ids: int64 D.
        boxes: float32 D x 4: left, top, width and height in the annotations' pixels. They may overhang.
        scores: float32 D.
        labels: int64 D, from 1.
    """

    image_ids: Tensor
    boxes: Tensor
    scores: Tensor
    labels: Tensor

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*map(torch.cat, zip(*parts, strict=True)))


def to_offsets(boxes: Tensor, anchors: Tensor) -> Tensor:
    """What SSD regresses, from boxes and anchors (... x 4: centre and size)."""
    centres = (boxes[..., :2] - anchors[..., :2]) / anchors[..., 2:] / CENTRE_SCALE
    return torch.cat([centres, (boxes[..., 2:] / anchors[..., 2:]).log() / SIZE_SCALE], -1)


def decode(
    offsets: Tensor,
    logits: Tensor,
    anchors: Tensor,
    image_ids: Tensor,
    image_sizes: Tensor,
    *,
    min_score: float = 0.05,
    nms_iou: float = 0.5,
    max_detections: int = 200,
) -> Detections:
    """Each class's best boxes go through NMS, and then each image keeps its best.

    Args:
        offsets: N x A x 4.
        logits: N x A x (1 + classes).
        anchors: A x 4, on their device.
        image_ids, image_sizes: those of the evaluation batch.
    """
    from torchvision.ops import batched_nms  # takes a second, which loading data should not pay

    offsets = offsets.float()
    centres = offsets[..., :2] * CENTRE_SCALE * anchors[:, 2:] + anchors[:, :2]
    halves = (offsets[..., 2:] * SIZE_SCALE).clamp(max=10).exp() * anchors[:, 2:] / 2
    scores, best = logits.float().softmax(2).transpose(1, 2)[:, 1:].topk(min(max_detections, len(anchors)))
    device = offsets.device if offsets.is_cuda else "cpu"  # torchvision has no NMS in float64 for other accelerators
    corners = torch.cat([centres - halves, centres + halves], 2)
    corners, scores, best, image_sizes = (part.to(device) for part in (corners, scores, best, image_sizes))
    found = []
    for row, (image_id, size) in enumerate(zip(image_ids.tolist(), image_sizes, strict=True)):
        classes, ranks = (scores[row] > min_score).nonzero(as_tuple=True)
        boxes, confidence = corners[row, best[row, classes, ranks]], scores[row, classes, ranks]
        finite = boxes.isfinite().all(1)  # a run that has diverged
        boxes, confidence, classes = boxes[finite], confidence[finite], classes[finite]
        # In float64, as torchvision keeps the classes apart by shifting their boxes, which would cost digits.
        kept = batched_nms(boxes.double(), confidence.double(), classes, nms_iou)[:max_detections]
        near, far = (boxes[kept].view(-1, 2, 2) * size.flip(0)).unbind(1)
        labels = classes[kept] + 1
        found.append(
            Detections(torch.full_like(labels, image_id), torch.cat([near, far - near], 1), confidence[kept], labels)
        )
    return Detections(*(column.cpu() for column in Detections.joined(found)))
