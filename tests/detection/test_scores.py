import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch.nn.functional import cross_entropy, one_hot, smooth_l1_loss
from torchvision.ops import box_convert, box_iou

from scenes import scenes, write_images, write_json
from stoker import CocoDataModule, StokerError
from stoker.detection import Anchors, Detections, decode, to_offsets
from stoker.models import SSD
from stoker.models.ssd import ssd_loss


@pytest.mark.parametrize("seed", range(3))
def test_scores_are_pycocotools(tmp_path, seed):
    contents, generator = scenes(30, seed), np.random.default_rng(seed)
    write_images(tmp_path / "val", contents)
    for annotation in contents["annotations"]:
        annotation["area"] = generator.choice([100, 32**2, 5000, 20_000]).item()
    path = write_json(tmp_path / "val.json", contents)
    data = CocoDataModule(tmp_path)
    rows = np.array(
        [[each["image_id"], *each["bbox"], 0, each["category_id"]] for each in contents["annotations"]], float
    )
    rows = rows[generator.integers(len(rows) - 9, size=400)]
    rows[:, 1:5] += generator.integers(-3, 4, (400, 4))
    rows[:, 5], rows[::3, 6] = generator.integers(1, 9, 400) / 8, 7  # with ties
    ids, labels = torch.tensor(rows[:, 0]).long(), torch.tensor([data.label_map[each] for each in rows[:, 6]])
    ours = data.score(Detections(ids, torch.tensor(rows[:, 1:5]), torch.tensor(rows[:, 5]), labels))
    for truth in (COCO(path), data.ground_truth()):
        evaluation = COCOeval(truth, truth.loadRes(rows), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        assert list(ours.values())[:12] == pytest.approx(evaluation.stats, abs=1e-12)
        assert ours["ap/röd"] == pytest.approx(evaluation.eval["precision"][:, :, 0, 0, -1].mean())
    assert 0.02 < ours["map"] < 0.9


def test_ground_truth_through_matching_and_decoding_scores_one_and_nothing_scores_zero(coco):
    data = CocoDataModule(coco.root, batch_size=7)
    (batch,), anchors = data.val_dataloader(), torch.from_numpy(data.anchors.boxes)
    real = batch.labels > 0
    boxes, labels, _ = data.anchors.match(batch.boxes[real], batch.labels[real], [0, *real.sum(1).cumsum(0).tolist()])
    offsets, logits = to_offsets(torch.from_numpy(boxes), anchors), 20.0 * one_hot(torch.from_numpy(labels), 4)
    scores = data.score(decode(offsets, logits, anchors, batch.image_ids, batch.image_sizes))
    assert [scores[name] for name in ("map", "ap/green", "ap/blue")] == pytest.approx([1, 1, 1])
    logits[:, :, 0] = 99
    nothing = decode(offsets, logits, anchors, batch.image_ids, batch.image_sizes)
    assert (len(nothing.scores), data.score(nothing)["map"]) == (0, 0)
    with pytest.raises(StokerError, match="images that are scored"):
        data.score(Detections(torch.tensor([-5]), torch.ones(1, 4), torch.ones(1), torch.tensor([1])))


def test_decoding_equals_greedy_suppression_class_by_class():
    torch.manual_seed(0)
    anchors = torch.from_numpy(Anchors.for_size(64).boxes)
    offsets, logits = torch.randn(1, len(anchors), 4), 2 * torch.randn(1, len(anchors), 4)
    centres, sizes = (
        offsets[0, :, :2] * 0.1 * anchors[:, 2:] + anchors[:, :2],
        (offsets[0, :, 2:] * 0.2).exp() * anchors[:, 2:],
    )
    corners, scores, expected = box_convert(torch.cat([centres, sizes], 1), "cxcywh", "xyxy"), logits[0].softmax(1), []
    for label in (1, 2, 3):
        kept = []
        for anchor in scores[:, label].argsort(descending=True)[:40].tolist():
            if scores[anchor, label] > 0.05 and not (box_iou(corners[[anchor]], corners[kept]) >= 0.5).any():
                kept.append(anchor)
        expected += [(scores[anchor, label].item(), label, anchor) for anchor in kept]
    confidence, labels, kept = zip(*sorted(expected, reverse=True)[:40], strict=True)
    found = decode(offsets, logits, anchors, torch.tensor([5]), torch.tensor([[100, 200]]), max_detections=40)
    assert (found.labels.tolist(), found.scores.tolist()) == (list(labels), pytest.approx(confidence))
    torch.testing.assert_close(
        found.boxes, box_convert(corners[list(kept)] * torch.tensor([200, 100] * 2), "xyxy", "xywh"), atol=1e-3, rtol=0
    )


def test_the_loss_mines_three_negatives_for_each_positive():
    torch.manual_seed(0)
    offsets, targets, logits = torch.randn(3, 50, 4), torch.randn(3, 50, 4), torch.randn(3, 50, 5)
    labels = torch.zeros(3, 50, dtype=torch.int64)
    labels[0, :4], labels[1, 10:30] = 2, 4
    total = 0
    for row in (0, 1):
        positive, losses = labels[row] > 0, cross_entropy(logits[row], labels[row], reduction="none")
        hardest = losses[~positive].sort(descending=True).values[: 3 * positive.sum()]
        boxes = smooth_l1_loss(offsets[row, positive], targets[row, positive], reduction="sum")
        total += (boxes + losses[positive].sum() + hardest.sum()) / positive.sum()
    torch.testing.assert_close(ssd_loss(offsets, logits, targets, labels), total / 3)


def test_ssd300_has_the_published_layers():
    model = SSD(80).eval()
    assert model.network.backbone(torch.zeros(1, 3, 300, 300))[0].shape == (1, 256, 38, 38)
    layers = [
        (block[0].out_channels, block[2].out_channels, block[2].stride[0], block[2].padding[0])
        for block in model.network.extras
    ]
    assert layers == [(256, 512, 2, 1), (256, 512, 2, 1), (128, 256, 2, 1), (128, 256, 1, 0), (128, 256, 1, 0)]
    assert [part.shape for part in model(torch.zeros(1, 3, 300, 300))] == [(1, 8732, 4), (1, 8732, 81)]


@pytest.mark.parametrize(
    ("backbone", "size"), [("resnet10t", 75), ("mobilenetv3_small_050", 512), ("test_convnext", 100)]
)
def test_other_backbones_give_one_output_for_each_anchor(backbone, size):
    anchors = Anchors.for_size(size)
    offsets, logits = SSD(2, anchors.table, backbone, width=8)(torch.zeros(2, 3, size, size))
    assert (offsets.shape, logits.shape) == ((2, len(anchors), 4), (2, len(anchors), 3))
    (offsets.sum() + logits.sum()).backward()
