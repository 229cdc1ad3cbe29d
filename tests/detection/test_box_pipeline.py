import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.models.detection import ssdlite320_mobilenet_v3_large
from torchvision.ops import box_convert, box_iou
from torchvision.transforms import v2

from scenes import COLOURS
from stoker import CocoDataModule, StokerError
from stoker import transforms as T
from stoker.plans import Guides, Plan
from support import assert_same_distribution, from_pillow, same

PLAIN = {"match": False, "jitter": False, "dtype": "uint8", "train_on_crowds": True, "seed": 0}


def placed(transform, corners, count=4000, size=(400, 600)):
    guides = Guides(np.tile(np.array(corners, float).reshape(-1, 4), (count, 1)), np.arange(count + 1) * len(corners))
    plan = Plan.whole(np.full((count, 2), size), guides)
    transform.place(plan, T.Draws(np.arange(count, dtype=np.uint64), "test"))
    return plan.windows


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"crop": "torchvision", "zoom_out": True},
        {"aug": T.RandomVerticalFlip(), "image_size": (180, 250)},
        {"geometry": [T.RandomResizedCrop(200), T.ZoomOut((1, 2))]},
        {"geometry": [T.Resize(220), T.RandomCrop(200, padding=20), T.RandomHorizontalFlip()]},
        {"geometry": [T.SSDCrop()]},
        {"aug": T.PerSample(v2.Identity(), keeps_positions=True)},
    ],
)
def test_boxes_stay_on_their_objects(coco, options):
    data = CocoDataModule(coco.root, **PLAIN | options)
    loader, seen = data.train_dataloader(), 0
    for images, targets in (batch for _ in range(3) for batch in loader):
        for image, target in zip(images, targets, strict=True):
            for box, label in zip(target["boxes"], target["labels"].tolist(), strict=True):
                colour = torch.tensor(COLOURS[data.inverse_label_map[label]])[:, None, None]
                rows, columns = ((image - colour).abs().amax(0) < 62).nonzero().T  # each scene has a colour once
                found = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
                assert (box - found).abs().max() < 1.6
                seen += 1
    assert seen > 25


def test_the_mlperf_crop_leaves_the_published_share_whole():
    half, tiny = [150, 100, 450, 300], [10, 10, 16, 14]
    for corners, share in [([half], 0.31), ([half, tiny], 0.58), ([], 1)]:
        regions = placed(T.SSDCrop(), corners)
        assert (regions == [0, 0, 400, 600]).all(1).mean() == pytest.approx(share, abs=0.025)
        assert (regions[:, :2] >= 0).all()
        assert (regions[:, :2] + regions[:, 2:] <= [400, 600]).all()


def test_the_other_crop_and_the_zoom_are_drawn_as_in_torchvision():
    torch.manual_seed(0)
    corners = [[150, 100, 450, 300], [400, 20, 590, 200]]
    inputs = [tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(400, 600))]
    drawn = [v2.RandomIoUCrop().make_params(inputs) for _ in range(500)]
    theirs = np.array(
        [[each[key] for key in ("top", "left", "height", "width")] if each else [0, 0, 400, 600] for each in drawn]
    )
    ours = placed(T.SSDCrop("torchvision"), corners)
    for column in range(4):
        assert_same_distribution(ours[:, column], theirs[:, column])
    best = [
        box_iou(torch.tensor(corners), box_convert(torch.tensor(each)[:, [1, 0, 3, 2]], "xywh", "xyxy")).amax(0)
        for each in (ours, theirs)
    ]
    assert_same_distribution(*best)
    paddings = np.array([v2.RandomZoomOut().make_params(inputs)["padding"] for _ in range(1000)])
    ours = placed(T.ZoomOut(p=1), corners)
    assert_same_distribution(-ours[:, 1], paddings[:, 0])
    assert_same_distribution(ours[:, 2], 400 + paddings[:, 1] + paddings[:, 3])


def test_evaluation_gives_pillows_pixels_and_the_ground_truth(coco):
    data = CocoDataModule(coco.root, batch_size=3, image_size=20, dtype="uint8")
    for _ in range(2):  # the second pass comes from memory
        batches = list(data.val_dataloader())
        rows = [row for batch in batches for row in zip(*batch, strict=True)]
        for (image, image_id, size, boxes, labels), record in zip(rows, coco.val["images"], strict=True):
            expected = Image.open(coco.root / "val2017" / record["file_name"]).resize((20, 20), Image.BILINEAR)
            assert np.array_equal(image, from_pillow(expected))
            assert (image_id, *size) == (record["id"], record["height"], record["width"])
            own = [each for each in coco.val["annotations"] if each["image_id"] == image_id and not each["iscrowd"]]
            assert labels[labels > 0].tolist() == [data.label_map[each["category_id"]] for each in own]
            pixels = box_convert(boxes[labels > 0] * size[[1, 0, 1, 0]], "xyxy", "xywh")
            assert pixels.flatten().tolist() == pytest.approx([v for each in own for v in each["bbox"]], abs=1e-4)
    assert all(batch.labels[:, -1].any() for batch in batches)
    assert data.label_map == {7: 1, 3: 2, 90: 3}
    assert (data.num_classes, data.class_names, data.image_shape) == (3, ["green", "röd", "blue"], (3, 20, 20))


def test_matched_batches_are_the_unmatched_ones_matched(coco):
    data = CocoDataModule(coco.root, batch_size=12, seed=0)
    (batch,) = data.train_dataloader()
    ((images, targets),) = CocoDataModule(coco.root, match=False, normalize="dataset", seed=0).train_dataloader()
    assert torch.equal(batch.images, images)
    for row, target in enumerate(targets):
        boxes, labels, _ = data.anchors.match(target["boxes"] / 300, target["labels"], [0, len(target["labels"])])
        assert np.allclose(
            batch.anchor_boxes[row][batch.anchor_labels[row] > 0].mean(0).nan_to_num(),
            torch.tensor(boxes[labels > 0]).mean(0).nan_to_num(),
            atol=0.01,
        )
        assert set(batch.anchor_labels[row].tolist()) == {0, *target["labels"].tolist()}
    _, boxes, labels, offsets = batch.concatenated()
    assert (offsets.dtype, offsets.tolist()) == (torch.int32, [8732 * row for row in range(13)])
    assert torch.equal(boxes[offsets[3] : offsets[4]], batch.anchor_boxes[3])
    assert labels.shape == (12 * 8732,)


def test_a_sample_does_not_depend_on_workers_batches_or_where_it_is_finished(coco):
    def samples(**options):
        data = CocoDataModule(coco.root, 32, aug=T.Cutout(), seed=1, with_ids=True, **options)
        return [row for batch in data.train_dataloader() for row in zip(*batch, strict=True)]

    assert same(samples(batch_size=5, num_workers=0), samples(batch_size=2, num_workers=3, preprocess_on="device"))


def test_the_output_options_apply(coco):
    plain, other = (
        next(iter(CocoDataModule(coco.root, 32, seed=0, **options).train_dataloader()))
        for options in ({}, {"dtype": "float16", "output": {"layout": "nhwc", "pad_channel": True}})
    )
    assert torch.equal(other.images[..., :3], plain.images.half().permute(0, 2, 3, 1))
    assert not other.images[..., 3].any()
    assert torch.equal(other.anchor_boxes, plain.anchor_boxes)


def test_crowds_and_empty_images(coco):
    def count(**options):
        data = CocoDataModule(coco.root, 16, match=False, geometry=False, **options)
        return sum(len(each["labels"]) for _, targets in data.train_dataloader() for each in targets), data.split_sizes

    boxes = len(coco.train["annotations"])
    assert count() == (boxes - 1, {"train": 12, "val": 7})
    assert count(drop_empty="train") == (boxes - 1, {"train": 11, "val": 7})
    assert count(train_on_crowds=True, drop_empty="always") == (boxes, {"train": 11, "val": 6})


@pytest.mark.parametrize("aug", [T.TimmAugment("augmix"), T.Mixup(), T.CutMix(), T.PerSample(lambda image: image)])
def test_what_would_leave_the_boxes_behind_is_refused(coco, aug):
    with pytest.raises(StokerError, match="away from their boxes"):
        CocoDataModule(coco.root, aug=aug)


@pytest.mark.parametrize("aug", [T.AutoAugment([[["invert", 1.0]]]), T.ColorJitter(0.9), T.RandomErasing(p=1)])
def test_colour_operations_change_the_pixels_alone(coco, aug):
    plain, other = (next(iter(CocoDataModule(coco.root, 32, aug=each).train_dataloader())) for each in (None, aug))
    assert torch.equal(plain.anchor_boxes, other.anchor_boxes)
    assert not torch.equal(plain.images, other.images)


def test_a_torchvision_detector_trains_on_the_batches(coco):
    torch.manual_seed(0)
    data = CocoDataModule(coco.root, 64, match=False, batch_size=4, shuffle=False, seed=0)
    model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=data.num_classes + 1)
    model.transform.fixed_size = (64, 64)
    optimizer, losses = torch.optim.Adam(model.parameters(), 3e-3), []
    images, targets = next(iter(data.train_dataloader()))
    assert 0 <= images.min() < images.max() <= 1
    assert targets[2]["boxes"].shape == (0, 4)
    for _ in range(5):
        optimizer.zero_grad()
        loss = sum(model(images, targets).values())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
