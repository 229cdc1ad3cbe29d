"""What detection loaders deliver. N is the batch size, and A the number of anchors."""

from typing import NamedTuple

import torch
from torch import Tensor


class TrainingBatch(NamedTuple):
    """
    Attributes:
        anchor_boxes: float32 N x A x 4: centre x, centre y, width and height as fractions of the image, not offsets.
        anchor_labels: int64 N x A; 0 is the background.
    """

    images: Tensor
    anchor_boxes: Tensor
    anchor_labels: Tensor

    def concatenated(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """MLPerf's form: images, (N * A) x 4 boxes, N * A labels, and the N + 1 int32 offsets of the images in them."""
        count, anchors = self.anchor_labels.shape
        offsets = torch.arange(count + 1, dtype=torch.int32, device=self.images.device) * anchors
        return self.images, self.anchor_boxes.flatten(0, 1), self.anchor_labels.flatten(), offsets


class TrainingBatchWithIds(NamedTuple):
    images: Tensor
    anchor_boxes: Tensor
    anchor_labels: Tensor
    ids: Tensor

    concatenated = TrainingBatch.concatenated  # type: ignore[misc]


class EvaluationBatch(NamedTuple):
    """
    Attributes:
        image_ids: int64 N, as in the annotations.
        image_sizes: int64 N x 2, the height and width that the annotations refer to.
        boxes: float32 N x M x 4: left, top, right and bottom as fractions of the image. M is the most in this batch.
        labels: int64 N x M; 0 marks padding.
    """

    images: Tensor
    image_ids: Tensor
    image_sizes: Tensor
    boxes: Tensor
    labels: Tensor


class EvaluationBatchWithIds(NamedTuple):
    images: Tensor
    image_ids: Tensor
    image_sizes: Tensor
    boxes: Tensor
    labels: Tensor
    ids: Tensor


class TargetsBatch(NamedTuple):
    """torchvision's form. Each target has `boxes` (float32 M x 4: left, top, right, bottom, in the pixels delivered),
    `labels` (int64 M), `image_id`, `image_size`, and with ids `id`."""

    images: Tensor
    targets: list[dict[str, Tensor]]


BATCHES_WITH_BOXES = (TrainingBatch, TrainingBatchWithIds, EvaluationBatch, EvaluationBatchWithIds, TargetsBatch)
