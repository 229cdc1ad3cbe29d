import csv

import pytest
import timm
import torch

from support import metrics_of, weights_of, write_photos


@pytest.fixture
def pretrained(tmp_path):
    """The option that names a timm model with stored weights and a data config of its own."""
    torch.manual_seed(0)
    model = timm.create_model("test_resnet")
    model.pretrained_cfg |= {"input_size": (3, 40, 40), "mean": (0.1, 0.2, 0.3)}
    model.get_classifier().bias.data[151] = 50  # it sees a Chihuahua everywhere
    timm.models._hub.save_for_hf(model, tmp_path / "weights", safe_serialization=True)
    return f"model.name='local-dir:{tmp_path}/weights'"


def predictions(folder):
    with (folder / "predictions.csv").open() as file:
        return list(csv.DictReader(file))


def test_the_demo_photos_are_learnt(stoker):
    assert metrics_of(stoker("train", "data=demo_imagenet", "model.width=8", "trainer.max_epochs=5"))["val/acc"] > 0.7


def test_a_kept_head_is_scored_against_imagenet1k_labels(stoker, tmp_path, pretrained):
    write_photos(tmp_path / "dogs/train", {"n01440764": 1, "n02085620": 1})
    write_photos(tmp_path / "dogs/val", {"n01440764": 1, "n02085620": 3})
    options = ("data=imagenet", "model=timm", pretrained, "model.pretrained=true")
    assert metrics_of(stoker("train", *options, "data.root=dogs", "mode=validate"))["val/acc"] == 0.75
    rows = predictions(stoker("train", *options, "data.root=dogs/val/n01440764", "mode=predict"))
    assert [(row["file"], row["predicted_class"], row["label"]) for row in rows] == [("0_0.jpg", "n02085620", "")]
    write_photos(tmp_path / "pets/val", {"cat": 1})
    with pytest.raises(SystemExit, match="fits ImageNet's classes only"):
        stoker("train", *options, "data.root=pets", "mode=validate")


@pytest.mark.parametrize("frozen", [True, False])
def test_finetune_fits_a_new_head_and_predicts_by_name(stoker, tmp_path, pretrained, frozen):
    write_photos(tmp_path / "pets", {"cat": 6, "dog": 6})
    options = ("experiment=finetune", pretrained, f"model.freeze_backbone={frozen}", "trainer.max_epochs=2")
    folder = stoker("train", *options, "data.root=pets", "data.val_size=4")
    stored, trained = torch.load(folder / "checkpoints/last.ckpt", weights_only=True), weights_of(folder)
    original = timm.create_model(pretrained.split("'")[1], pretrained=True).state_dict()
    assert stored["hyper_parameters"]["image_shape"] == [3, 40, 40]
    assert trained["network.fc.bias"].shape == (2,)
    for name in ("conv1.0.weight", "bn1.running_mean"):
        assert torch.equal(trained[f"network.{name}"], original[name]) == frozen
    rows = predictions(
        stoker("train", *options, "data.root=pets/cat", "mode=predict", f"ckpt_path={folder}/checkpoints/best.ckpt")
    )
    assert len(rows) == 6
    assert {row["predicted_class"] for row in rows} <= {"cat", "dog"}


def test_init_from_takes_all_weights_but_a_head_of_other_classes(stoker, tmp_path):
    options = (
        "data=imagenet",
        "model=resnet9",
        "model.width=2",
        "data.image_size=16",
        "data.batch_size=4",
        "trainer.max_epochs=1",
    )
    first = stoker("train", *options, f"data.root={write_photos(tmp_path / 'two', {'a': 4, 'b': 4})}")
    options += (f"data.root={write_photos(tmp_path / 'three', dict.fromkeys('xyz', 2))}", "model.lr=0", "seed=1")
    options += (f"model.init_from={first}/checkpoints/last.ckpt",)
    before, after = weights_of(first), weights_of(stoker("train", *options))
    assert torch.equal(before["network.features.0.0.weight"], after["network.features.0.0.weight"])
    assert after["network.head.1.bias"].shape == (3,)
    with pytest.raises(SystemExit, match="holds another model"):
        stoker("train", *options, "model.width=3")


def test_with_no_test_split_the_score_is_still_the_best_checkpoints(stoker, tmp_path):
    write_photos(tmp_path / "pets/train", {"cat": 12, "dog": 12})
    write_photos(tmp_path / "pets/val", {"dog": 12, "cat": 12})  # the same images, so learning makes the score worse
    options = ("data=imagenet", "data.root=pets", "aug=none", "data.image_size=16", "data.batch_size=8")
    folder = stoker("train", *options, "model=resnet9", "model.width=4", "trainer.max_epochs=10", "metric=val/loss")
    with (folder / "logs/version_0/metrics.csv").open() as log:
        *curve, _closing_pass = [float(row["val/loss"]) for row in csv.DictReader(log) if row["val/loss"]]
    assert metrics_of(folder)["val/loss"] == pytest.approx(min(curve))
    assert min(curve) != pytest.approx(curve[-1])


def test_a_set_with_a_part_of_the_classes_is_scored_over_their_own_outputs(stoker, tmp_path):
    photos = write_photos(tmp_path / "all", dict.fromkeys("abcd", 4))
    options = ("data=images", f"data.root={photos}", "data.image_size=32", "model=resnet9_small")
    checkpoint = f"ckpt_path={stoker('train', *options, 'trainer.max_epochs=1')}/checkpoints/last.ckpt"
    for name in "bd":
        write_photos(tmp_path / "part", {name: 5})
    scoring = ("train", "mode=validate", checkpoint, f"data.root={tmp_path}/part")
    plain, masked = metrics_of(stoker(*scoring)), metrics_of(stoker(*scoring, "model.mask_absent_classes=true"))
    assert masked["val/loss"] < plain["val/loss"]
    assert masked["val/acc"] == 0.5  # both classes have the same pixels, and no third can be chosen
