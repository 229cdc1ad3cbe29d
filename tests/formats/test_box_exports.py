"""YOLO, Pascal VOC, tables and Parquet give the boxes that the same scenes give as COCO."""

import json

import pytest
import torch

from downloads import BOX_CLASSES, objects_of, write_box_parquet, write_box_table, write_voc, write_yolo
from scenes import scenes, write_images, write_json
from stoker import CocoDataModule, StokerError
from stoker.detection import Detections

COUNT = 6


def opened(root, **options):
    return CocoDataModule(root, 100, match=False, train_on_crowds=True, **options)


def assert_has_the_scenes(data):
    contents, (_, targets) = scenes(COUNT), next(iter(data.train_eval_dataloader()))
    for image, target in zip(contents["images"], targets, strict=True):
        expected = torch.tensor(objects_of(contents, image), dtype=torch.float32).reshape(-1, 5)
        assert [data.class_names[label - 1] for label in target["labels"]] == [
            BOX_CLASSES[int(row[0])] for row in expected
        ]
        scale = 100 / torch.tensor([image["width"], image["height"]] * 2)
        torch.testing.assert_close(target["boxes"], expected[:, 1:] * scale, atol=1e-3, rtol=0)


def edit(path, old, new):
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new, 1), "utf-8")


@pytest.mark.parametrize(
    ("write", "layout", "options"),
    [
        (write_yolo, {}, {}),
        (write_yolo, {"polygons": True}, {}),
        (write_yolo, {"images": "{}/images"}, {}),
        (write_voc, {}, {}),
        (write_voc, {"images": "all", "annotations": "all"}, {}),
        (write_box_table, {}, {}),
        (write_box_parquet, {}, {}),
        (write_box_parquet, {"as_structs": True}, {}),
        (write_box_parquet, {"corners": True}, {"box_format": "xyxy"}),
    ],
)
def test_the_boxes_are_the_scenes(tmp_path, write, layout, options):
    assert_has_the_scenes(opened(write(tmp_path, COUNT, **layout), **options))


def test_corners_in_parquet_are_not_taken_for_sizes(tmp_path):
    with pytest.raises(StokerError, match="box_format=xyxy"):
        opened(write_box_parquet(tmp_path, 40, corners=True)).setup("fit")


def test_yolo_as_roboflow_and_other_machines_write_it(tmp_path):
    root = write_yolo(tmp_path / "export", COUNT, "{}/images")
    names = "".join(f"  {label}: {name}\n" for label, name in enumerate(BOX_CLASSES))
    code = f"download: open('{tmp_path}/ran', 'w')\n"
    (root / "data.yaml").write_text(f"train: ../train/images\ntest: ../test/images\n{code}names:\n{names}", "utf-8")
    assert_has_the_scenes(opened(tmp_path))
    (root / "list.txt").write_text(
        "".join(f"/home/me/train/images/{each['file_name']}\n" for each in scenes(COUNT)["images"])
    )
    (root / "data.yaml").write_text(f"path: /home/me\ntrain: list.txt\nnames:\n{names}", "utf-8")
    assert_has_the_scenes(opened(root))
    assert not (tmp_path / "ran").exists()


def test_only_a_yaml_file_that_the_user_names_may_lead_out_of_its_folder(tmp_path):
    write_yolo(tmp_path / "elsewhere", COUNT)
    description = write_json(tmp_path / "root/a.yaml", {"train": "../elsewhere/images/train", "names": BOX_CLASSES})
    with pytest.raises(StokerError, match="set root to the YAML file"):
        opened(description.parent).setup("fit")
    assert_has_the_scenes(opened(description))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("3 .5 .5 .1 .1", "no class 3"),
        ("0 50 50 10 10", "no fractions"),
        ("0 .5 .5 .1", "4 numbers"),
        ("a .5 .5 .1 .1", "'a'"),
    ],
)
def test_a_wrong_yolo_row_is_named_though_the_index_was_cached(tmp_path, row, message):
    opened(write_yolo(tmp_path, COUNT)).setup("fit")
    (tmp_path / "labels/train/0_002.txt").write_text(f"\n{row}")
    with pytest.raises(StokerError, match=rf"line 2 of .*0_002\.txt: .*{message}"):
        opened(tmp_path).setup("fit")


def test_voc_lists_its_splits_and_a_difficult_object_is_neither_hit_nor_miss(tmp_path):
    lists = write_voc(tmp_path, COUNT) / "ImageSets/Main"
    lists.mkdir(parents=True)
    (lists / "train.txt").write_text("0_000\n0_002\n0_003\n0_004\n0_005\n")
    (lists / "val.txt").write_text("0_001\n")
    annotation = tmp_path / "Annotations/0_001.xml"
    edit(annotation, "<name>blue", "<name>green")
    edit(annotation, "<difficult>0", "<difficult>1")
    data = opened(tmp_path)
    assert data.split_sizes == {"train": 5, "val": 1}
    _, [target] = next(iter(data.val_dataloader()))
    boxes = torch.tensor(objects_of(scenes(COUNT), scenes(COUNT)["images"][1]))[:, 1:].float()
    boxes[:, 2:] -= boxes[:, :2]

    def score(*found):
        labels = target["labels"][:1].expand(len(found))
        detections = Detections(
            target["image_id"].expand(len(found)), boxes[list(found)], torch.ones(len(found)), labels
        )
        return data.score(detections, "val")["map"]

    assert [score(1), score(0, 1), score(0)] == pytest.approx([1, 1, 0])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<annotation>", '<!DOCTYPE a [<!ENTITY e SYSTEM "other.txt">]><annotation>', "entities"),
        ("</annotation>", "", "no element found"),
        ("</part><bndbox><xmin>", "</part><bndbox><xmin>a", "could not convert"),
    ],
)
def test_a_wrong_voc_file_is_named(tmp_path, old, new, message):
    edit(write_voc(tmp_path, COUNT) / "Annotations/0_000.xml", old, new)
    with pytest.raises(StokerError, match=rf"0_000\.xml: .*{message}"):
        opened(tmp_path).setup("fit")


def test_coco_with_text_ids(tmp_path):
    contents = scenes(COUNT)
    write_images(tmp_path / "images", contents)
    named = json.loads(json.dumps(contents))
    for record, key in [
        *((each, "id") for each in named["images"]),
        *((each, "image_id") for each in named["annotations"]),
    ]:
        record[key] = f"frame-{record[key]}"
    assert_has_the_scenes(opened(write_json(tmp_path / "result.json", named).parent))
