"""SimCLR (Chen et al., 2020), scored by the nearest neighbours of its features."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from stoker import checks
from stoker.errors import ConfigError
from stoker.models.base import StokerModule, from_all_ranks, model_input, validated_split
from stoker.models.objectives import OneClass
from stoker.models.optimization import Optimization
from stoker.models.resnet9 import ResNet9
from stoker.models.timm_models import check_is_built_in, create_network

VOTE_TEMPERATURE = 0.1  # as in Wu et al., 2018


class SimCLR(StokerModule):
    """Learns features under which the views of an image are close, and those of the other images in its batch are not.

    With labels, it logs under `val/` and `test/` the accuracy `acc` of a weighted vote among the nearest train images.

    Args:
        num_classes: those of the labels, which only the score uses.
        network: `resnet9`, or a name for timm.
        width: ResNet-9's.
        image_shape: channels, height and width.
        projection: how many numbers the loss compares.
        neighbours: how many train images vote.
        bank_size: about how many train images are compared with, evenly spaced.
        optimization: the arguments of `Optimization`.
    """

    tasks = ("classification", "unlabelled")

    def __init__(
        self,
        num_classes: int,
        network: str = "resnet9",
        width: int = 64,
        image_shape: Sequence[int] = (3, 32, 32),
        projection: int = 128,
        temperature: float = 0.2,
        neighbours: int = 20,
        bank_size: int = 50_000,
        **optimization: Any,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.num_classes = num_classes
        self.temperature = checks.number("temperature", temperature, 0.001)
        self.neighbours = checks.integer("neighbours", neighbours, 1)
        self.bank_size = checks.integer("bank_size", bank_size, 1)
        self.optimization = Optimization.for_model(self, optimization)
        self.encoder, features = _encoder(network, checks.integer("width", width, 1, 1024), image_shape)
        self.projector = nn.Sequential(
            nn.Linear(features, features, bias=False),
            nn.BatchNorm1d(features),
            nn.ReLU(),
            nn.Linear(features, checks.integer("projection", projection, 1)),
        )
        self.scores = nn.ModuleDict({f"{split}/acc": OneClass.scores["acc"]() for split in ("val", "test")})
        self._bank: tuple[Tensor, Tensor] | None = None

    @classmethod
    def saved_arguments(cls, checkpoint: dict[str, Any], given: Any) -> dict[str, Any]:
        saved = super().saved_arguments(checkpoint, given)
        check_is_built_in("network", saved)
        return saved

    def forward(self, images: Tensor) -> Tensor:
        """The features of N images, N x K."""
        return self.encoder(model_input(self, images).to(self.dtype))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        views = batch[0]
        if not isinstance(views, list) or len(views) != 2 or views[0].shape != views[1].shape:
            raise ConfigError("SimCLR trains on two views of one size. Set aug=simclr or aug=byol.")
        points = functional.normalize(self.projector(self(torch.cat(views))).float())
        rows = torch.arange(len(points), device=points.device)
        similarities = (points @ points.T / self.temperature).masked_fill(rows == rows[:, None], -torch.inf)
        loss = functional.cross_entropy(similarities, rows.roll(len(views[0])))
        self.log_loss("train/loss", loss, len(views[0]))
        return loss

    def on_validation_epoch_start(self) -> None:
        self._fill_bank()

    def on_test_epoch_start(self) -> None:
        self._fill_bank()

    def on_predict_epoch_start(self) -> None:
        self._fill_bank()

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, validated_split(self.trainer, dataloader_idx))

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._score(batch, "test")

    def predict_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        if self._bank is None:
            raise ConfigError("SimCLR predicts the classes of the nearest train images, and these have no labels.")
        return {"id": batch[-1], **OneClass(0).predictions(self._votes(batch[0]).log()), "label": batch[1]}

    def configure_optimizers(self) -> Any:
        return self.optimization.for_trainer(self.parameters(), self.trainer)

    def _fill_bank(self) -> None:
        """The ranks share the work, and each gets the same bank in the same order."""
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not hasattr(data, "train_eval_dataloader"):
            raise ConfigError("SimCLR's score needs one of Stoker's DataModules. Give the Trainer that, not loaders.")
        if data.task_name != "classification":
            return
        loader = data.loaders.sampled_loader("train", self.bank_size, self.device)
        batches = islice(loader, 1 if self.trainer.sanity_checking else None)
        own = [(self._directions(images).cpu(), labels.cpu(), ids.cpu()) for images, labels, *_, ids in batches]
        features, labels, ids = map(torch.cat, zip(*from_all_ranks(own, self.trainer), strict=True))
        self._bank = features[ids.argsort()].to(self.device), labels[ids.argsort()].to(self.device)

    def _directions(self, images: Tensor) -> Tensor:
        with self.trainer.precision_plugin.forward_context():
            return functional.normalize(self(images).float())

    def _votes(self, images: Tensor) -> Tensor:
        """N x classes."""
        assert self._bank is not None
        features, labels = self._bank
        nearness, nearest = (self._directions(images) @ features.T).float().topk(min(self.neighbours, len(labels)))
        votes = nearness.new_zeros(len(images), self.num_classes)
        return votes.scatter_add_(1, labels[nearest], (nearness / VOTE_TEMPERATURE).exp())

    def _score(self, batch: Any, split: str) -> None:
        if self._bank is not None:
            metric: Any = self.scores[f"{split}/acc"]
            metric.update(*OneClass(0).updates(self._votes(batch[0]), batch[1])["acc"])
            self.log(f"{split}/acc", metric, prog_bar=True, batch_size=len(batch[1]), add_dataloader_idx=False)


def _encoder(name: str, width: int, image_shape: Sequence[int]) -> tuple[nn.Module, int]:
    """A network with no head, and how many features it gives."""
    if name != "resnet9":
        network = create_network(name, (3, *image_shape[1:]), {"num_classes": 0})
        return network.train(), getattr(network, "head_hidden_size", network.num_features)
    small = ResNet9(1, width, 0)
    small.head = nn.Sequential()
    return small, 8 * width
