"""Training and scoring of SSD."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, smooth_l1_loss

from stoker import checks
from stoker.detection import Anchors, Detections, decode, to_offsets
from stoker.errors import ConfigError
from stoker.models.base import StokerModule, from_all_ranks, model_input, validated_split
from stoker.models.optimization import Optimization
from stoker.models.ssd_network import SSDNetwork
from stoker.models.timm_models import check_is_built_in

NEGATIVES_PER_POSITIVE = 3


def ssd_loss(offsets: Tensor, logits: Tensor, target_offsets: Tensor, labels: Tensor) -> Tensor:
    """The mean over N images, each divided by its number of positive anchors, with the hardest negatives mined."""
    positive = labels > 0
    positives = positive.sum(1)
    box_losses = smooth_l1_loss(offsets.float(), target_offsets, reduction="none").sum(2)
    class_losses = cross_entropy(logits.float().transpose(1, 2), labels, reduction="none")
    ranks = class_losses.detach().masked_fill(positive, -1).argsort(1, descending=True).argsort(1)
    counted = positive | (ranks < NEGATIVES_PER_POSITIVE * positives[:, None])
    return ((box_losses * positive + class_losses * counted).sum(1) / positives.clamp(min=1)).mean()


class SSD(StokerModule):
    """Logs COCO's scores, as fractions, and each class's AP under `val/` and `test/`. It needs a `CocoDataModule`.

    Args:
        num_classes: not counting the background.
        anchors: the `table` of the data's anchors. By default SSD300's.
        backbone: a timm model, which is used up to its features at a sixteenth of the resolution.
        width: of the blocks after it.
        min_score, nms_iou, max_detections: for `stoker.detection.decode`.
        lr, optimization: the arguments of `Optimization`.
    """

    tasks = ("detection",)

    def __init__(
        self,
        num_classes: int,
        anchors: Mapping[str, Any] | None = None,
        backbone: str = "resnet34",
        pretrained: bool = False,
        width: int = 256,
        min_score: float = 0.05,
        nms_iou: float = 0.5,
        max_detections: int = 200,
        lr: float = 2.5e-3,
        **optimization: Any,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.anchors = checks.settings("anchors", anchors, Anchors) if anchors else Anchors.for_size(300)
        self.network = SSDNetwork(
            backbone,
            checks.flag("pretrained", pretrained),
            self.anchors,
            checks.integer("num_classes", num_classes, 1),
            checks.integer("width", width, 1),
        )
        self.decoding: dict[str, Any] = {
            "min_score": checks.number("min_score", min_score, 0, 1),
            "nms_iou": checks.number("nms_iou", nms_iou, 0, 1),
            "max_detections": checks.integer("max_detections", max_detections, 1),
        }
        self.optimization = Optimization.for_model(self, optimization | {"lr": lr})
        self._anchor_boxes = torch.from_numpy(self.anchors.boxes)  # no buffer, which true half precision would round
        self._seen: dict[str, list[tuple[Tensor, Detections]]] = defaultdict(list)

    @property
    def class_head(self) -> str:
        """Where the weights that depend on the classes are."""
        return "network.class_heads."

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.network(images.to(self.dtype))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        if getattr(getattr(batch, "anchor_labels", None), "shape", ())[1:] != (len(self.anchors),):
            raise ConfigError(
                f"SSD needs boxes matched to its {len(self.anchors)} anchors. Use data=coco with match=true."
            )
        targets = to_offsets(batch.anchor_boxes.float().clamp(min=1e-6), self._anchors_on_device())
        offsets, logits = self(model_input(self, batch.images))
        loss = ssd_loss(offsets, logits, targets, batch.anchor_labels)
        self.log_loss("train/loss", loss, len(batch.images))
        return loss

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._collect(batch, validated_split(self.trainer, dataloader_idx))

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._collect(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int = 0) -> Detections:
        offsets, logits = self(model_input(self, batch.images))
        return decode(offsets, logits, self._anchors_on_device(), batch.image_ids, batch.image_sizes, **self.decoding)

    def on_validation_epoch_start(self) -> None:
        self._seen.clear()  # of a pass that was interrupted

    on_test_epoch_start = on_validation_epoch_start

    def on_validation_epoch_end(self) -> None:
        self._score()

    def on_test_epoch_end(self) -> None:
        self._score()

    def configure_optimizers(self) -> Any:
        return self.optimization.for_trainer(self.parameters(), self.trainer)

    @classmethod
    def saved_arguments(cls, checkpoint: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
        arguments = super().saved_arguments(checkpoint, given)
        check_is_built_in("backbone", arguments)
        return arguments

    def _anchors_on_device(self) -> Tensor:
        with torch.inference_mode(False):  # the sanity check comes first, and training must be able to use the copy
            self._anchor_boxes = self._anchor_boxes.to(self.device)
        return self._anchor_boxes

    def _collect(self, batch: Any, split: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if not hasattr(batch, "image_ids") or not hasattr(data, "score"):
            raise ConfigError("SSD is scored by its DataModule. Give the Trainer a CocoDataModule with match=true.")
        self._seen[split].append((batch.image_ids.cpu(), self.predict_step(batch)))

    def _score(self) -> None:
        """On the images that were seen, so that limits on the batches give the score of a part."""
        data: Any = self.trainer.datamodule  # type: ignore[attr-defined]
        while self._seen:
            split, own = self._seen.popitem()
            image_ids, detections = zip(*from_all_ranks(own, self.trainer), strict=True)
            self.log_scores(split, data.score(Detections.joined(list(detections)), split, torch.cat(image_ids)), "map")
