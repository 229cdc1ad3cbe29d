import shutil

import numpy as np
import pytest

from scenes import scenes, write_coco, write_images, write_json
from stoker import CocoDataModule, StokerError

CONVERSIONS = {
    "xywh": lambda x, y, w, h: [x, y, w, h],
    "xyxy": lambda x, y, w, h: [x, y, x + w, y + h],
    "cxcywh": lambda x, y, w, h: [x + w / 2, y + h / 2, w, h],
}
SIZE = {"width": 400, "height": 320}


def export(root, boxes, saved_as="xywh", **options):
    contents, (layout, _, unit) = scenes(1), saved_as.partition("_")
    contents["images"][0] |= SIZE
    write_images(root / "images", contents)
    scale = np.array([400, 320] * 2) / {"fractions": 1, "percent": 100}[unit] if unit else 1
    record = {"image_id": contents["images"][0]["id"], "category_id": 3}
    converted = [(np.array(CONVERSIONS[layout](*box)) / scale).tolist() for box in boxes]
    write_json(root / "result.json", contents | {"annotations": [record | {"bbox": box} for box in converted]})
    return [each["bbox"] for each in CocoDataModule(root, **options).ground_truth("train").dataset["annotations"]]


def scattered(count):
    generator = np.random.default_rng(0)
    sides = generator.uniform(20, 200, (count, 2))
    return np.column_stack([generator.uniform(0, [400, 320] - sides), sides])


@pytest.mark.parametrize("box_format", ["xyxy", "cxcywh", "xywh_fractions", "xyxy_fractions", "xywh_percent"])
def test_another_convention_is_refused_until_it_is_named(tmp_path, box_format):
    with pytest.raises(StokerError, match="Set box_format"):
        export(tmp_path, scattered(40), box_format)
    np.testing.assert_allclose(export(tmp_path, scattered(40), box_format, box_format=box_format), scattered(40))


def test_a_few_overhangs_are_still_clipped(tmp_path):
    found = export(tmp_path, [*scattered(30), *[[350, 300, 90, 90]] * 4])
    np.testing.assert_allclose(found, [*scattered(30), *[[350, 300, 50, 20]] * 4])


@pytest.mark.parametrize("name", ["val", "val_2017", "valid", "va12017"])
def test_a_misnamed_folder_of_images_does_not_lose_its_split(tmp_path, name):
    write_coco(tmp_path)
    (tmp_path / "val2017").rename(tmp_path / name)
    with pytest.raises(StokerError, match=rf"(?s)there is .*{name}\..*val_images"):
        CocoDataModule(tmp_path).setup("fit")
    assert CocoDataModule(tmp_path, val_images=tmp_path / name).split_sizes == {"train": 12, "val": 7}


def test_a_split_whose_images_were_never_fetched_is_named(tmp_path, caplog):
    write_coco(tmp_path)
    shutil.rmtree(tmp_path / "train2017")
    assert CocoDataModule(tmp_path).split_sizes == {"val": 7}
    assert "There is no train split" in caplog.text
