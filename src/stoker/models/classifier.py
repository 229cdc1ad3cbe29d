"""Training and scoring of any network that maps images to class logits."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torchmetrics import MeanMetric

from stoker import checks
from stoker.errors import ConfigError, ResumeError
from stoker.models.optimization import Optimization

SCORES = ("loss", "acc", "acc5")


class Classifier(LightningModule):
    """Logs `loss`, `acc` and `acc5` (top-1 and top-5, as fractions) under `val/` and `test/`.

    Args:
        network: from N x 3 x H x W images to N x classes logits.
        label_smoothing: for the training loss.
        optimization: the arguments of `Optimization`.
    """

    def __init__(self, network: nn.Module, *, label_smoothing: float = 0.0, **optimization: Any) -> None:
        super().__init__()
        self.network = network
        self.label_smoothing = checks.number("label_smoothing", label_smoothing, 0, 1)
        self.optimization = Optimization(**optimization)
        # Sums over samples, so the scores are the same however the samples are cut into batches and ranks.
        self.scores = nn.ModuleDict(
            {f"{split}/{score}": MeanMetric(nan_strategy="disable") for split in ("val", "test") for score in SCORES}
        )

    def forward(self, images: Tensor) -> Tensor:
        if not images.is_floating_point():
            raise ConfigError("The model needs normalised images. Choose a float dtype, not uint8.")
        return self.network(images.to(self.dtype))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        if isinstance(batch, dict):
            raise ConfigError("This model trains on one stream. Set paired=false, or use model=darts_search.")
        return self._logged_loss(batch, "train")

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        loaders = self.trainer.val_dataloaders
        loader = loaders[dataloader_idx] if isinstance(loaders, list) else loaders
        self._score(batch, "test" if getattr(loader, "name", None) == "test" else "val")

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._score(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        images, labels, ids = batch
        confidence, prediction = self(images).float().softmax(1).max(1)
        return {"id": ids, "prediction": prediction, "confidence": confidence, "label": labels}

    def configure_optimizers(self) -> Any:
        optimizer, schedule = self.optimization.build(self.parameters(), self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved, own = (
            {name: value.shape for name, value in weights.items()}
            for weights in (checkpoint["state_dict"], self.state_dict())
        )
        if self._trainer and self.trainer.state.fn == "fit" and "optimizer_states" not in checkpoint:
            raise ResumeError("The checkpoint holds weights alone, so training cannot resume from it. Use last.ckpt.")
        if self.strict_loading and saved != own:
            settings = checkpoint.get("hyper_parameters", {}).items()
            changed = ", ".join(f"{name}={value}" for name, value in settings if self.hparams.get(name) != value)
            raise ResumeError(
                f"The checkpoint's weights are those of another model{f' ({changed:.300})' if changed else ''}.\n"
                "Repeat the experiment and model options of the run that saved it."
            )

    def _logged_loss(self, batch: Any, name: str) -> Tensor:
        images, labels = batch[:2]
        loss = cross_entropy(self(images), labels, label_smoothing=self.label_smoothing)
        self.log(f"{name}/loss", loss, prog_bar=True, batch_size=len(images))
        return loss

    def _score(self, batch: Any, split: str) -> None:
        images, labels = batch[:2]
        logits = self(images).float()
        hits = logits.topk(min(5, logits.shape[1])).indices == labels[:, None]
        values = cross_entropy(logits, labels, reduction="none"), hits[:, 0], hits.any(1)
        for score, value in zip(SCORES, values, strict=True):
            name = f"{split}/{score}"
            metric: Any = self.scores[name]
            metric.update(value.to(torch.float32))
            self.log(name, metric, prog_bar=score == "acc", batch_size=len(images), add_dataloader_idx=False)
