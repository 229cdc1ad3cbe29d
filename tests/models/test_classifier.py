from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import cross_entropy

from stoker import CIFARDataModule, StokerError
from stoker.models import ResNet9Classifier, TimmClassifier
from stoker.models.optimization import Optimization
from support import joined, quiet_trainer


def test_scores_equal_those_computed_over_the_whole_set(cifar):
    data, model = CIFARDataModule(cifar.root, batch_size=7), ResNet9Classifier(10, width=2).eval()
    images, labels = joined(data.test_dataloader())
    logits = model(images)
    rank = (logits > logits.gather(1, labels[:, None])).sum(1)
    expected = {
        "test/loss": cross_entropy(logits, labels).item(),
        "test/acc": (rank == 0).float().mean().item(),
        "test/acc5": (rank < 5).float().mean().item(),
    }
    assert quiet_trainer().test(model, datamodule=data, verbose=False) == [pytest.approx(expected)]


@pytest.mark.parametrize(("val_size", "splits"), [(None, {"test"}), (20, {"val", "test"})])
def test_the_test_curve_is_logged_under_its_own_name(cifar, val_size, splits):
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(ResNet9Classifier(10, width=2), CIFARDataModule(cifar.root, val_size=val_size, test_curve=True))
    assert {name.removesuffix("/acc") for name in trainer.callback_metrics if name.endswith("/acc")} == splits


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true"])
def test_lower_precision_trains(cifar, precision):
    model, trainer = ResNet9Classifier(10, width=2, optimizer="adamw"), quiet_trainer(max_epochs=1, precision=precision)
    before = model.network.head[1].weight.bfloat16().clone()
    trainer.fit(model, CIFARDataModule(cifar.root))
    assert trainer.callback_metrics["train/loss"].isfinite()
    assert not torch.equal(model.network.head[1].weight.bfloat16(), before)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("one_cycle", [0.5, 1, 1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]),
        ("cosine", [1, 0.9619, 0.8536, 0.6913, 0.5, 0.3087, 0.1464, 0.0381]),
        ("constant", [1] * 8),
    ],
)
def test_schedules(schedule, rates):
    optimizer, scheduler = Optimization(lr=1, schedule=schedule).build(
        [torch.zeros(1)], SimpleNamespace(estimated_stepping_batches=8)
    )
    for rate in rates:
        assert scheduler.get_last_lr() == [pytest.approx(rate, abs=1e-4)]
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize("name", ["resnet10t", "test_vit"])
def test_timm_models_are_built_for_the_data(name):
    assert TimmClassifier(name, 7, (3, 32, 32))(torch.zeros(2, 3, 32, 32)).shape == (2, 7)


def test_timm_mistakes_are_explained():
    with pytest.raises(StokerError, match="Did you mean resnet18"):
        TimmClassifier("resnt18", 10)
    with pytest.raises(StokerError, match="cannot take images of 8 x 8"):
        TimmClassifier("densenet121", 10, (3, 8, 8))


def test_a_checkpoint_rebuilds_its_model(cifar, tmp_path):
    model, trainer = ResNet9Classifier(10, width=3, lr=0.5), quiet_trainer(max_epochs=1)
    trainer.fit(model, CIFARDataModule(cifar.root))
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    loaded = ResNet9Classifier.load_from_checkpoint(tmp_path / "model.ckpt", weights_only=True)
    images = torch.randn(2, 3, 32, 32)
    assert loaded.optimization.lr == 0.5
    assert torch.equal(loaded.eval()(images), model.eval()(images))
