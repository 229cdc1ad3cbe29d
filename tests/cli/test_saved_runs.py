"""`ckpt_path` alone is enough to evaluate a run, and what is typed beside it wins."""

import csv

import pytest
import torch

from scenes import SSD_TINY
from support import TINY, metrics_of, write_photos

PHOTOS = (
    "data=imagenet",
    "data.root=photos",
    "data.image_size=24",
    "data.batch_size=4",
    "data.val_size=8",
    "trainer.max_epochs=1",
)
SMALL = ("model=resnet9", "model.width=2")
RUNS = {
    "photos": (*PHOTOS, *SMALL, "data.normalize=symmetric", "data.output.bgr=true", "seed=4", "data.eval_crop=random"),
    "timm": (*PHOTOS, "model=timm", "model.name=test_vit", "data.image_size=32", "trainer.precision=bf16-true"),
    "cifar": (*TINY, "data.val_size=20", "aug=[cutout,dequantize]", "aug.dequantize.evaluation=true"),
    "consistency": (
        "experiment=consistency_cifar10",
        *TINY[1:],
        "data.val_size=20",
        "data.global_batch_size=null",
        "data.batch_size=4",
    ),
    "coco": (*SSD_TINY, "data.root=COCO", "model.min_score=0.01"),
}


@pytest.fixture(autouse=True)
def _photos(tmp_path):
    write_photos(tmp_path / "photos", {"cat": 12, "dog": 12})


def best(folder):
    return f"ckpt_path={folder}/checkpoints/best.ckpt"


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_alone_repeats_its_score(stoker, tmp_path, coco, monkeypatch, name):
    fitted = stoker("train", *(word.replace("COCO", str(coco.root)) for word in RUNS[name]))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    monkeypatch.delenv("STOKER_DATA")
    modes = ["validate", *["test"] * ("test/loss" in metrics_of(fitted))]
    scores = [metrics_of(stoker("train", f"mode={mode}", best(fitted))) for mode in modes]
    assert scores[0] | scores[-1] == metrics_of(fitted)


def test_typed_options_win_and_the_rest_stays_the_runs(stoker, tmp_path, capsys):
    fitted = stoker("train", *RUNS["photos"])
    scores = metrics_of(fitted)
    (tmp_path / "photos").rename(tmp_path / "moved")
    for typed in ((), ("data=imagenet",), ("data=imagenet", "model=resnet9"), ("data.output.layout=nhwc",)):
        assert metrics_of(stoker("train", "mode=validate", best(fitted), "data.root=moved", *typed)) == pytest.approx(
            scores
        )
    assert metrics_of(stoker("train", "mode=validate", best(fitted), "data.root=moved", "data.image_size=40")) != scores
    assert "evaluation 40 x 40 pixels" in capsys.readouterr().out
    with (stoker("train", "mode=predict", best(fitted), "data.root=moved/cat") / "predictions.csv").open() as file:
        assert [row["predicted_class"] in ("cat", "dog") for row in csv.DictReader(file)] == [True] * 12
    for typed, message in {
        "data.val_size=12": "may have been trained on",
        "data.imagesize=8": "mean image_size",
    }.items():
        with pytest.raises(SystemExit, match=message):
            stoker("train", "mode=validate", best(fitted), "data.root=moved", typed)


def test_a_config_file_of_ones_own_counts_as_typed(stoker, tmp_path, capsys):
    fitted = stoker("train", *RUNS["photos"])
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/larger.yaml").write_text("# @package _global_\ndata: {image_size: 40}\n")
    stoker(
        "train", "--config-dir", tmp_path / "mine", "mode=validate", best(fitted), "data=imagenet", "experiment=larger"
    )
    assert "evaluation 40 x 40 pixels" in capsys.readouterr().out


def test_a_checkpoint_is_not_scored_on_other_classes(stoker):
    with pytest.raises(SystemExit, match="classes are not those of this data"):
        stoker("train", "mode=test", best(stoker("train", *RUNS["cifar"])), "data=demo")


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("ImageNetDataModule", "classes", {"_target_": "logging.FileHandler", "filename": "marker"}),
        ("datamodule_hyper_parameters", "data_config", {"_target_": "logging.FileHandler", "filename": "marker"}),
        ("datamodule_hyper_parameters", "_target_", "logging.FileHandler"),
        ("datamodule_hyper_parameters", "aug", {"stoker_class": "DemoCocoDataModule", "root": "marker"}),
        ("datamodule_hyper_parameters", "root", "${oc.env:SECRET}"),
        ("hyper_parameters", "width", {"_target_": "logging.FileHandler", "filename": "marker"}),
        ("stoker_run", "model", "logging.FileHandler"),
    ],
)
def test_nothing_in_a_checkpoint_is_called_or_interpolated(stoker, tmp_path, monkeypatch, capsys, section, key, value):
    monkeypatch.setenv("SECRET", "hunter2")
    checkpoint = torch.load(stoker("train", *PHOTOS, *SMALL) / "checkpoints/best.ckpt", weights_only=True)
    checkpoint[section][key] = value
    checkpoint["datamodule_hyper_parameters"].pop("stoker_paths")
    torch.save(checkpoint, tmp_path / "shared.ckpt")
    said = ""
    try:
        stoker("train", "mode=validate", "ckpt_path=shared.ckpt")
    except SystemExit as stop:
        said = stop.code
    assert not (tmp_path / "marker").exists()
    assert "hunter2" not in said + capsys.readouterr().out


def test_a_transform_of_ones_own_must_be_typed_again(stoker):
    own = "+aug.mine._target_=own_parts.Unchanged"
    fitted = stoker("train", *RUNS["cifar"][:-2], own)
    with pytest.raises(SystemExit, match="repeat the overrides"):
        stoker("train", "mode=test", best(fitted))
    assert metrics_of(stoker("train", "mode=test", best(fitted), own)).items() <= metrics_of(fitted).items()
