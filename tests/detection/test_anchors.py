import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_convert, box_iou

from stoker import CocoDataModule, StokerError
from stoker.detection import Anchors


def test_ssd300_has_the_published_boxes():
    boxes = Anchors.for_size(300).boxes.astype(float)
    assert len(boxes) == 8732
    assert boxes[0] == pytest.approx([0.013333, 0.013333, 0.07, 0.07], abs=1e-6)
    assert (boxes[1, 0], boxes[1444, 2]) == pytest.approx((0.04, 0.10247), abs=1e-6)
    assert boxes[-1] == pytest.approx([0.5, 0.5, 0.615183, 1], abs=1e-6)
    assert boxes.sum(0) == pytest.approx([4443.147, 4443.147, 1171.968, 1171.968], abs=2e-3)


def test_anchors_follow_the_size_or_a_table(coco):
    table = {"grids": [4, 1], "steps": [16, 64], "scales": [16, 40, 64], "ratios": [[2, 3], []]}
    for options, count in [({"image_size": 512}, 24564), ({"image_size": 64, "anchors": table}, 98)]:
        batch = next(iter(CocoDataModule(coco.root, batch_size=2, **options).train_dataloader()))
        assert batch.anchor_boxes.shape == (2, count, 4)
    for wrong in ({"anchors": Anchors.for_size(512)}, {"anchors": {"grids": [2]}}, {"image_size": (30, 40)}):
        with pytest.raises(StokerError):
            CocoDataModule(coco.root, **wrong)


def match_in_torch(anchors, corners, labels):
    if not len(corners):
        return anchors, torch.zeros(len(anchors), dtype=torch.int64)
    overlaps = box_iou(corners, box_convert(anchors, "cxcywh", "xyxy"))
    best, owners = overlaps.max(0)
    for box, anchor in enumerate(overlaps.argmax(1)):
        best[anchor], owners[anchor] = 2, box
    boxes = torch.where(best[:, None] > 0.5, box_convert(corners, "xyxy", "cxcywh")[owners], anchors)
    return boxes, labels[owners] * (best > 0.5)


@given(st.integers(0, 999), st.lists(st.sampled_from([0, 1, 2, 9, 60]), min_size=1, max_size=3))
def test_matching_equals_plain_torch(seed, counts):
    generator, anchors = np.random.default_rng(seed), Anchors.for_size(300)
    near = generator.random((sum(counts), 2)) * 0.9
    corners = np.column_stack([near, near + (1 - near) * generator.uniform(0.05, 1, near.shape) ** 2]).astype(
        np.float32
    )
    corners[1::7] = corners[:-1:7]  # twins, which claim one anchor
    labels, starts = generator.integers(1, 81, len(corners)), np.cumsum([0, *counts])
    boxes, matched, _ = anchors.match(corners, labels, starts)
    for row in range(len(counts)):
        own = (torch.from_numpy(column[starts[row] : starts[row + 1]]) for column in (corners, labels))
        expected = match_in_torch(torch.from_numpy(anchors.boxes), *own)
        assert np.array_equal(matched[row], expected[1])
        assert np.allclose(boxes[row], expected[0], atol=1e-6)
