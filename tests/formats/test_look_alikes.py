"""Folders become classes only if they are classes. What is plain is unwrapped, and the rest is refused by name."""

import io
import os
import tarfile

import pytest
from PIL import Image

from stoker import ImageNetDataModule, StokerError, check, pack
from strangers import Stranger
from support import joined, quiet_trainer


def contents_of(name):
    file = io.BytesIO()
    if name.endswith((".jpg", ".png")):
        Image.new("RGB", (8, 8)).save(file, "PNG")
    return file.getvalue()


def write(root, description):
    """A path that ends in / gets two images. `a.tar:x,y` is a tar of those members, and `a.csv=1,2|3,4` has text."""
    for entry in description.split():
        name, _, members = entry.partition(":")
        name, _, text = name.partition("=")
        for each in [f"{name}0.jpg", f"{name}1.jpg"] if name.endswith("/") else [name]:
            (root / each).parent.mkdir(parents=True, exist_ok=True)
            (root / each).write_bytes(text.replace("|", "\n").encode() or contents_of(each))
        if members:
            with tarfile.open(root / name, "w") as tar:
                for member in members.split(","):
                    info = tarfile.TarInfo(member)
                    info.size = len(contents_of(member))
                    tar.addfile(info, io.BytesIO(contents_of(member)))
    return root


def fitted(root, **options):
    data = ImageNetDataModule(root, 8, **options)
    data.prepare_data()
    data.setup("fit")
    return data


@pytest.mark.parametrize(
    ("description", "sizes"),
    [
        ("pets/cat/ pets/dog/ README.md docs/notes.txt", {"train": 4}),
        ("archive/pets/train/cat/ archive/pets/train/dog/ archive/pets/val/dog/", {"train": 4, "val": 2}),
        ("train/train/cat/ train/train/dog/ test/test/cat/", {"train": 4, "test": 2}),
        (
            "training_set/training_set/cat/ training_set/training_set/dog/ test_set/test_set/dog/",
            {"train": 4, "test": 2},
        ),
        (
            "seg_train/seg_train/cat/ seg_train/seg_train/dog/ seg_test/seg_test/cat/ seg_pred/seg_pred/",
            {"train": 4, "test": 2},
        ),
        ("TrainImages/cat/ TrainImages/dog/ ValImages/cat/", {"train": 4, "val": 2}),
        ("images/cat/ images/dog/ meta/train.txt", {"train": 4}),
        ("train/images/cat/ train/images/dog/ val/images/cat/ test/images/", {"train": 4, "val": 2, "unlabelled": 2}),
        ("train/cat/ train/dog/ val/cat/2019/ val/cat/2020/ test/unknown/", {"train": 4, "val": 4, "unlabelled": 2}),
        ("train/cat/images/ train/dog/images/ unlabeled/a/ unlabeled/b/ unlabeled/c/", {"train": 4}),
        ("train.tar:cat/0.jpg,dog/0.jpg val.tar:dog/1.jpg", {"train": 2, "val": 1}),
        ("cat.tar:0.jpg,1.jpg dog.tar:0.jpg", {"train": 3}),
        ("cat/ dog/ list.csv=path,label|cat/0.jpg,0|cat/1.jpg,0|dog/0.jpg,1|dog/1.jpg,1", {"train": 4}),
        ("cat/ dog/ cat/0.txt dog/0.xml", {"train": 4}),
        (
            "train/cat/images/ train/dog/images/ test/images/ val/images/ val/val_annotations.txt=0,cat,3,9|1,dog,4,5",
            {"train": 4, "val": 2, "unlabelled": 2},
        ),
    ],
)
def test_what_is_plain_is_unwrapped(tmp_path, description, sizes):
    data = fitted(write(tmp_path, description))
    assert (data.class_names, data.split_sizes) == (["cat", "dog"], sizes)


@pytest.mark.parametrize(
    "names",
    [
        "invalid valid",
        "control test",
        "bus test train",
        "bus car train",
        "freight_train passenger_train",
        "bullet_train test_tube",
        "cat_images dog_images",
        "images text video",
        "mask no_mask",
        "photos drawings",
        "part_1 part_2",
        "test1 test2",
        "class_0 class_1",
        "00000 00001",
        "data unknown",
        "val_thorens zermatt",
    ],
)
@pytest.mark.parametrize("splits", [[""], ["train/", "val/", "test/"]], ids=["alone", "in splits"])
def test_real_classes_may_have_any_name(tmp_path, names, splits):
    data = fitted(write(tmp_path, " ".join(f"{split}{name}/" for split in splits for name in names.split())))
    assert data.class_names == sorted(names.split())
    assert list(data.split_sizes.values()) == [2 * len(data.class_names)] * len(splits)


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("train_images/ test_images/ train.csv", r"train\.csv has no rows"),
        ("images/ labels.xlsx", "table such as"),
        ("HAM_images_part_1/ HAM_images_part_2/", "parts of one set"),
        ("images_001/images/ images_002/images/", "parts of one set"),
        ("fold1/cat/ fold1/dog/ fold2/cat/ fold2/dog/", "parts of one set"),
        ("00000/ 00001/ 00000.parquet 00001.parquet", r"Cannot read .*00000\.parquet"),
        (
            "north/ south/ labels.csv=id,label|north/0,cat|north/1,dog|south/0,cat|south/1,dog",
            "different values of 'label'",
        ),
        ("images/ labels/0.txt data.yaml", "YOLO"),
        ("images/train/ images/val/ labels/train/0.txt", "YOLO"),
        ("images/train/a/ images/train/b/ labels/train/a/0.txt", "YOLO"),
        ("train/images/ train/labels/0.txt valid/images/ valid/labels/0.txt", "YOLO"),
        ("JPEGImages/ Annotations/0.xml", "Pascal VOC"),
        ("train2017/ val2017/ annotations/instances_val2017.json", "data=coco"),
        ("train/ train/_annotations.coco.json valid/", "data=coco"),
        ("images/ masks/", "pictures and their masks"),
        ("train/img/ train/gt/0.png train/gt/1.png val/img/", "pictures and their masks"),
        ("data/train-00000-of-00001.parquet", r"Cannot read .*00001\.parquet"),
        ("trainA/ trainB/ testA/ testB/", "could be the train split"),
        ("old/train/cat/ old/val/cat/ new/train/cat/ new/val/cat/", "train and test folders of its own"),
        ("bus/city/ bus/coach/ train/steam/ train/diesel/", "leave much of"),
        ("train/cat/ train/dog/ val/cat/ more/a/ more/b/ more/c/ more/d/", "leave much of"),
        ("0.jpg 1.jpg 2.jpg 3.jpg 4.jpg best/ worst/", "5 of its 9 images are in no class"),
        ("holiday/", "one class 'holiday'"),
        ("train/cat/ train/dog/ test/Cat/", "'Cat'.*Did you mean cat"),
    ],
)
def test_the_rest_is_refused_with_what_it_looks_like(tmp_path, description, message):
    with pytest.raises(StokerError, match=message):
        fitted(write(tmp_path, description))


@pytest.mark.parametrize(
    "description", ["image1.tar:0.jpg image2.tar:1.jpg", "train/0000.tar:0.jpg train/0001.tar:1.jpg"]
)
def test_numbered_tars_are_shards_and_no_classes(tmp_path, description):
    assert fitted(write(tmp_path, description)).task_name == "unlabelled"


def test_format_settles_a_doubt(tmp_path):
    assert fitted(write(tmp_path / "a", "all/images/ all/masks/"), format="class_folders").class_names == [
        "images",
        "masks",
    ]
    root = write(tmp_path / "b", "bus/city/ bus/coach/ train/steam/ train/diesel/")
    assert fitted(root, format="class_folders").class_names == ["bus", "train"]
    assert fitted(root, format="split_folders").class_names == ["diesel", "steam"]


def test_one_class_is_not_trained_on_unless_asked_for(tmp_path):
    root = write(tmp_path / "root", "train/good/ train/empty/notes.txt")
    options = {"image_size": 32, "batch_size": 2, "with_ids": True}
    for each in (root, pack(ImageNetDataModule(root), tmp_path / "pack")):
        assert "one class 'good'" in check(ImageNetDataModule(each)).errors[0]
        for given in (ImageNetDataModule(each, **options), ImageNetDataModule(each, **options).train_dataloader()):
            with pytest.raises(StokerError, match="format=split_folders"):
                quiet_trainer(max_epochs=1).fit(Stranger(), given)
    model = Stranger()
    quiet_trainer(max_epochs=1).fit(model, ImageNetDataModule(root, format="split_folders", **options))
    assert len(model.trained) == 1


def test_images_with_no_classes_can_be_predicted_on(tmp_path):
    assert ImageNetDataModule(write(tmp_path / "a", "images/")).split_sizes == {"unlabelled": 2}
    root = write(tmp_path / "b", "train/cat/ train/dog/ test/monday/")
    assert fitted(root, unlabelled=root / "test").split_sizes == {"train": 4, "unlabelled": 2}


@pytest.mark.parametrize("description", ["train/a/ train/b/ val/a/", "train/a/ train/b/", "a/ b/"])
def test_a_label_file_that_would_not_be_used_is_an_error(tmp_path, description):
    with pytest.raises(StokerError, match="val_labels is set"):
        fitted(write(tmp_path / "root", description), val_labels=write(tmp_path, "mine.txt=0.jpg,b") / "mine.txt")


@pytest.mark.parametrize("link", ["train/dog", "train/cat/more", "val"])
def test_a_link_to_a_missing_disk_is_an_error_until_it_is_back(tmp_path, link):
    root = write(tmp_path / "root", "train/bird/ train/cat/")
    (root / link).symlink_to(tmp_path / "disk")
    with pytest.raises(StokerError, match=f"{link} is a link"):
        fitted(root)
    write(tmp_path, "disk/cat/")
    assert sum(fitted(root).split_sizes.values()) == 6


def test_folders_are_listed_where_every_inode_is_0(tmp_path, monkeypatch):
    def stat(*arguments, original=os.stat, **options):
        status = original(*arguments, **options)
        times = {name: getattr(status, name) for name in ("st_mtime_ns", "st_ctime_ns")}
        return os.stat_result((status[0], 0, *status[2:]), times)

    root = write(tmp_path, "cat/ dog/deep/")
    monkeypatch.setattr(os, "stat", stat)
    assert joined(fitted(root).train_eval_dataloader())[1].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("name", "message"),
    [("0.jpg", "is one image"), ("a.zip", "unpack it"), ("a.tar:train/a/0.jpg,val/a/0.jpg", "holds train and val")],
)
def test_a_file_as_root_is_called_what_it_is(tmp_path, name, message):
    with pytest.raises(StokerError, match=message):
        fitted(write(tmp_path, name) / name.partition(":")[0])
