"""Scores and boxes are not rounded with the model, and a model can go through Lightning's stages in any order."""

import numpy as np
import pytest
import torch
from torch import nn

from stoker import ArrayDataModule, CocoDataModule, StokerError
from stoker.models import SSD, Classifier, ResNet9Classifier
from support import quiet_trainer


class Brightness(nn.Module):
    """Sure of class 1 for a white image, and of class 0 for a black one."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor([-10.0, 10.0]))

    def forward(self, images):
        return images.mean((1, 2, 3)).sign()[:, None] * self.scale


@pytest.mark.parametrize("precision", ["bf16-true", "16-true"])
def test_scores_of_many_samples_stay_exact_in_half_precision(precision):
    labels = np.arange(50_000) % 2
    images = np.tile((255 * (labels ^ (np.arange(50_000) < 11_900)))[:, None, None], (1, 4, 4)).astype(np.uint8)
    data = ArrayDataModule(images[:4], labels[:4], val_images=images, val_labels=labels, batch_size=100)
    (scores,) = quiet_trainer(precision=precision).validate(Classifier(Brightness()), data, verbose=False)
    assert (scores["val/acc"], scores["val/loss"]) == pytest.approx((0.762, 0.238 * 20), rel=1e-5)


@pytest.mark.parametrize("bare", [False, True])
def test_boxes_stay_float32(coco, bare):
    seen = []

    class Watching(SSD):
        def training_step(self, batch, index):
            seen.append(batch)
            return super().training_step(batch, index)

    data = CocoDataModule(coco.root, 32, batch_size=12, seed=0)
    expected = next(iter(data.train_dataloader()))
    model, data = (
        Watching(3, data.anchors.table, "test_resnet", width=2),
        CocoDataModule(coco.root, 32, batch_size=12, seed=0),
    )
    quiet_trainer(precision="bf16-true", max_steps=1, limit_val_batches=0).fit(
        model, data.train_dataloader() if bare else data
    )
    assert seen[0].images.dtype == torch.bfloat16
    assert torch.equal(seen[0].anchor_boxes, expected.anchor_boxes)


def arrays(count, classes=2, **options):
    images = np.random.default_rng(0).integers(0, 256, (count, 8, 8, 3), np.uint8)
    return ArrayDataModule(images, np.arange(count) % classes, batch_size=4, **options)


def test_validate_and_then_fit():
    model, data = ResNet9Classifier(2, 2), arrays(12, val_size=4)
    quiet_trainer().validate(model, data, verbose=False)
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(model, data)
    assert trainer.callback_metrics["val/acc"].item() in (0, 0.25, 0.5, 0.75, 1)


def test_a_last_batch_of_one_passes_batch_norm():
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(3), nn.Linear(3, 2))
    trainer = quiet_trainer(max_epochs=2)
    trainer.fit(Classifier(network), arrays(9))
    assert (trainer.global_step, network[2].num_batches_tracked, network[2].training) == (6, 4, True)


def test_a_classifier_of_one_class_is_refused():
    with pytest.raises(StokerError, match="one class"):
        quiet_trainer(max_epochs=1).fit(ResNet9Classifier(1, 2), arrays(8, classes=1))
