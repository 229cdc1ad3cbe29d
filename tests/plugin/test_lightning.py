"""The DataModules under the parts of Lightning that other projects use."""

import sys

import numpy as np
import pytest
import torch
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.tuner import Tuner
from torchvision.transforms import v2

from stoker import ArrayDataModule, CIFARDataModule, CocoDataModule, ImageNetDataModule, StokerError
from stoker.detection import Anchors
from stoker.models import SSD, ResNet9Classifier
from stoker.transforms import AutoAugment, Cutout, Normalize, Output, PerSample, RandomCrop
from strangers import Stranger
from support import quiet_trainer, same, write_photos


@pytest.fixture(params=["cifar", "photos", "boxes"])
def project(request, cifar, coco, tmp_path):
    """A DataModule's class and arguments, and a model for it."""
    options = {"batch_size": 4, "seed": 3, "aug": [Cutout(length=4)], "dtype": torch.float32}
    if request.param == "boxes":
        anchors = Anchors.for_size(32)
        return (
            CocoDataModule,
            (coco.root, 32),
            options | {"anchors": anchors},
            SSD(3, anchors.table, "test_resnet", width=4),
        )
    options |= {"val_size": 4, "output": Output("channels_last"), "normalize": Normalize(0.4, [0.1, 0.2, 0.3])}
    if request.param == "photos":
        return (
            ImageNetDataModule,
            (write_photos(tmp_path / "photos", {"a": 8, "b": 8}), 16),
            options,
            ResNet9Classifier(2, 2),
        )
    options |= {"aug": {"policy": AutoAugment(), "basic": None}, "geometry": RandomCrop(padding=2), "batch_size": 32}
    return CIFARDataModule, (cifar.root,), options, ResNet9Classifier(10, 2)


def saved(model, data, path):
    trainer = quiet_trainer(max_steps=1, limit_val_batches=0)
    trainer.fit(model, data)
    trainer.save_checkpoint(path)
    return path


def test_load_from_checkpoint_rebuilds_both(project, tmp_path):
    kind, arguments, options, model = project
    path = saved(model, kind(*arguments, **options), tmp_path / "saved.ckpt")
    assert same(kind.load_from_checkpoint(path).train_dataloader(), kind(*arguments, **options).train_dataloader())
    assert len(next(iter(kind.load_from_checkpoint(path, batch_size=3).train_dataloader()))[0]) == 3
    torch.testing.assert_close(
        type(model).load_from_checkpoint(path, weights_only=True).state_dict(), model.state_dict()
    )


def test_what_a_checkpoint_cannot_hold_is_asked_for(tmp_path):
    images, labels, aug = np.zeros((4, 16, 16, 3), np.uint8), [0, 1, 0, 1], PerSample(v2.Identity())
    path = saved(
        ResNet9Classifier(2, 2), ArrayDataModule(images, labels, aug=aug, num_workers=0), tmp_path / "saved.ckpt"
    )
    with pytest.raises(StokerError, match="Pass images= again"):
        ArrayDataModule.load_from_checkpoint(path)
    with pytest.raises(StokerError, match=r"Identity in aug"):
        ArrayDataModule.load_from_checkpoint(path, images=images, labels=labels)
    assert ArrayDataModule.load_from_checkpoint(path, images=images, labels=labels, aug=aug).num_workers == 0


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"fast_dev_run": 2}, 2),
        ({"overfit_batches": 2, "max_epochs": 2}, 4),
        ({"reload_dataloaders_every_n_epochs": 1, "max_epochs": 2}, 6),
    ],
)
def test_trainer_options(project, options, steps):
    kind, arguments, settings, model = project
    trainer = quiet_trainer(**options)
    trainer.fit(model, kind(*arguments, **settings))
    assert trainer.global_step == steps
    assert any(name.startswith("val/") for name in trainer.callback_metrics)


def test_reloaded_loaders_and_the_rate_finder_leave_the_order_alone(cifar, tmp_path):
    def trained(find=False, **options):
        model, data = Stranger(), CIFARDataModule(cifar.root, batch_size=16, with_ids=True, seed=0)
        trainer, model.lr = quiet_trainer(max_epochs=2, default_root_dir=tmp_path, **options), 0.1
        if find:
            assert (
                len(
                    Tuner(trainer)
                    .lr_find(model, datamodule=data, num_training=12, early_stop_threshold=None)
                    .results["lr"]
                )
                > 7
            )
            model.trained.clear()
        trainer.fit(model, data)
        return model.trained

    assert trained() == trained(reload_dataloaders_every_n_epochs=1) == trained(find=True)


def test_the_batch_size_finder(project, tmp_path):
    kind, arguments, options, model = project
    data, trainer = kind(*arguments, **options), quiet_trainer(max_epochs=1, default_root_dir=tmp_path)
    size = Tuner(trainer).scale_batch_size(model, datamodule=data, steps_per_trial=1, max_trials=3)
    trainer.fit(model, data)
    assert data.batch_size == size >= 8
    assert trainer.global_step == len(data.train_dataloader()) > 0


def test_a_compiled_model(cifar):
    trainer, model = quiet_trainer(max_epochs=1), Stranger()
    model.layer = torch.compile(model.layer, backend="eager")
    trainer.fit(torch.compile(model, backend="eager"), CIFARDataModule(cifar.root, batch_size=50, with_ids=True))
    assert sorted(sample for _, ids, _ in model.trained for sample in ids) == list(range(100))


def test_lightning_cli(project, tmp_path, monkeypatch):
    kind, (root, *size), _, model = project
    monkeypatch.setattr(sys, "argv", ["cli"])
    aug = '[{"class_path": "stoker.transforms.Cutout", "init_args": {"length": 4}}]'
    options = [f"--data.root={root}", "--data.batch_size=4", f"--data.aug={aug}", "--data.val_size=0.25"]
    options += [f"--data.image_size={side}" for side in size]
    options += ["--trainer.max_steps=2", "--trainer.accelerator=cpu", f"--trainer.default_root_dir={tmp_path}"]

    options += [
        f"--model.{name}={model.hparams[name]}"
        for name in ("num_classes", "width", "anchors", "backbone")
        if name in model.hparams
    ]
    cli = LightningCLI(type(model), kind, args=["fit", *options])
    expected = kind(root, *size, batch_size=4, aug=Cutout(4), val_size=0.25)
    assert same(cli.datamodule.train_dataloader(), expected.train_dataloader())
    (config,), (checkpoint,) = tmp_path.rglob("config.yaml"), tmp_path.rglob("*.ckpt")
    again = LightningCLI(type(model), kind, args=["validate", f"--config={config}", f"--ckpt_path={checkpoint}"])
    assert again.trainer.callback_metrics
