"""Run by torchrun or alone: prints the scores of a detector and a segmenter that make fixed mistakes."""

import json
import os
import sys

import torch.distributed
from torch.nn.functional import one_hot

from stoker import DetectionDataModule, SegmentationDataModule

if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")

objects, outputs, targets = DetectionDataModule(sys.argv[1], 80, recipe="multiscale", batch_size=2, masks=True), [], []
for _, own in objects.val_dataloader():
    targets += own
    outputs += [
        each
        | {
            "boxes": each["boxes"] + each["image_id"] % 4,
            "scores": 1 / each["labels"],
            "masks": each["masks"].roll(1, 2),
        }
        for each in own
    ]
pixels = SegmentationDataModule(sys.argv[1], 64, batch_size=2, with_ids=True)
batches = pixels.val_dataloader()
counts = sum(pixels.confusion(one_hot(masks.roll(1, 2) % 255, 4).movedim(3, 1), ids) for _, masks, ids in batches)
scores = objects.score(outputs, targets) | pixels.score(counts)
if os.environ.get("RANK", "0") == "0":
    print(json.dumps(scores))
