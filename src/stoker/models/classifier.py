"""Training and scoring of any network that maps images to class logits."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from stoker import checks
from stoker.errors import ConfigError
from stoker.models.base import StokerModule, model_input, tolerating_one_sample, validated_split
from stoker.models.means import ExactMean
from stoker.models.optimization import Optimization

SCORES = ("loss", "acc", "acc5")


class Classifier(StokerModule):
    """Logs `loss`, `acc` and `acc5` (top-1 and top-5, as fractions) under `val/` and `test/`.

    Training labels may be classes or class probabilities. Padded samples of device-shaped batches are left out.

    Args:
        network: from N x 3 x H x W images to N x classes logits.
        label_smoothing: for the training loss.
        optimization: the arguments of `Optimization`.
    """

    def __init__(self, network: nn.Module, *, label_smoothing: float = 0.0, **optimization: Any) -> None:
        super().__init__()
        self.network = network
        self.label_smoothing = checks.number("label_smoothing", label_smoothing, 0, 1)
        self.optimization = Optimization.for_model(self, optimization)
        self.scores = nn.ModuleDict({f"{split}/{score}": ExactMean() for split in ("val", "test") for score in SCORES})

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images.to(self.dtype))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        if isinstance(batch, dict) and "weights" in batch:
            raise ConfigError("This model trains on one stream. Set paired=false, or use model=darts_search.")
        return self._logged_loss(batch, "train")

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, validated_split(self.trainer, dataloader_idx))

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._score(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        images, labels, ids = self._columns(batch)
        confidence, prediction = self(images).float().softmax(1).max(1)
        return {"id": ids, "prediction": prediction, "confidence": confidence, "label": labels}

    def configure_optimizers(self) -> Any:
        return self.optimization.for_trainer(self.parameters(), self.trainer)

    def _columns(self, batch: Any) -> list[Tensor]:
        """The real samples of any kind of batch: images (N x 3 x H x W), labels, and perhaps ids."""
        if isinstance(batch, dict):
            mask = batch["mask"]
            if self.training and mask.ndim == 3 and mask.shape[1] > 1:
                raise ConfigError("A classifier takes one optimiser step for each batch. Unset device_batches.steps.")
            batch = [batch[name][mask] for name in ("image", "label", "id") if name in batch]
        return [model_input(self, batch[0]), *batch[1:]]

    def _logged_loss(self, batch: Any, name: str) -> Tensor:
        images, labels, *_ = self._columns(batch)
        with tolerating_one_sample(self, images):
            logits = self(images).float()
        if logits.shape[1] < 2:
            raise ConfigError("A classifier of one class would score 100% on anything. Check the data's classes.")
        targets = labels.float() if labels.is_floating_point() else labels
        loss = cross_entropy(logits, targets, label_smoothing=self.label_smoothing)
        self.log_loss(f"{name}/loss", loss, len(images))
        return loss

    def _score(self, batch: Any, split: str) -> None:
        images, labels, *_ = self._columns(batch)
        logits = self(images).float()
        hits = logits.topk(min(5, logits.shape[1])).indices == labels[:, None]
        values = cross_entropy(logits, labels, reduction="none"), hits[:, 0], hits.any(1)
        for score, value in zip(SCORES, values, strict=True):
            name = f"{split}/{score}"
            metric: Any = self.scores[name]
            metric.update(value)
            self.log(name, metric, prog_bar=score == "acc", batch_size=len(images), add_dataloader_idx=False)
