"""`DetectionDataModule`: pixels, boxes and masks follow one geometry, and detections find their way back."""

import io
import json
from contextlib import redirect_stdout

import numpy as np
import pytest
import torch
from PIL import ImageOps
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch.nn.functional import max_pool2d, pad
from torchvision import tv_tensors
from torchvision.datasets import CocoDetection
from torchvision.ops import box_convert, masks_to_boxes
from torchvision.transforms import v2

from downloads import write_yolo
from scenes import COLOURS, picture, scenes, write_coco, write_images, write_json
from stoker import DetectionDataModule, StokerError, pack
from stoker import transforms as T
from stoker.detection import place
from stoker.detection.scoring import SCORES
from stoker.stores.files import Files
from support import assert_same_distribution, from_pillow, photo_like, to_pillow

RECIPES = ["yolo", "detr", "lsj", "multiscale"]
SAME_COLOURS, KEEP_ALL = T.HSVJitter(0, 0, 0), T.FilterBoxes(0)


def opened(root, aug=(), **options):
    defaults = {"image_size": 160, "dtype": "uint8", "batch_size": 4, "train_on_crowds": True, "masks": True}
    return DetectionDataModule(root, **defaults | {"aug": [SAME_COLOURS, KEEP_ALL, *aug]} | options)


def samples(loader, epochs=1):
    return [pair for _ in range(epochs) for images, targets in loader for pair in zip(images, targets, strict=True)]


def grown(mask, pixels=2):
    return max_pool2d(mask[None].float(), 2 * pixels + 1, 1, pixels)[0] > 0


def inside(mask, pixels=5):
    """What is this far from the mask's outline and from the image's edge, where resizing blends colours."""
    return ~grown(pad(~mask, (1, 1, 1, 1), value=True), pixels)[1:-1, 1:-1]


def assert_on_their_objects(data, pairs, tight=True, keeps_all=True):
    """Each colour's pixels are in its masks and the reverse, and each mask is in its box."""
    for image, target in pairs:
        for label, category in data.inverse_label_map.items():
            distance = (image - torch.tensor(COLOURS[category])[:, None, None]).abs().amax(0)
            masked = target["masks"][target["labels"] == label].any(0).bool()
            assert not (keeps_all and ((distance < 30) & ~grown(masked)).any())
            assert not ((distance > 30) & inside(masked)).any()
        seen = target["masks"].flatten(1).any(1).bool()
        gaps = (
            masks_to_boxes(target["masks"][seen]) + torch.tensor([0, 0, 1, 1]) - target["boxes"][seen]
        ) * torch.tensor([1, 1, -1, -1])
        assert (gaps > -1.6).all()
        assert not tight or (gaps < 1.6).all()
    assert sum(len(target["labels"]) for _, target in pairs) > len(pairs) / 2


@pytest.mark.parametrize(
    "options",
    [
        *({"recipe": recipe} for recipe in RECIPES),
        {"aug": [T.RandomVerticalFlip()], "image_size": (120, 200), "batch_size": 12},
        {"aug_epochs": {"mosaic": [0, 0]}, "repeats": 2},
        {"geometry": [T.SSDCrop("torchvision"), T.Mosaic(128, p=0.5), T.RandomHorizontalFlip()]},
        {"geometry": [T.ZoomOut(), T.RandomResizedCrop(100)]},
        {"aug": [T.PerSample(v2.RandomResizedCrop(140, (0.5, 1)))], "recipe": "lsj", "num_workers": 0},
        {"aug": [T.PerSample(v2.RandomVerticalFlip(), takes="tensor")], "recipe": "detr"},
    ],
    ids=str,
)
def test_boxes_and_masks_stay_on_their_objects(coco, options):
    data = opened(coco.root, **options)
    drops_by_centre = options.get("recipe") == "detr" or "SSDCrop" in str(options)
    assert_on_their_objects(data, samples(data.train_dataloader(), 3), keeps_all=not drops_by_centre)
    assert_on_their_objects(data, samples(data.val_dataloader()))


@pytest.mark.parametrize(
    "aug",
    [
        T.RandomAffine(30, 0.2, (0.7, 1.3), 10, "bilinear"),
        T.AutoAugment([[("rotate", 0.5, 9), ("translate_x", 0.8, 5)], [("shear_y", 1, 9), ("translate_y", 0.5, 3)]]),
    ],
)
def test_warps_move_them_too(coco, aug):
    data = opened(coco.root, [aug])
    assert_on_their_objects(data, samples(data.train_dataloader(), 3), tight=False)


def as_torchvision(contents, image):
    own = [each for each in contents["annotations"] if each["image_id"] == image["id"]]
    corners = box_convert(torch.tensor([each["bbox"] for each in own]).view(-1, 4).float(), "xywh", "xyxy")
    return picture(contents, image), tv_tensors.BoundingBoxes(
        corners, format="XYXY", canvas_size=(image["height"], image["width"])
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([T.ScaleJitter(150, (1.25, 1.25))], v2.ScaleJitter((150, 150), (1.25, 1.25))),
        (
            [T.RandomShortestSize(80, 150), T.RandomHorizontalFlip(1)],
            v2.Compose([v2.RandomShortestSize(80, 150), v2.RandomHorizontalFlip(1)]),
        ),
        (
            [T.Resize((90, 120), keep_aspect_ratio=False), T.RandomAffine((20, 20), 0, 0.8, (7, 7))],
            v2.Compose(
                [v2.Resize((90, 120)), v2.RandomAffine((20, 20), None, (0.8, 0.8), (7, 7)), v2.ClampBoundingBoxes()]
            ),
        ),
    ],
)
def test_the_same_parameters_give_torchvisions_results(coco, ours, theirs):
    data = opened(coco.root, ours, geometry=False, shuffle=False)
    for (image, target), record in zip(samples(data.train_dataloader()), coco.train["images"], strict=True):
        pixels, boxes = theirs(*as_torchvision(coco.train, record))
        assert target["size"].tolist() == [pixels.height, pixels.width]
        assert (image[:, : pixels.height, : pixels.width].numpy() != from_pillow(pixels)).mean() < 0.001
        assert not image[:, pixels.height :].any()
        torch.testing.assert_close(target["boxes"], boxes.data, atol=1e-3, rtol=0)


def test_a_letterbox_is_pillows(coco):
    for (image, _), record in zip(samples(opened(coco.root).val_dataloader()), coco.val["images"], strict=True):
        small = ImageOps.contain(picture(coco.val, record), (160, 160), 2)
        top = (160 - small.height) // 2
        assert np.array_equal(
            image, from_pillow(ImageOps.expand(small, (0, top, 0, 160 - small.height - top), (114,) * 3))
        )


def test_photometric_distortion_is_distributed_as_torchvisions():
    torch.manual_seed(0)
    image, count = photo_like(12, 12) // np.array([1, 2, 3], np.uint8)[:, None, None], 2000
    theirs = np.stack([from_pillow(v2.RandomPhotometricDistort()(to_pillow(image))) for _ in range(count)])
    ours = T.PhotometricDistort().apply(np.stack([image] * count), T.Draws(np.arange(count, dtype=np.uint64), ""))
    for measure in (np.mean, np.std):
        assert_same_distribution(measure(ours[:, 0], (1, 2)).round(1), measure(theirs[:, 0], (1, 2)).round(1))


def test_a_mosaic_decodes_each_image_once_and_ends_ten_epochs_early(coco, monkeypatch):
    reads, read_bundle = [], Files.read_bundle
    monkeypatch.setattr(Files, "read_bundle", lambda files, ids: reads.extend(ids) or read_bundle(files, ids))
    loader = opened(coco.root, schedule_length=11, train_cache_gb=0, image_size=64).train_dataloader()
    with_mosaic, without = (max(len(target["labels"]) for _, target in samples(loader)) for _ in range(2))
    assert len(reads) == 24
    assert with_mosaic > 3 >= without


def test_detr_draws_a_size_for_each_batch_until_its_last_epoch(coco):
    loader = DetectionDataModule(coco.root, 128, recipe="detr", batch_size=1, schedule_length=3).train_dataloader()
    assert [{images.shape[-1] for images, _ in loader} for _ in range(3)] == [{96, 128, 160}] * 2 + [{128}]


def test_batches_are_grouped_by_aspect_on_all_ranks_alike(tmp_path):
    contents = scenes(26) | {"annotations": []}
    for image in contents["images"][::3]:
        image["height"], image["width"] = image["width"], image["height"]
    write_images(tmp_path, contents)
    root = write_json(tmp_path / "result.json", contents).parent
    ranks = [opened(root, recipe="multiscale", batch_size=2).train_dataloader(shard=(rank, 2)) for rank in range(2)]
    steps = [[target for _, targets in step for target in targets] for step in zip(*ranks, strict=True)]
    assert len({target["image_id"].item() for step in steps for target in step}) == 26
    orientations = [{bool(target["size"][0] > target["size"][1]) for target in step} for step in steps]
    assert list(map(len, orientations)) == [1] * 6 + [2]


def test_mixup_keeps_the_boxes_of_both_images(coco):
    plain, mixed = (
        samples(opened(coco.root, aug, recipe="lsj").train_dataloader())[:4] for aug in ([], [T.BoxMixup(1e9, 1)])
    )
    for (image, target), (first, own), (second, other) in zip(mixed, plain, plain[::-1], strict=True):
        assert (image - (first.float() + second) / 2).abs().max() <= 1
        for key in ("boxes", "labels", "masks"):
            assert torch.equal(target[key], torch.cat([own[key], other[key]]))


def test_the_last_step_drops_small_and_hidden_boxes(tmp_path):
    objects = [
        {"bbox": box, "category_id": label}
        for label, box in enumerate([[9, 9, 5, 5], [12, 12, 1, 9], [0, 12, 12, 9], [12, 12, 16, 3]], 1)
    ]

    def labels(*limits):
        data = DetectionDataModule(
            train=[(np.zeros((40, 40, 3), np.uint8), objects)], geometry=T.CenterCrop(20), aug=T.FilterBoxes(*limits)
        )
        return next(iter(data.train_dataloader())).targets[0]["labels"].tolist()

    assert [labels(0), labels(1.5), labels(0, 0.2), labels(0, 0, 5)] == [[1, 2, 3, 4], [1, 3, 4], [1, 2, 4], [1, 3]]


@pytest.mark.parametrize("form", ["xywh", "cxcywh_fractions"])
def test_box_formats(coco, form):
    pairs = (
        samples(opened(coco.root, recipe="multiscale", target_format=each).val_dataloader()) for each in (form, "xyxy")
    )
    for (_, ours), (_, corners) in zip(*pairs, strict=True):
        unit = corners["size"].flip(0).repeat(2) if "_" in form else 1
        torch.testing.assert_close(ours["boxes"] * unit, box_convert(corners["boxes"], "xyxy", form.partition("_")[0]))


def perfect(targets):
    return [target | {"scores": torch.ones(len(target["labels"]))} for target in targets]


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_truth_sent_there_and_back_scores_1(coco, recipe, tmp_path):
    for root in (coco.root, pack(opened(coco.root), tmp_path / "pack")):
        data = opened(root, recipe=recipe, image_size=333, train_on_crowds=False)
        scores = data.score([place(perfect(targets), targets) for _, targets in data.val_dataloader()])
        assert (scores["map"], scores["mask_map"]) == pytest.approx((1, 1))


@pytest.fixture(scope="module")
def outlined(tmp_path_factory):
    """Scenes with random polygons and both forms of run lengths."""
    root, generator = tmp_path_factory.mktemp("outlined"), np.random.default_rng(0)
    contents = write_coco(root, val=20).val
    sizes = {image["id"]: (image["height"], image["width"]) for image in contents["images"]}
    for number, annotation in enumerate(contents["annotations"]):
        box, size = annotation["bbox"], sizes[annotation["image_id"]]
        annotation["segmentation"] = (generator.uniform(size=(2, 5, 2)) * box[2:] + box[:2]).reshape(2, -1).tolist()
        if number % 3 == 1:
            shape = coco_masks.merge(coco_masks.frPyObjects(annotation["segmentation"], *size))
            annotation["segmentation"] = shape | {"counts": shape["counts"].decode()}
        elif number % 3 == 2:
            annotation["segmentation"] = {"size": size, "counts": [700, 30, 25, 200, size[0] * size[1] - 955]}
    with redirect_stdout(io.StringIO()):
        return root, COCO(write_json(root / "annotations/instances_val2017.json", contents))


def test_masks_are_pycocotools_at_their_own_size(outlined):
    root, truth = outlined
    data = opened(root, geometry=[T.RandomCrop(120, 60)], train_annotations=root / "annotations/instances_val2017.json")
    plain = data.contents.samples("val").target
    for sample, image in enumerate(truth.dataset["images"]):
        found = plain.take(np.array([sample])).shapes.dense((image["height"], image["width"]))
        assert found.tolist() == [truth.annToMask(each).tolist() for each in truth.imgToAnns[image["id"]]]


def test_scores_of_boxes_and_masks_are_pycocotools(outlined):
    (root, truth), generator = outlined, torch.Generator().manual_seed(0)
    data, parts = opened(root, image_size=200), []
    for _, targets in data.val_dataloader():
        outputs = [
            {
                "boxes": target["boxes"] + 3 * torch.randn(len(target["boxes"]), 2, generator=generator).repeat(1, 2),
                "scores": torch.rand(len(target["boxes"]), generator=generator),
                "labels": target["labels"],
                "masks": target["masks"][:, None].roll(1, -1).float(),
            }
            for target in targets
        ]
        parts.append(place(outputs, targets))
    scores = data.score(parts)
    rows = [
        row for part in parts for row in zip(*(column.tolist() for column in part.detections), part.masks, strict=True)
    ]
    for kind, key, prefix in (("bbox", "bbox", ""), ("segm", "segmentation", "mask_")):
        results = [
            {
                "image_id": image,
                "category_id": data.inverse_label_map[label],
                "score": score,
                key: mask if prefix else box,
            }
            for image, box, score, label, mask in rows
        ]
        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(truth, truth.loadRes(results), kind)
            evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        assert 0.05 < evaluation.stats[0] < 0.95
        assert [scores[prefix + name] for name in SCORES] == pytest.approx(evaluation.stats.tolist(), abs=1e-9)


def test_what_cannot_be_placed_is_refused(coco):
    data = opened(coco.root)
    (_, trained), (_, targets) = next(iter(data.train_dataloader())), next(iter(data.val_dataloader()))
    for arguments, message in [
        ((perfect(trained), trained), "cannot be placed"),
        ((perfect(targets)[1:], targets), "one output"),
        ((perfect(targets * 2), targets * 2), "another image"),
        ((perfect(targets), targets, "train"), "another image"),
        ((perfect([each | {"boxes": each["boxes"].flip(1)} for each in targets]), targets), "finite corners"),
    ]:
        with pytest.raises(StokerError, match=message):
            data.score(*arguments)


def test_yolos_polygons_are_masks_and_its_boxes_are_not(tmp_path):
    data = opened(write_yolo(tmp_path / "a", 6, polygons=True), image_size=400)
    for _, target in samples(data.val_dataloader()):
        halves = box_convert(target["boxes"], "xyxy", "xywh")[:, 2:].prod(1) / 2
        torch.testing.assert_close(target["masks"].sum((1, 2)).float(), halves, rtol=0.1, atol=0)
    with pytest.raises(StokerError, match=r"0_000\.png.* no polygon"):
        opened(write_yolo(tmp_path / "b", 6)).setup("fit")


def test_a_dataset_of_ones_own_gives_the_same_batches(coco):
    files, label_of = opened(coco.root, recipe="lsj"), {7: 1, 3: 2, 90: 3}
    with redirect_stdout(io.StringIO()):
        stored = CocoDetection(coco.root / "train2017", coco.root / "annotations/instances_train2017.json")
    lists = [(image, [each | {"category_id": label_of[each["category_id"]]} for each in own]) for image, own in stored][
        ::-1
    ]
    dicts = [
        {
            "image": image,
            "boxes": box_convert(torch.tensor([each["bbox"] for each in own]).view(-1, 4), "xywh", "xyxy"),
            "labels": [each["category_id"] for each in own],
            "masks": [stored.coco.annToMask(each) for each in own],
        }
        for image, own in lists
    ]
    for items, classes in ((lists, None), (dicts, files.class_names)):
        own = opened(None, recipe="lsj", train=items, val=items, classes=classes)
        for (first, ours), (second, theirs) in zip(
            samples(own.train_dataloader()), samples(opened(coco.root, recipe="lsj").train_dataloader()), strict=True
        ):
            assert torch.equal(first, second)
            torch.testing.assert_close(
                *([each[key] for key in ("boxes", "labels", "masks")] for each in (ours, theirs))
            )
        targets = [target for _, target in samples(own.val_dataloader())]
        assert own.score(perfect(targets), targets)["map"] == pytest.approx(1)
    with pytest.raises(StokerError, match=r"train\[0\]: it has the label 0"):
        opened(None, train=[(lists[0][0], {"boxes": [[1, 1, 5, 5]], "labels": [0]})], masks=False).setup("fit")


def test_an_albumentations_style_callable_moves_and_drops_objects(coco):
    def keep_last(*, image, bboxes, labels, masks=()):
        mirrored = image.shape[1] * np.array([1, 0, 1, 0]) + bboxes[-1:, [2, 1, 0, 3]] * [-1, 1, -1, 1]
        return {
            "image": image[:, ::-1],
            "bboxes": mirrored,
            "labels": labels[-1:],
            "masks": [mask[:, ::-1] for mask in masks],
        }

    plain, moved = (
        samples(opened(coco.root, aug, num_workers=0).train_dataloader()) for aug in ([], [T.PerSample(keep_last)])
    )
    for (_, before), (_, after) in zip(plain, moved, strict=True):
        assert torch.equal(after["masks"], before["masks"][-1:].flip(2))
        assert torch.equal(after["labels"], before["labels"][-1:])


@pytest.mark.parametrize(
    "options",
    [
        (
            "data.recipe=multiscale",
            "model.name=mask_rcnn",
            "data.masks=true",
            "+model.arguments.box_detections_per_img=5",
        ),
        ("model.name=fasterrcnn_mobilenet_v3_large_320_fpn", "data.recipe=detr"),
    ],
)
def test_train_score_predict_and_preview_from_the_command_line(stoker, coco, tmp_path, options):
    data = "data=detection", f"data.root={coco.root}", "data.image_size=64", "data.batch_size=4"
    run = stoker(
        "train", *data, "model=detector_small", *options, "trainer.max_epochs=1", "trainer.limit_train_batches=1"
    )
    checkpoint = f"ckpt_path={run}/checkpoints/last.ckpt"
    scores = json.loads((run / "metrics.json").read_text())
    assert ("val/mask_map" in scores) == ("data.masks=true" in options)
    assert json.loads((stoker("train", "mode=validate", checkpoint) / "metrics.json").read_text()) == scores
    found = json.loads((stoker("train", "mode=predict", checkpoint) / "predictions.json").read_text())
    assert {("segmentation" in each) for each in found} == {"data.masks=true" in options}
    stoker("preview", checkpoint, "preview.samples=2")
    assert (tmp_path / "preview.png").exists()
