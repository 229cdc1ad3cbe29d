"""A checkpoint is scored on what it held out, and is only ever data."""

from contextlib import suppress

import pytest
import torch

from stoker import CIFARDataModule, ImageNetDataModule, StokerError
from stoker.datamodules import DemoCocoDataModule, DemoImageNetDataModule
from stoker.models import SSD, TimmClassifier
from strangers import Stranger
from support import quiet_trainer, write_photos


def photos(root, **options):
    return ImageNetDataModule(root, **{"image_size": 32, "val_size": 8, "batch_size": 4, "with_ids": True} | options)


def saved(data, path, model=None):
    trainer = quiet_trainer(max_steps=1, limit_val_batches=0)
    trainer.fit(model or Stranger(), data)
    trainer.save_checkpoint(path)
    return path


def validated_files(data, path, bare=False):
    model = Stranger()
    quiet_trainer().validate(model, data.val_dataloader() if bare else data, ckpt_path=path, verbose=False)
    return [data.file_name(sample, "val") for batch in model.evaluated for sample in batch]


@pytest.mark.parametrize("way", ["datamodule", "loader", "load_from_checkpoint"])
def test_the_held_out_images_are_found_again_after_files_are_added(tmp_path, way):
    root = write_photos(tmp_path / "photos", {"a": 20, "b": 20})
    path = saved(photos(root), tmp_path / "run.ckpt")
    held_out = validated_files(photos(root), path)
    write_photos(root, {"a": 23})
    assert validated_files(photos(root), None) != held_out
    if way == "load_from_checkpoint":
        assert validated_files(ImageNetDataModule.load_from_checkpoint(path), None) == held_out
    else:
        assert validated_files(photos(root), path, bare=way == "loader") == held_out
    (root / held_out[0]).unlink()
    with pytest.raises(StokerError, match="may have been trained on"):
        validated_files(photos(root), path)


@pytest.mark.parametrize(
    ("trained", "scored"), [({}, {"split_seed": 1}), ({}, {"val_size": 12}), ({"val_size": None}, {})]
)
def test_another_split_of_the_same_data_is_refused(tmp_path, cifar, trained, scored):
    root = write_photos(tmp_path / "photos", {"a": 20, "b": 20})
    for make in (
        lambda options: photos(root, **options),
        lambda options: CIFARDataModule(cifar.root, with_ids=True, **{"val_size": 8} | options),
    ):
        with pytest.raises(StokerError, match="the split has changed"):
            validated_files(make(scored), saved(make(trained), tmp_path / "run.ckpt"))


def test_other_preprocessing_is_said_once(tmp_path, caplog):
    root = write_photos(tmp_path / "photos", {"a": 10, "b": 10})
    path = saved(photos(root), tmp_path / "run.ckpt")
    validated_files(photos(root), path)
    assert "other preprocessing" not in caplog.text
    other = photos(root, normalize="symmetric")
    for _ in range(2):
        validated_files(other, path)
    assert caplog.text.count("other preprocessing") == 1


def test_relative_paths_lead_to_the_same_files_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos", {"a": 10, "b": 10})
    path = saved(photos("photos"), tmp_path / "run.ckpt")
    monkeypatch.chdir("photos")
    assert ImageNetDataModule.load_from_checkpoint(path).root == tmp_path / "photos"


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (CIFARDataModule, {"root": "victim", "mirrors": "http://127.0.0.1:9/", "download": True}),
        (CIFARDataModule, {"root": "victim", "name": "demo"}),
        (CIFARDataModule, {"aug": {"stoker_class": "DemoCocoDataModule", "root": "victim"}}),
        (DemoImageNetDataModule, {"root": "victim"}),
        (DemoCocoDataModule, {"root": "victim"}),
    ],
)
def test_a_checkpoint_decides_neither_where_to_write_nor_what_to_fetch(tmp_path, monkeypatch, kind, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("stoker.stores.download.download", lambda *_: pytest.fail("it fetched"))
    torch.save({"datamodule_hyper_parameters": arguments}, "shared.ckpt")
    with suppress(StokerError):
        kind.load_from_checkpoint("shared.ckpt").prepare_data()
    assert [path.name for path in tmp_path.iterdir()] == ["shared.ckpt"]


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (TimmClassifier, {"name": "hf-hub:someone/model"}),
        (TimmClassifier, {"name": "someone/model"}),
        (TimmClassifier, {"arguments": {"pretrained": True}}),
        (TimmClassifier, {"arguments": {"checkpoint_path": "other"}}),
        (SSD, {"backbone": "hf-hub:someone/model"}),
    ],
)
def test_a_models_checkpoint_fetches_nothing(tmp_path, monkeypatch, kind, change):
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: pytest.fail("it fetched"))
    model = TimmClassifier("test_resnet", 2) if kind is TimmClassifier else SSD(2, backbone="test_resnet", width=2)
    checkpoint = {"state_dict": model.state_dict(), "pytorch-lightning_version": "2.6.0"}
    torch.save(checkpoint | {"hyper_parameters": {**model.hparams, "pretrained": True}}, tmp_path / "fine.ckpt")
    torch.testing.assert_close(kind.load_from_checkpoint(tmp_path / "fine.ckpt").state_dict(), model.state_dict())
    torch.save(checkpoint | {"hyper_parameters": {**model.hparams, **change}}, tmp_path / "shared.ckpt")
    with pytest.raises(StokerError, match="again"):
        kind.load_from_checkpoint(tmp_path / "shared.ckpt")
