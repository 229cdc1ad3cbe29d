"""After training: `Predictor`, the confusion matrix and the sheet of mistakes."""

import csv
import json
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from downloads import write_csv, write_files
from own_models import Validating
from scenes import write_masks
from stoker import Predictor, StokerError
from support import TINY, write_photos

QUICK = ("data.image_size=32", "data.batch_size=4", "trainer.max_epochs=1")


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def predicted(stoker, run, *options):
    return stoker("train", "mode=predict", f"ckpt_path={run}/checkpoints/last.ckpt", *options)


@pytest.mark.parametrize("form", [(), ("data.channels=1", "data.output.layout=nhwc", "data.normalize=symmetric")])
def test_a_classifier_agrees_with_its_run_and_its_confusion_matrix(stoker, tmp_path, form):
    root = write_photos(tmp_path / "photos", {"=cat": 9, "dog": 9, "émeu": 9})
    options = ("data=images", f"data.root={root}", "data.val_size=12", "model=resnet9_small", "data.scale=0.7", *form)
    run = stoker("train", *QUICK, *options)
    rows = rows_of(predicted(stoker, run) / "predictions.csv")
    counts = Counter((row["labelled_class"], row["predicted_class"]) for row in rows)
    matrix = {
        (row["true class"], name): int(row[name])
        for row in rows_of(run / "confusion_val.csv")
        for name in ("'=cat", "dog", "émeu")
    }
    assert +Counter(matrix) == counts
    assert all(Image.open(run / f"{name}_val.png").width > 150 for name in ("confusion", "mistakes"))

    moved = root.rename(tmp_path / "moved")
    paths = [moved / row["file"].lstrip("'") for row in rows]
    predictor = Predictor(run / "checkpoints/last.ckpt", batch_size=5)
    for images in (paths, map(str, paths), map(Image.open, paths), [np.asarray(Image.open(path)) for path in paths]):
        results = predictor(images)
        assert [each.label for each in results] == [int(row["prediction"]) for row in rows]
        assert [each.confidence for each in results] == pytest.approx(
            [float(row["confidence"]) for row in rows], abs=1e-5
        )
    assert {results[0].name, *dict(results[0].runners_up)} == {"=cat", "dog", "émeu"}
    assert results[0].confidence + sum(dict(results[0].runners_up).values()) == pytest.approx(1)
    assert predictor([]) == []
    for images, message in ((paths[0], "takes a list"), ([paths[0], tmp_path / "lost.jpg"], "lost.jpg")):
        with pytest.raises(StokerError, match=message):
            predictor(images)


def test_cifars_models_take_any_size_and_a_model_of_ones_own_is_passed_in(stoker, cifar, tmp_path):
    run = stoker("train", *TINY[:3], "model._target_=own_models.Validating", "trainer.max_epochs=1")
    with pytest.raises(StokerError, match="model="):
        Predictor(run / "checkpoints/last.ckpt")
    predictor = Predictor(run / "checkpoints/last.ckpt", model=Validating(10))
    small, large = predictor([np.full((32, 32, 3), 200, np.uint8), Image.new("RGB", (90, 50), (200, 200, 200))])
    flat = (200 / 255 - torch.tensor([0.4914, 0.4822, 0.4465])) / torch.tensor([0.2470, 0.2435, 0.2616])
    expected = predictor.model(flat[None, :, None, None].expand(1, 3, 32, 32)).softmax(1).max().item()
    assert small.confidence == large.confidence == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("target", "column"), [("[age]", "predicted age"), ("[a,b]", "confidence b")])
def test_numbers_and_several_classes(stoker, tmp_path, target, column):
    root = write_files(tmp_path / "set", [f"{sample}.jpg" for sample in range(8)])
    write_csv(
        root / "labels.csv", [("file", "age", "a", "b"), *((f"{n}.jpg", n * 7.5, n % 2, n // 4) for n in range(8))]
    )
    run = stoker("train", *QUICK, "data=images", f"data.root={root}", f"data.target={target}", "model=resnet9_small")
    rows = rows_of(predicted(stoker, run) / "predictions.csv")
    results = Predictor(run / "checkpoints/last.ckpt")([root / row["file"] for row in rows])
    values = [each.values["age"] if "age" in column else each.confidences["b"] for each in results]
    assert values == pytest.approx([float(row[column]) for row in rows], abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        ("data=coco", "model=ssd_small", "model.max_detections=9"),
        (
            "data=detection",
            "model=detector_small",
            "model.name=mask_rcnn",
            "data.masks=true",
            "+model.arguments.box_detections_per_img=9",
        ),
    ],
)
def test_a_detectors_boxes_are_in_the_photos_pixels(stoker, coco, options):
    run = stoker("train", *QUICK, f"data.root={coco.root}", *options)
    found = json.loads((predicted(stoker, run) / "predictions.json").read_text())
    images = coco.val["images"]
    results = Predictor(run / "checkpoints/last.ckpt", min_confidence=0)(
        coco.root / "val2017" / each["file_name"] for each in images
    )
    assert found
    for image, result in zip(images, results, strict=True):
        boxes = np.reshape([each["bbox"] for each in found if each["image_id"] == image["id"]], (-1, 4))
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).clip(0, [image["width"], image["height"]] * 2)
        np.testing.assert_allclose(np.sort(result.boxes, 0), np.sort(corners, 0), atol=0.02)
        assert set(result.names) <= {"green", "röd", "blue"}
        assert "data=coco" in options or result.masks.shape == (len(boxes), image["height"], image["width"])


def test_a_segmenters_mask_has_the_photos_size(stoker, tmp_path):
    root = write_masks(tmp_path / "set", 4)
    run = stoker("train", *QUICK, "data=segmentation", f"data.root={root}", "model=segmenter_small")
    paths, written = sorted(root.glob("images/*")), sorted(predicted(stoker, run).glob("predictions/**/*.png"))
    for result, path in zip(Predictor(run / "checkpoints/last.ckpt")(paths), written, strict=True):
        assert np.array_equal(result.mask, Image.open(path))
