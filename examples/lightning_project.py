"""Stoker in a plain Lightning project: `python examples/lightning_project.py`."""

import lightning
import torch
from torch import nn

from stoker import CIFARDataModule
from stoker.callbacks import DataWait
from stoker.transforms import RandomErasing


class Model(lightning.LightningModule):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        first = nn.Conv2d(3, 16, 5, 2), nn.BatchNorm2d(16), nn.ReLU()
        second = nn.Conv2d(16, 32, 5), nn.BatchNorm2d(32), nn.ReLU()
        self.layers = nn.Sequential(*first, *second, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, num_classes))

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        return nn.functional.cross_entropy(self.layers(images), labels)

    def test_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> None:
        images, labels = batch
        self.log("accuracy", (self.layers(images).argmax(1) == labels).float().mean(), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.01)


if __name__ == "__main__":
    lightning.seed_everything(0)
    data = CIFARDataModule(name="demo", aug=RandomErasing(p=0.25), batch_size=32)
    model = Model(data.num_classes)
    trainer = lightning.Trainer(max_epochs=3, callbacks=[DataWait()])
    trainer.fit(model, datamodule=data)
    (scores,) = trainer.test(model, datamodule=data, verbose=False)
    print(f"accuracy {scores['accuracy']:.3f}")
