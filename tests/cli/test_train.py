import csv
import json
import os

import pytest
import torch

from stoker import CIFARDataModule
from stoker.cli.components import build_data, build_model
from stoker.transforms import AutoAugment, Cutout
from support import REPOSITORY, TINY, TRAIN, composed, metrics_of, run_python, same, write_cifar, write_photos


def test_the_demo_is_learnt_with_nothing_but_train_py(tmp_path):
    result = run_python(
        TRAIN, "trainer.max_epochs=3", "model.width=8", "data.batch_size=32", "strategy=cpu", cwd=tmp_path
    )
    (folder,) = tmp_path.glob("outputs/*/*")
    assert metrics_of(folder)["test/acc"] > 0.8
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["last.ckpt"]
    assert "train/loss" in (folder / "logs/version_0/metrics.csv").read_text()
    assert "epoch 3/3" in result.stdout
    assert f"Results are in {folder}" in result.stdout
    assert "Warning" not in result.stderr
    model, data, splits, classes, training, _ = result.stdout.splitlines()[:6]
    assert (model[:22], model[-17:]) == ("fit: ResNet9Classifier", "on cpu in 32-true")
    assert data.startswith("CIFARDataModule: demo in ")
    assert splits.endswith("train 4,000, test 800")
    assert classes.endswith("10 (disc, ring, square, frame, diamond, ...)")
    assert training.endswith("32 x 32 pixels: RandomCrop, RandomHorizontalFlip, Normalize")


def test_help_lists_the_groups_without_importing_torch(tmp_path):
    result = run_python("-X", "importtime", TRAIN, "--help", cwd=tmp_path)
    assert "data: cifar10, cifar100, coco, demo, demo_coco, demo_detection" in result.stdout
    assert all(f"\n{group}: " in result.stdout for group in ("aug", "model", "strategy", "logger", "experiment"))
    assert " torch\n" not in result.stderr
    assert " numpy\n" not in result.stderr


def test_a_sweep_runs_every_job(stoker):
    sweep = stoker("train", "-m", *TINY, "aug=basic,cutout", "seed=0,1").parent
    assert len({metrics_of(sweep / str(job))["test/loss"] for job in range(4)}) == 4


def test_the_four_modes_agree(stoker, cifar):
    options = (*TINY, "data.val_size=20", "trainer.max_epochs=3")
    fitted = stoker("train", *options)
    scores, best = metrics_of(fitted), f"ckpt_path={fitted}/checkpoints/best.ckpt"
    with (fitted / "logs/version_0/metrics.csv").open() as log:
        assert scores["val/acc"] == max(float(row["val/acc"]) for row in csv.DictReader(log) if row["val/acc"])
    validated, tested = (metrics_of(stoker("train", *options, best, f"mode={mode}")) for mode in ("validate", "test"))
    assert validated | tested == scores
    with (stoker("train", *options, best, "mode=predict") / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["file"], int(row["label"])) for row in rows] == [
        (f"{100 + index}.png", label) for index, label in enumerate(cifar.test_labels.tolist())
    ]
    assert sum(row["prediction"] == row["label"] for row in rows) / 23 == pytest.approx(scores["test/acc"])


def test_nothing_is_chosen_by_the_test_curve(stoker):
    folder = stoker("train", *TINY, "data.test_curve=true", "trainer.max_epochs=2")
    assert "test/acc" in (folder / "logs/version_0/metrics.csv").read_text()
    assert not (folder / "checkpoints/best.ckpt").exists()
    assert "val/acc" not in metrics_of(folder)


def test_class_names_stay_text_in_a_spreadsheet(stoker, tmp_path):
    root = write_cifar(tmp_path / "odd", classes=[f'=1+{n},"x"' for n in range(10)]).root
    last = stoker("train", *TINY, f"data.root={root}") / "checkpoints/last.ckpt"
    with (
        stoker("train", *TINY, f"data.root={root}", f"ckpt_path={last}", "mode=predict") / "predictions.csv"
    ).open() as file:
        assert all(row["labelled_class"] == f'\'=1+{row["label"]},"x"' for row in csv.DictReader(file))


def test_a_second_run_in_one_folder_keeps_the_firsts_results(stoker):
    first = metrics_of(stoker("train", *TINY, "hydra.run.dir=here"))
    folder = stoker("train", *TINY, "hydra.run.dir=here", "seed=1")
    assert metrics_of(folder / "earlier_1") == first != metrics_of(folder)
    assert (folder / "earlier_1/checkpoints/last.ckpt").exists()


def test_a_searched_cell_is_retrained(stoker):
    small = ("data.download=false", "model.channels=2", "model.layers=3", "trainer.max_epochs=1")
    search = stoker("train", "experiment=cdarts_search", *small)
    genotype = json.loads((search / "genotype.json").read_text())
    assert [len(node) for cell in genotype.values() for node in cell] == [2] * 8
    assert {name.split("/")[0] for name in metrics_of(search)} == {"val"}
    retrained = stoker("train", "experiment=cdarts_augment", f"model.genotype={search}/genotype.json", *small)
    saved = torch.load(retrained / "checkpoints/last.ckpt", weights_only=True)["hyper_parameters"]["genotype"]
    assert json.loads(json.dumps(saved)) == genotype
    assert "test/acc" in metrics_of(retrained)


@pytest.mark.parametrize(
    ("overrides", "arguments"),
    [
        (["aug=none"], {"geometry": False}),
        (["aug=[autoaugment,cutout]", "aug.cutout.length=8"], {"aug": [AutoAugment("cifar10"), Cutout(8)]}),
        (["aug=cutout", "seed=3"], {"aug": Cutout(16), "seed": 3}),
        (["experiment=cdarts_augment"], {"aug": Cutout(16)}),
        (["experiment=cdarts_augment", "aug=autoaugment"], {"aug": AutoAugment(variant="cdarts")}),
    ],
)
def test_overrides_mean_what_the_arguments_do(cifar, overrides, arguments):
    data = build_data(composed("data=cifar10", f"data.root={cifar.root}", *overrides))
    assert same(data.train_dataloader(), CIFARDataModule(cifar.root, **arguments).train_dataloader())


@pytest.mark.parametrize(
    "option", [f"{path.parent.name}={path.stem}" for path in sorted((REPOSITORY / "conf").glob("*/*.yaml"))]
)
def test_every_option_builds(option, coco, tmp_path):
    goes_with = {"model=ssd": "data=coco", "model=detector": "data=detection", "model=segmenter": "data=segmentation"}
    goes_with |= {"aug=box_mixup": "data=detection", "aug=filter_boxes": "data=detection"}
    config = composed(option, *(data for model, data in goes_with.items() if option.startswith(model)))
    if any(word in config["data"]["_target_"] for word in ("Coco", "Detection", "Segmentation")):
        has_own = "demo" in option or "Segmentation" in config["data"]["_target_"]
        config["data"]["root"] = None if has_own else str(coco.root)
        config["data"]["_target_"] = config["data"]["_target_"].replace("stoker.Seg", "stoker.datamodules.DemoSeg")
    if config["data"]["_target_"].endswith((".ImageNetDataModule", ".ImageDataModule")):
        config["data"]["root"] = str(write_photos(tmp_path, {"a": 1, "b": 1}))
    if "pretrained" in config["model"]:
        config["model"]["pretrained"] = False
    if "genotype" in config["model"]:
        config["model"]["genotype"] = {kind: [[["skip_connect", 0]]] for kind in ("normal", "reduce")}
    data = build_data(config)
    outputs = build_model(config, data).eval()(torch.zeros(1, 3, *data.resolution))
    if "anchors" in config["data"]:
        assert outputs[1].shape == (1, len(data.anchors), 1 + data.num_classes)
    elif data.task_name == "detection":
        assert outputs[0]["boxes"].shape[1] == 4
    elif data.task_name == "segmentation":
        assert outputs["out"].shape == (1, data.num_classes, *data.resolution)
    elif "neighbours" in config["model"]:
        assert outputs.shape[1] in (128, 512, 2048)
    else:
        assert outputs.shape == ((1, 3, 32, 32) if "consistency" in option else (1, data.num_classes))


def test_prepare_writes_the_data(stoker, tmp_path):
    stoker("prepare", "data.root=2024")
    assert (tmp_path / "2024/stoker-demo-1/test_batch.bin").exists()


def test_the_first_compile_is_announced_and_cached(cifar, tmp_path):
    program = "import numpy; from stoker.kernels.random import shuffle; shuffle(numpy.uint64(0), numpy.arange(3))"
    first, second = (run_python("-c", program, env=os.environ | {"STOKER_CACHE": str(tmp_path)}) for _ in range(2))
    assert "Compiling" in first.stderr
    assert second.stderr == ""
    assert list(tmp_path.rglob("*.nbc"))
