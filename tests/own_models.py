"""Models as users write them, which know nothing of Stoker."""

import torch
from lightning import LightningModule
from torch.nn.functional import cross_entropy


class Bare(LightningModule):
    def __init__(self, num_classes, hidden=4, lr=0.003):
        super().__init__()
        self.save_hyperparameters()
        layers = torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, hidden), torch.nn.Linear(hidden, num_classes)
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, images):
        return self.layers(images)

    def training_step(self, batch, batch_idx):
        loss = cross_entropy(self(batch[0]), batch[1])
        self.log("fit_error", -self.current_epoch * (2.0 - self.current_epoch), on_step=False, on_epoch=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


class Validating(Bare):
    def validation_step(self, batch, batch_idx):
        logits = self(batch[0])
        self.log_dict({"val_loss": cross_entropy(logits, batch[1]), "val_flat_score": 1.0})
        return logits

    def predict_step(self, batch, batch_idx):
        return self(batch[0])
