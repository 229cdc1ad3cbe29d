"""A user's own dataset, in each form that it can take."""

import io
import os

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import CIFAR10, FakeData, ImageFolder
from torchvision.transforms import v2

from own_datasets import InHdf5, Pictures, Slow, encoded, picture, write_hdf5
from stoker import ImageDataModule, ImageNetDataModule, StokerError
from stoker.transforms import RandomCrop
from support import REPOSITORY, joined, metrics_of, run_python, same, write_photos

REFERENCE = v2.Compose([v2.Resize(27), v2.CenterCrop(24), v2.PILToTensor()])


def evaluated(dataset, **options):
    return joined(ImageDataModule(train=dataset, image_size=24, dtype="uint8", **options).train_eval_dataloader())


def assert_as_pillow(images, pictures):
    """Within a level, as older releases of Pillow order a resize's passes otherwise."""
    expected = torch.stack([REFERENCE(each.convert("RGB")) for each in pictures])
    assert (images.int() - expected).abs().max() <= 1


@pytest.mark.parametrize(
    "form",
    [
        lambda path: path,
        str,
        lambda path: path.read_bytes(),
        Image.open,
        lambda path: np.array(Image.open(path)),
        lambda path: v2.functional.pil_to_tensor(Image.open(path)),
    ],
)
@pytest.mark.parametrize("item", [lambda *parts: parts, lambda image, label: {"label": label, "img": image}])
def test_every_form_of_image_and_item_gives_pillows_pixels(tmp_path, form, item):
    for sample in range(5):
        picture(sample).save(tmp_path / f"{sample}.png")
    images, labels = evaluated([item(form(tmp_path / f"{sample}.png"), sample % 2) for sample in range(5)])
    assert_as_pillow(images, map(picture, range(5)))
    assert labels.tolist() == [0, 1, 0, 1, 0]


def test_an_image_folder_gives_the_batches_of_its_folders(tmp_path):
    root, options = write_photos(tmp_path, {"cat": 9, "dog": 8}), {"batch_size": 4, "val_size": 4, "drop_last": False}
    for dataset in (ImageFolder(root), ImageFolder(root, v2.Identity())):
        data = ImageDataModule(train=dataset, image_size=24, **options)
        assert same(data.train_dataloader(), ImageNetDataModule(root, 24, **options).train_dataloader())
        assert data.class_names == ["cat", "dog"]
        assert isinstance(dataset[0][0], Image.Image)


def test_wrappers_and_target_transforms_are_honoured(tmp_path):
    dataset = ImageFolder(write_photos(tmp_path, {"a": 6, "b": 6}), target_transform=lambda label: 5 - label)
    for wrapped in (dataset, Subset(dataset, [11, 0, 7]), ConcatDataset([dataset, FakeData(4, (3, 40, 30))])):
        images, labels = evaluated(wrapped)
        pictures, expected = zip(*(wrapped[sample] for sample in range(len(wrapped))), strict=True)
        assert_as_pillow(images, pictures)
        assert labels.tolist() == list(map(int, expected))


def test_torchvisions_cifar(cifar, monkeypatch):
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    options = {"image_size": 32, "scale": 1, "dtype": "uint8"}
    data = ImageDataModule(train=CIFAR10(cifar.root), test=CIFAR10(cifar.root, train=False), **options)
    assert same([joined(data.test_dataloader())], [(cifar.test, cifar.test_labels)])
    assert data.class_names == cifar.classes


@pytest.mark.parametrize("worker_type", ["threads", "processes"])
def test_an_hdf5_file_of_pixels_or_of_files(tmp_path, worker_type):
    path, options = write_hdf5(tmp_path / "images.h5"), {"worker_type": worker_type, "batch_size": 4, "num_workers": 2}
    images, labels = evaluated(InHdf5(path), **options)
    assert_as_pillow(images, [picture(sample).resize((32, 32)) for sample in range(23)])
    assert labels.tolist() == [sample % 3 for sample in range(23)]
    files = [Image.open(io.BytesIO(encoded(sample))) for sample in range(23)]
    assert_as_pillow(evaluated(InHdf5(path, "files"), **options)[0], files)


def test_a_hugging_face_dataset_with_its_class_names_and_a_test_split_without_labels():
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["z", "y", "x"])})
    train, test = (
        datasets.Dataset.from_dict({"image": list(map(picture, range(4))), "label": labels}, features)
        for labels in ([2, 0, 0, 1], [-1] * 4)
    )
    for dataset in (train, train.with_format("torch"), train.with_transform(lambda rows: rows)):
        images, labels = evaluated(dataset)
        assert_as_pillow(images, train["image"])
        assert labels.tolist() == [2, 0, 0, 1]
    data = ImageDataModule(train=train, test=test)
    assert (data.class_names, data.split_names) == (["z", "y", "x"], ("train", "unlabelled"))


def test_targets_are_read_beforehand_only_for_a_split_or_weights():
    for options, reads_all in [({}, False), ({"val_size": 9}, True), ({"weights": "balanced"}, True)]:
        dataset = Pictures(count=200)
        data = ImageDataModule(train=dataset, worker_type="threads", num_workers=0, **options)
        data.setup("fit")
        data.train_dataloader().state_dict()
        assert (dataset.calls >= 200) == reads_all
        assert dataset.calls < 220


def test_a_slow_dataset_runs_in_processes_that_last_and_draws_by_seed_epoch_and_sample():
    def passes(**options):
        loader = ImageDataModule(
            train=Slow(), image_size=8, columns=[2, 3], shuffle=False, **options
        ).train_dataloader()
        return [[torch.cat(column) for column in zip(*(batch[2].values() for batch in loader))] for _ in range(3)]  # noqa: B905

    pids, draws = zip(*passes(num_workers=2, batch_size=8), strict=True)
    workers = set(torch.cat(pids).tolist())
    assert len(workers) <= 2
    assert os.getpid() not in workers
    assert len(torch.cat(draws).unique()) == 240
    assert same([draws], [[column for _, column in passes(num_workers=0, batch_size=5)]])


def test_each_splits_class_names_lead_to_the_labels_of_the_first(tmp_path):
    train, val = write_photos(tmp_path / "t", {"a": 2, "b": 2, "c": 2}), write_photos(tmp_path / "v", {"c": 2})
    assert joined(ImageDataModule(train=ImageFolder(train), val=ImageFolder(val)).val_dataloader())[1].tolist() == [
        2,
        2,
    ]
    data = ImageDataModule(train=[(picture(0), name) for name in "cab"], val=[(picture(0), "c")])
    assert joined(data.val_dataloader())[1].tolist() == [2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": "photos"}, "For a folder, set root"),
        ({"train": iter([])}, "__len__ and __getitem__"),
        ({"train": []}, "is empty"),
        ({"train": [(torch.rand(3, 9, 9), 0)]}, r"train\[0\].*float32(?s:.*)Leave ToTensor"),
        ({"train": [(encoded(0), 0), (b"junk", 1)]}, r"Cannot read train\[1\]"),
        ({"train": [("missing.jpg", 0)]}, r"missing\.jpg"),
        ({"train": [{"photo": encoded(0), "label": 0}]}, "Set image_column"),
        ({"train": [{"image": encoded(0), "age": 3, "sex": 0}]}, "Which of age, sex is the target"),
        ({"train": [(encoded(0), {"boxes": []})]}, "such as boxes"),
        ({"train": [(encoded(0), 3.0)]}, "Set task=classification or task=regression"),
        ({"train": [(encoded(0), [0, 1, 0])]}, "argmax"),
        ({"train": [(encoded(0), 0), (encoded(1), 0.5)]}, "whole numbers"),
        ({"train": [(encoded(0), 0.5), (encoded(1), np.nan)]}, "NaN"),
        ({"train": Pictures(), "columns": ["age"]}, "have no age"),
        ({"train": Pictures(), "root": "photos"}, "Nothing reads root"),
        ({"train": Pictures(), "geometry": RandomCrop(padding=4)}, "give RandomCrop.* a size"),
        ({"train": Pictures(), "classes": ["a", "b"]}, "a label 2"),
    ],
)
def test_what_cannot_be_read_is_named(options, message):
    with pytest.raises(StokerError, match=message):
        list(ImageDataModule(**options).train_dataloader())


def test_bad_items_can_be_skipped():
    items = [(b"junk" if sample in (0, 3) else encoded(sample), sample) for sample in range(5)]
    assert evaluated(items, on_bad_image="skip")[1].tolist() == [1, 2, 4]


def test_from_the_command_line(stoker):
    own = (
        "+data.train._target_=torchvision.datasets.FakeData",
        "+data.train.size=24",
        "+data.train.image_size=[3,9,9]",
    )
    small = ("data.image_size=32", "data.batch_size=8", "model=resnet9", "model.width=2", "trainer.max_epochs=1")
    run = stoker("train", "data=images", *own, *small, "data.val_size=10")
    scored = stoker("train", "mode=validate", f"ckpt_path={run}/checkpoints/best.ckpt", "data=images", *own)
    assert metrics_of(scored) == pytest.approx(metrics_of(run))


def test_the_example_of_a_format(tmp_path):
    for sample in range(10):
        picture(sample).save(tmp_path / f"{['great_dane', 'pug'][sample % 2]}_{sample}.jpg")
    printed = run_python(REPOSITORY / "examples/own_format.py", tmp_path).stdout
    assert "2 (great_dane, pug)" in printed
    assert "[8, 3, 224, 224]" in printed
