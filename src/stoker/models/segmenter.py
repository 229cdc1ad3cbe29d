"""torchvision's segmentation models, by name."""

from collections.abc import Collection
from typing import Any

from torch import Tensor
from torch.nn.functional import cross_entropy

from stoker import checks
from stoker.errors import ConfigError
from stoker.models.base import StokerModule, model_input, tolerating_one_sample, validated_split
from stoker.models.optimization import Optimization
from stoker.models.torchvision_models import checked_arguments, create_model
from stoker.tasks.segmentation import as_png

AUXILIARY_WEIGHT = 0.5  # as in torchvision's references


class Segmenter(StokerModule):
    """Logs `miou`, `pixel_acc` and each class's IoU under `val/` and `test/`, at the masks' own resolution.

    It needs a `SegmentationDataModule` with `with_ids`.

    Args:
        name: one of torchvision's, such as `deeplabv3_resnet50`.
        pretrained: whether its backbone starts from ImageNet's weights.
        ignore_index: the label of pixels that do not count.
        arguments: more for torchvision's constructor, such as `aux_loss`.
        optimization: the arguments of `Optimization`.
    """

    tasks = ("segmentation",)
    class_head = ("network.classifier.", "network.aux_classifier.")

    def __init__(
        self,
        num_classes: int,
        name: str = "deeplabv3_resnet50",
        pretrained: bool = False,
        ignore_index: int = 255,
        arguments: dict[str, Any] | None = None,
        **optimization: Any,
    ) -> None:
        from torchvision.models import segmentation

        super().__init__()
        self.save_hyperparameters()
        options = {"num_classes": checks.integer("num_classes", num_classes, 1), **(arguments or {})}
        self.network, self.ignore_index = create_model(name, segmentation, pretrained, options), ignore_index
        self.optimization = Optimization.for_model(self, optimization)
        self._counts: dict[str, Tensor] = {}

    @classmethod
    def saved_arguments(cls, checkpoint: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
        return checked_arguments(super().saved_arguments(checkpoint, given))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """`out`, and perhaps `aux`: N x classes x H x W logits."""
        return self.network(model_input(self, images).to(self.dtype))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        images, masks, *_ = batch
        with tolerating_one_sample(self, images):
            outputs = self(images)
        loss = self._loss(outputs["out"], masks)
        if "aux" in outputs:
            loss = loss + AUXILIARY_WEIGHT * self._loss(outputs["aux"], masks)
        self.log_loss("train/loss", loss, len(images))
        return loss

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._count(batch, validated_split(self.trainer, dataloader_idx))

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._count(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int = 0) -> dict[str, Any]:
        """The labels go as PNGs, as those of a whole split would not fit into memory."""
        labels = self(batch[0])["out"].max(1).indices.cpu().numpy()
        return {"id": batch[-1].cpu(), "mask": list(map(as_png, labels))}

    def on_validation_epoch_start(self) -> None:
        self._counts.clear()  # of a pass that was interrupted

    on_test_epoch_start = on_validation_epoch_start

    def on_validation_epoch_end(self) -> None:
        data: Any = self.trainer.datamodule  # type: ignore[attr-defined]
        while self._counts:
            split, counts = self._counts.popitem()
            self.log_scores(split, data.score(counts), "miou")

    on_test_epoch_end = on_validation_epoch_end

    def configure_optimizers(self) -> Any:
        return self.optimization.for_trainer(self.parameters(), self.trainer)

    def _loss(self, logits: Tensor, masks: Tensor) -> Tensor:
        """The mean over the pixels that count, or 0 if none does."""
        total = cross_entropy(logits.float(), masks, ignore_index=self.ignore_index, reduction="sum")
        return total / (masks != self.ignore_index).sum().clamp(min=1)

    def _count(self, batch: Any, split: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if not (hasattr(data, "confusion") and data.with_ids):  # type: ignore[union-attr]
            raise ConfigError("This model is scored by its DataModule. Use data=segmentation with with_ids=true.")
        counts = data.confusion(self(batch[0])["out"], batch[-1], split)  # type: ignore[union-attr]
        self._counts[split] = self._counts.get(split, 0) + counts
