import json
import shutil

import numpy as np
import pytest
from PIL import Image

from scenes import write_coco, write_json
from stoker import ArrayDataModule, CIFARDataModule, CocoDataModule, ImageNetDataModule, check, pack
from support import write_photos


@pytest.fixture
def photos(tmp_path):
    root = tmp_path / "photos"
    write_photos(root / "train", {"cat": 20, "dog\x1b[2J": 2}, ".png")
    (root / "val/cat").mkdir(parents=True)
    Image.open(root / "train/cat/0_3.png").save(root / "val/cat/leak.bmp")
    Image.new("RGB", (9, 9)).save(root / "val/cat/own.png")
    return root


def test_statistics_and_counts_of_arrays(cifar):
    report = check(CIFARDataModule(cifar.root))
    train, values = report.splits["train"], cifar.train.double() / 255
    assert train.mean == pytest.approx(values.mean((0, 2, 3)).tolist())
    assert train.std == pytest.approx(values.std((0, 2, 3), correction=0).tolist())
    assert (train.class_counts, report.errors, report.identical) == (dict.fromkeys(cifar.classes, 10), [], [])
    assert not check(CIFARDataModule(cifar.root, split="search")).identical
    leaky = ArrayDataModule(cifar.train, cifar.train_labels, test_images=cifar.train[5:6], test_labels=[0])
    assert check(leaky).identical == [[("train", "5"), ("test", "0")]]


def test_leaks_imbalance_and_missing_classes_are_warnings(photos, tmp_path):
    for root in (photos, pack(ImageNetDataModule(photos), tmp_path / "pack")):
        report = check(ImageNetDataModule(root))
        assert report.identical == [[("train", "cat/0_3.png"), ("val", "cat/leak.bmp")]]
        assert (report.splits["train"].imbalance, report.splits["val"].missing_classes) == (10, ["dog\x1b[2J"])
        assert (len(report.warnings), report.errors) == (3, [])
        assert "\x1b" not in str(report)


def test_the_command_lists_every_bad_file_and_fails(stoker, photos, tmp_path, capsys):
    (photos / "train/cat/0_1.png").write_bytes(b"")
    (photos / "val/cat/own.png").write_bytes((photos / "train/cat/0_2.png").read_bytes()[:200])
    options = ("data=imagenet", f"data.root={photos}")
    with pytest.raises(SystemExit, match="has the errors above"):
        stoker("check", *options, "check.json=out/report.json")
    found = json.loads((tmp_path / "out/report.json").read_text())["splits"]
    assert [list(found[split]["unreadable"]) for split in ("train", "val")] == [["cat/0_1.png"], ["cat/own.png"]]
    pasted = capsys.readouterr().out.split("'")[-2]
    stoker("check", *options, "data.on_bad_image=skip", pasted)
    assert "skipped images (1)" in capsys.readouterr().out


def test_a_split_that_cannot_be_read_does_not_hide_the_others(photos):
    shutil.copytree(photos / "val/cat", photos / "val/bird")
    report = check(ImageNetDataModule(photos))
    assert report.splits["train"].images == 22
    assert "'bird'" in report.errors[0]


def test_boxes(tmp_path):
    written = write_coco(tmp_path)
    first, second, third, *_ = written.train["annotations"]
    first["bbox"], second["bbox"], third["bbox"] = [5, 5, 1, 1], [5, 5, 0, 0], [-9, 0, 60, 30]
    write_json(tmp_path / "annotations/instances_train2017.json", written.train)
    (tmp_path / "val2017/1_000.png").unlink()
    data = CocoDataModule(tmp_path)
    train, val = check(data).splits.values()
    assert train.repairs == {"boxes clipped to their image": 1, "empty boxes dropped": 1}
    assert train.poorly_matched[0] == ("0_000.png", "röd", pytest.approx(0.04, abs=0.03))
    kept = [each["category_id"] for each in written.train["annotations"] if each["bbox"][2] and not each["iscrowd"]]
    assert list(train.class_counts.values()) == np.bincount(kept)[[7, 3, 90]].tolist()
    assert (val.images, list(val.unreadable.values()), data.bad_images) == (6, ["the file is missing"], {})
