"""Each kind of annotation file gives the batches of a clean one, or an error that names the record."""

import copy
import json
import shutil

import pytest
import torch
from PIL import Image

from scenes import picture, scenes, write_images, write_json
from stoker import CocoDataModule, StokerError
from support import same


def contents_of(data, split="train"):
    """Pixels, boxes, class names and areas, whatever the ids are."""
    (batch,) = data.train_eval_dataloader() if split == "train" else getattr(data, f"{split}_dataloader")()
    names = [[data.class_names[label - 1] for label in row if label] for row in batch.labels.tolist()]
    areas = [each["area"] for each in data.ground_truth(split).anns.values()]
    return batch.images, batch.boxes, names, areas


def assert_clean(data, clean, split="train", areas=True):
    ours = contents_of(data, split)
    assert torch.equal(ours[0], clean[0])
    torch.testing.assert_close(ours[1], clean[1])
    assert ours[2] == clean[2]
    assert not areas or ours[3] == clean[3]


@pytest.fixture(scope="module")
def clean(coco):
    return contents_of(CocoDataModule(coco.root, 24))


@pytest.fixture
def export(coco, tmp_path):
    """The train split as Label Studio lays it out. Call it with a function that changes the JSON."""
    shutil.copytree(coco.root / "train2017", tmp_path / "images")

    def load(change=lambda contents: None, **options):
        contents = copy.deepcopy(coco.train)
        change(contents)
        write_json(tmp_path / "result.json", contents)
        return CocoDataModule(tmp_path, 24, **options)

    return load


@pytest.mark.parametrize(
    ("annotations", "images", "prefix"),
    [
        ("annotations/instances_train2014.json", "train2014", ""),
        ("annotations/bbox_only_instances_train2017.json", "images/train2017", ""),
        ("train/_annotations.coco.json", "train", ""),
        ("annotations/instances_default.json", "images", ""),
        ("annotations/instances_Train.json", "images/Train", ""),
        ("annotations/instances_default.json", "images/default/day", "day/"),
        ("result.json", "images", "..\\..\\label-studio\\media\\upload\\1\\"),
        ("result.json", "images", "images/"),
        ("dataset.json", "tops", "tops\\"),
        ("train.json", "tops", "C:\\Users\\me\\tops\\"),
        ("annotations.json", "JPEGImages", "./JPEGImages/"),
    ],
)
def test_layouts(coco, clean, tmp_path, annotations, images, prefix):
    shutil.copytree(coco.root / "train2017", tmp_path / images)
    renamed = [image | {"file_name": prefix + image["file_name"]} for image in coco.train["images"]]
    path = write_json(tmp_path / annotations, coco.train | {"images": renamed})
    write_json(path.with_name("captions_train2017.json"), {})
    write_json(tmp_path / "annotations/instances_val2019.json", {})  # whose images were not fetched
    assert CocoDataModule(tmp_path).split_sizes == {"train": 12}
    assert_clean(CocoDataModule(tmp_path, 24), clean)
    assert_clean(CocoDataModule(image_size=24, train_annotations=path, train_images=tmp_path / images), clean)


def test_an_earlier_years_validation_set_is_not_paired_with_a_later_train_set(coco, tmp_path):
    root = shutil.copytree(coco.root, tmp_path / "coco")
    (root / "val2017").rename(root / "val2014")
    shutil.copy(root / "annotations/instances_val2017.json", root / "annotations/instances_val2014.json")
    assert CocoDataModule(root).split_names == ("train",)


def test_roboflow_with_its_parent_category_and_three_splits(coco, clean, tmp_path):
    for split, order in {"train": [7, 3, 90], "valid": [90, 7, 3], "test": [3, 90, 7]}.items():
        contents, names = copy.deepcopy(coco.train), {each["id"]: each["name"] for each in coco.train["categories"]}
        write_images(tmp_path / split, contents)
        contents["categories"] = [{"id": 0, "name": "blue", "supercategory": "none"}]
        contents["categories"] += [
            {"id": n, "name": names[old], "supercategory": "blue"} for n, old in enumerate(order, 1)
        ]
        for number, annotation in enumerate(contents["annotations"]):
            annotation.update(id=number, category_id=order.index(annotation["category_id"]) + 1)
        write_json(tmp_path / split / "_annotations.coco.json", contents)
    data = CocoDataModule(tmp_path, 24)
    assert (data.class_names, data.label_map) == (["green", "röd", "blue"], {1: 1, 2: 2, 3: 3})
    for split in ("train", "val", "test"):
        assert_clean(data, clean, split)
    assert min(data.ground_truth("test").anns) == 1
    with pytest.raises(StokerError, match="category 'blue', which the class map lacks"):
        CocoDataModule(tmp_path, classes=["green", "röd"]).setup("fit")


def test_only_an_unused_parent_is_dropped(export):
    more = [
        {"id": 0, "name": "all"},
        {"id": 1, "name": "rare", "supercategory": "all"},
        {"id": 2, "name": "rare", "supercategory": "blue"},
    ]
    data = export(lambda contents: contents["categories"].extend(more))
    assert data.class_names == ["green", "röd", "blue", "rare (id 1)", "rare (id 2)"]


def each(key, change):
    return lambda contents: [change(record) for record in contents[key]]


def with_empty_boxes(contents):
    first = contents["annotations"][0]
    contents["annotations"][1:1] = [first | {"bbox": box} for box in ([], [5, 5, 0, 9], [9, 9, 4, -2], [500, 5, 9, 9])]


@pytest.mark.parametrize(
    "change",
    [
        each("annotations", lambda record: [record.pop(key) for key in ("id", "area")]),
        each("annotations", lambda record: record["iscrowd"] or record.pop("iscrowd")),
        each("annotations", lambda record: record.update(area=1.0, iscrowd=bool(record["iscrowd"]))),
        each("annotations", lambda record: record.update(area=float("nan"), segmentation=None)),
        each(
            "annotations",
            lambda record: record.update(bbox=list(map(str, record["bbox"])), image_id=str(record["image_id"])),
        ),
        each("images", lambda record: [record.pop(key) for key in ("height", "width")]),
        each("images", lambda record: record.update(height=None, width=0)),
        each("images", lambda record: record.update(file_name=record["file_name"].upper())),
        lambda contents: [contents.pop("info"), contents["images"].reverse()],
        with_empty_boxes,
    ],
)
def test_records_as_tools_write_them(export, clean, change):
    assert_clean(export(change), clean)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(coco, export, clean, tmp_path, encoding):
    data, text = export(), json.dumps(coco.train, ensure_ascii=False, indent=2).replace("ö", "o\u0308")
    (tmp_path / "result.json").write_text(text, encoding, newline="\r\n")
    assert_clean(data, clean)


def test_repairs_are_counted_in_one_line(export, caplog):
    def change(contents):
        contents["annotations"][0]["bbox"] = [-2, 10, 500, 5]
        with_empty_boxes(contents)

    data = export(change)
    assert contents_of(data)[1][0, 0, [0, 2]].tolist() == [0, 1]
    assert [line for line in caplog.messages if "Repairs" in line] == [
        "Repairs to the train annotations: 1 boxes clipped to their image, 4 empty boxes dropped."
    ]


def test_images_that_were_scaled_afterwards(export, clean):
    def double(contents):
        each("images", lambda record: record.update(height=2 * record["height"], width=2 * record["width"]))(contents)
        each("annotations", lambda record: record.update(bbox=[2 * value for value in record["bbox"]]))(contents)

    assert_clean(export(double), clean)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_turned_photos(tmp_path, suffix):
    contents = scenes(4, suffix=suffix)
    write_images(tmp_path / "clean", contents)
    clean = contents_of(CocoDataModule(write_json(tmp_path / "clean/result.json", contents), 24))
    exif = Image.Exif()
    exif[0x0112] = 6

    def load(name, turn, swap, annotations=contents["annotations"], **options):
        (tmp_path / name).mkdir()
        for image in contents["images"]:
            picture(contents, image).rotate(turn, expand=True).save(
                tmp_path / name / image["file_name"], exif=exif, quality=95
            )
        images = [
            each | {"height": each["width"], "width": each["height"]} if swap else each for each in contents["images"]
        ]
        write_json(tmp_path / name / "result.json", contents | {"images": images, "annotations": annotations})
        return contents_of(CocoDataModule(tmp_path / name, 24, **options))

    wide = [*contents["annotations"], contents["annotations"][-1] | {"bbox": [70, 0, 9, 9], "iscrowd": 1}]
    small = contents["annotations"][:1]
    for ours in (load("upright", 90, False), load("stored size", 90, True, wide), load("all stored", 0, False, wide)):
        assert (ours[0] - clean[0]).abs().mean() < 0.03
        torch.testing.assert_close(ours[1], clean[1])
    with pytest.raises(StokerError, match=r"image 28 \(0_000.*either frame"):
        load("unclear", 90, True, small)
    torch.testing.assert_close(load("told", 90, True, small, box_frame="upright")[1][0, 0], clean[1][0, 0])


def first(key, **values):
    return lambda contents: contents[key][0].update(values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (first("annotations", image_id=5), r"annotations\[0\] .* image_id 5, which no image"),
        (first("annotations", category_id=5), r"annotations\[0\] .* category_id 5"),
        (first("annotations", bbox=[1, 2, 3]), r"annotations\[0\] .* four finite"),
        (first("annotations", bbox=[1, 2, 3, 4, 5]), r"annotations\[0\]"),
        (first("annotations", bbox=[1, 2, 3, float("inf")]), r"annotations\[0\] .* four finite"),
        (lambda contents: contents["annotations"][3].pop("bbox"), r"annotations\[3\] .* `bbox`"),
        (first("images", id=7), "image id 7 occurs twice"),
        (first("images", id=[7]), r"images\[0\]"),
        (first("images", width=300), r"image 84 \(0_000.png\) .* said to be 300 x"),
        (first("images", file_name="gone.png"), r"no file .* image 84 \(gone.png\)"),
        (first("images", file_name="/elsewhere/0_001.png"), "could be both"),
        (lambda contents: contents.pop("images"), "`images`"),
    ],
)
def test_errors_name_the_record(export, change, message):
    with pytest.raises(StokerError, match=message):
        export(change).setup("fit")


@pytest.mark.parametrize(
    ("contents", "message"), [(b'{"images": [', "line 1"), (b"[]", "got `array`"), (b"", "line 1")]
)
def test_a_file_that_is_not_coco(export, tmp_path, contents, message):
    data = export()
    (tmp_path / "result.json").write_bytes(contents)
    with pytest.raises(StokerError, match=f"result.json.*{message}"):
        data.setup("fit")


def test_a_namesake_in_another_folder_is_not_taken(export, tmp_path):
    (tmp_path / "images/b").mkdir()
    (tmp_path / "images/0_000.png").rename(tmp_path / "images/b/0_000.png")
    with pytest.raises(StokerError, match="no file"):
        export(first("images", file_name="a/0_000.png")).setup("fit")


def test_missing_and_bad_images_can_be_skipped(export, tmp_path):
    (tmp_path / "images/0_000.png").unlink()
    (tmp_path / "images/0_004.png").write_bytes(b"")
    data = export(on_bad_image="skip")
    assert sum(len(batch.images) for batch in data.train_dataloader()) == 10
    assert len(data.bad_images) == 2


def test_a_single_file_is_split_by_val_size(export):
    data = export(val_size=4, with_ids=True)
    (train,), (val,) = data.train_dataloader(), data.val_dataloader()
    assert sorted([*train.ids.tolist(), *val.ids.tolist()]) == list(range(12))
    assert sorted(data.ground_truth().imgs) == sorted(val.image_ids.tolist())


def test_changes_are_noticed_by_the_cache_and_by_a_resume(export, tmp_path):
    loader = export().train_dataloader()
    assert same(loader, CocoDataModule(tmp_path, 24).train_dataloader())
    with pytest.raises(StokerError, match="dataset has changed"):
        export(first("annotations", bbox=[1, 1, 5, 5])).train_dataloader().load_state_dict(loader.state_dict())
    loader = CocoDataModule(tmp_path, 24).train_dataloader()
    Image.new("RGB", (20, 90)).save(tmp_path / "images/0_003.png")
    with pytest.raises(StokerError, match=r"0_003\.png has changed its size"):
        list(loader)
    with pytest.raises(StokerError, match=r"0_003\.png.*its file is 20 x 90"):
        CocoDataModule(tmp_path, 24).train_dataloader()
