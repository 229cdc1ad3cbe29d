"""Several classes, numbers, no targets, further columns, and grey images."""

import csv

import numpy as np
import pytest
import torch
from PIL import Image
from torchmetrics.functional.classification import multilabel_average_precision, multilabel_f1_score
from torchvision.transforms import v2

from own_datasets import TAGS, Pictures, target_of
from stoker import ArrayDataModule, ImageDataModule, StokerError, check
from stoker.models import Classifier
from stoker.transforms import CutMix, Mixup
from support import joined, metrics_of, photo_like, quiet_trainer, to_pillow, write_photos

COUNT = 40
FLAT = np.arange(COUNT, dtype=np.uint8)[:, None, None, None].repeat(8, 1).repeat(8, 2).repeat(3, 3) * 6
NOISE = np.random.default_rng(0).integers(0, 256, (COUNT, 8, 8, 3), np.uint8)
FLAGS = np.random.default_rng(1).random((COUNT, 4)) < [0.5, 0.5, 0.2, 0.7]
NUMBERS = np.random.default_rng(2).normal(5, 2, (COUNT, 4)).astype(np.float32)


def own(task, **options):
    return ImageDataModule(train=Pictures(task, COUNT), image_size=16, with_ids=True, batch_size=8, **options)


@pytest.mark.parametrize(
    ("task", "expected", "dtype"),
    [
        ("classification", lambda target: target, torch.int64),
        ("multilabel", lambda target: [tag in target for tag in TAGS], torch.float32),
        ("regression", lambda target: target, torch.float32),
        ("unlabelled", lambda target: -1, torch.int64),
    ],
)
@pytest.mark.parametrize("options", [{}, {"val_size": 10}, {"worker_type": "processes", "num_workers": 2}])
def test_targets_and_columns_stay_with_their_images(task, expected, dtype, options):
    data = own(task, columns=["site", "weight"], **options)
    assert data.task_name == task
    for _, targets, columns, ids in data.train_dataloader():
        samples = ids.tolist()
        assert torch.equal(targets, torch.tensor([expected(target_of(task, each)) for each in samples], dtype=dtype))
        assert columns["site"] == [f"site {each % 2}" for each in samples]
        assert torch.equal(columns["weight"], ids / 2)


def test_several_keys_make_one_target_with_their_names():
    items = [{"image": image, "age": age + 0.5, "height": 2 * age} for age, image in enumerate(NOISE)]
    data = ImageDataModule(train=items, target=["height", "age"], image_size=8)
    assert (data.task_name, data.class_names) == ("regression", ["height", "age"])
    assert joined(data.train_eval_dataloader())[1][3].tolist() == [6, 3.5]


def test_a_split_is_balanced_by_the_rarest_class_or_by_size():
    rare = [{0, 1} if sample < 8 else {0} for sample in range(COUNT)]
    assert joined(ArrayDataModule(NOISE, rare, val_size=0.25).val_dataloader())[1].sum(0).tolist() == [10, 2]
    held_out = joined(ArrayDataModule(NOISE, np.arange(COUNT) + 0.5, val_size=10).val_dataloader())[1]
    assert (held_out // 4).flatten().tolist() == list(range(10))


def test_weights_go_by_the_rarest_class_or_say_why_they_cannot():
    rare = [{0, 1} if sample < 4 else {0} for sample in range(COUNT)]
    loader = ArrayDataModule(NOISE, rare, weights="balanced").train_dataloader()
    assert torch.cat([joined(loader)[1] for _ in range(20)])[:, 1].mean() == pytest.approx(0.5, abs=0.06)
    for labels, reason in [(NUMBERS, "numbers, not classes"), (None, "no classes")]:
        with pytest.raises(StokerError, match=reason):
            ArrayDataModule(NOISE, labels, weights="balanced").train_dataloader()
        only_last = ArrayDataModule(NOISE, labels, weights=[0] * 39 + [1], with_ids=True)
        assert joined(only_last.train_dataloader())[2].unique().tolist() == [39]


@pytest.mark.parametrize("mixer", [Mixup(), CutMix()])
def test_targets_are_mixed_as_the_pixels_are(mixer):
    options = {"aug": mixer, "geometry": False, "normalize": "none", "batch_size": 8}
    levels = FLAT[:, 0, 0, 0] / 255
    images, numbers = joined(ArrayDataModule(FLAT, levels, **options).train_dataloader())
    torch.testing.assert_close(numbers[:, 0], images.mean((1, 2, 3)))
    assert not np.isin(numbers, levels.astype(np.float32)).all()
    images, flags = joined(ArrayDataModule(FLAT, np.tri(COUNT, k=-1), **options).train_dataloader())
    torch.testing.assert_close(flags.sum(1) * 6 / 255, images.mean((1, 2, 3)))
    assert joined(ArrayDataModule(FLAT, **options).train_dataloader())[1].tolist() == [-1] * COUNT


def test_check_counts_the_classes_and_gives_the_numbers_ranges():
    counts = check(ArrayDataModule(NOISE, FLAGS, class_names=list("abcd"))).splits["train"].class_counts
    assert list(counts.values()) == FLAGS.sum(0).tolist()
    ranges = check(ArrayDataModule(NOISE, NUMBERS)).splits["train"].ranges
    assert ranges["2"] == pytest.approx((NUMBERS[:, 2].min(), NUMBERS[:, 2].mean(), NUMBERS[:, 2].max()))


def scored(labels):
    """The scores of an untrained model, those for each class, and its outputs."""
    torch.manual_seed(0)
    model = Classifier(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 4)))
    data = ArrayDataModule(NOISE, labels, val_images=NOISE, val_labels=labels, batch_size=7, class_names=list("abcd"))
    [scores] = quiet_trainer().validate(model, data, verbose=False)
    return scores | model.scores_by_class("val", data.class_names), model(joined(data.val_dataloader())[0]).detach()


def assert_scores(scores, name, by_class, whole, title=None):
    assert scores[f"val/{name}"] == pytest.approx(float(whole), rel=1e-5)
    assert [scores[f"val/{title or name}/{each}"] for each in "abcd"] == pytest.approx(list(by_class), rel=1e-5)


def test_the_scores_of_one_class():
    labels = np.arange(COUNT) % 5 % 4
    scores, outputs = scored(labels)
    hits = outputs.argmax(1).numpy() == labels
    assert_scores(scores, "acc", [hits[labels == label].mean() for label in range(4)], hits.mean())


def test_the_scores_of_several_classes():
    scores, outputs = scored(FLAGS)
    arguments = outputs.sigmoid(), torch.tensor(FLAGS).long(), 4
    for name, title, reference in [("map", "ap", multilabel_average_precision), ("f1", "f1", multilabel_f1_score)]:
        by_class = reference(*arguments, average=None)
        assert_scores(scores, name, by_class.tolist(), by_class.mean(), title)


def test_the_scores_of_numbers():
    scores, outputs = scored(NUMBERS)
    errors = outputs.numpy() - NUMBERS
    assert_scores(scores, "mae", abs(errors).mean(0), abs(errors).mean())
    assert_scores(scores, "rmse", (errors**2).mean(0) ** 0.5, (errors**2).mean() ** 0.5)


@pytest.mark.parametrize(
    ("task", "is_good", "column"),
    [
        ("multilabel", lambda scores: scores["val/map"] > 0.95 and scores["val/f1/1"] > 0.8, "predicted_classes"),
        ("regression", lambda scores: scores["val/mae"] < 40 and scores["val/rmse/0"] < 60, "predicted 1"),
    ],
)
def test_train_py_learns_them_and_its_checkpoint_predicts(stoker, tmp_path, task, is_good, column):
    bars = ("data=images", "+data.train._target_=own_datasets.Bars", f"+data.train.task={task}", "aug=none")
    small = ("data.image_size=32", "data.scale=1", "data.batch_size=16", "model=resnet9", "model.width=4")
    run = stoker("train", *bars, *small, "data.val_size=56", "trainer.max_epochs=5")
    assert is_good(metrics_of(run))
    photos = write_photos(tmp_path / "photos", {"new": 3}) / "new"
    predicted = stoker("train", "mode=predict", f"ckpt_path={run}/checkpoints/best.ckpt", f"data.root={photos}")
    rows = list(csv.DictReader((predicted / "predictions.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [column in row for row in rows] == [True] * 3


def test_grey_is_pillows_for_files_and_for_arrays(tmp_path):
    root = write_photos(tmp_path, {"a": 3, "b": 3}, ".png")
    reference = v2.Compose([v2.Grayscale(), v2.Resize(27), v2.CenterCrop(24), v2.PILToTensor()])
    expected = torch.stack([reference(Image.open(path)) for path in sorted(root.rglob("*.png"))])
    data = ImageDataModule(root, 24, channels=1, dtype="uint8")
    assert (joined(data.train_eval_dataloader())[0].int() - expected).abs().max() <= 1
    image = photo_like(8, 9)
    [(grey, _)] = ArrayDataModule(image[None], [0], channels=1, dtype="uint8").train_eval_dataloader()
    assert np.array_equal(grey[0, 0], to_pillow(image).convert("L"))
    assert data.image_shape == (1, 24, 24)


@pytest.mark.parametrize(("model", "inputs"), [("model=timm model.name=resnet10t", 1), ("model=resnet9_small", 3)])
def test_models_take_one_channel(stoker, tmp_path, model, inputs):
    root = write_photos(tmp_path / "photos", {"a": 6, "b": 6})
    options = ("data=images", f"data.root={root}", "data.channels=1", "data.image_size=32", "data.val_size=4")
    run = stoker("train", *options, *model.split(), "trainer.max_epochs=1")
    weights = torch.load(run / "checkpoints/best.ckpt", weights_only=True)["state_dict"]
    assert next(iter(weights.values())).shape[1] == inputs
    scored = stoker("train", "mode=validate", f"ckpt_path={run}/checkpoints/best.ckpt")
    assert metrics_of(scored) == pytest.approx(metrics_of(run))
