"""Detection and segmentation recipes beside their libraries: `python benchmarks/scenes.py COCO_FOLDER`.

The first images of the folder's train2017 are linked under 640 names. Their annotations are written again as YOLO's
labels and as PNG masks.
"""

import argparse
import json
import random
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from pycocotools.coco import COCO
from torchvision import tv_tensors
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.transforms import v2

from coco import ANNOTATIONS, linked
from harness import CORES, Row, report
from imagenet import MEAN, STD
from stoker import DetectionDataModule, SegmentationDataModule
from stoker.datamodules import StokerDataModule

SAMPLES, BATCH_SIZE, SIDE, MASK_SIDE = 640, 16, 640, 480


def write_datasets(root: Path, source: Path) -> None:
    """`coco`, `yolo` and `masks` under `root`, all of the same images."""
    with redirect_stdout(None):
        truth = COCO(linked(root / "coco", source, SAMPLES, with_polygons=True) / ANNOTATIONS)
    labels = {category: label for label, category in enumerate(truth.cats)}
    for folder in ("yolo/images", "yolo/labels", "masks/images", "masks/masks"):
        (root / folder).mkdir(parents=True)
    for number, image in truth.imgs.items():
        size, rows = np.array([image["width"], image["height"]]), []
        mask = np.zeros(size[::-1], np.uint8)
        for each in truth.imgToAnns[number]:
            corner, sides = np.reshape(each["bbox"], (2, 2)) / size
            rows.append(" ".join(map(str, [labels[each["category_id"]], *(corner + sides / 2), *sides])))
            mask[truth.annToMask(each) > 0] = labels[each["category_id"]] + 1
        (root / f"yolo/labels/{number}.txt").write_text("\n".join(rows))
        Image.fromarray(mask).save(root / f"masks/masks/{number}.png")
        for layout in ("yolo", "masks"):
            (root / layout / f"images/{number}.jpg").symlink_to(root / "coco/train2017" / image["file_name"])
    names = [category["name"] for category in truth.cats.values()]
    (root / "yolo/data.yaml").write_text(json.dumps({"train": "images", "names": names}))


def datamodules(root: Path) -> dict[str, Callable[..., StokerDataModule]]:
    shared = {"batch_size": BATCH_SIZE, "train_cache_gb": 0, "schedule_length": 1000}
    return {
        "yolo": partial(DetectionDataModule, root / "yolo", dtype="uint8", **shared),
        "detr": partial(DetectionDataModule, root / "coco", recipe="detr", **shared),
        "lsj with masks": partial(DetectionDataModule, root / "coco", recipe="lsj", masks=True, **shared),
        "multiscale": partial(DetectionDataModule, root / "coco", recipe="multiscale", **shared),
        "segmentation": partial(SegmentationDataModule, root / "masks", MASK_SIDE, **shared),
    }


def loader_of(dataset: Any, collate: Callable | None) -> Iterable:
    options = {"num_workers": CORES, "persistent_workers": True, "collate_fn": collate}
    return torch.utils.data.DataLoader(dataset, BATCH_SIZE, shuffle=True, **options)


class Ultralytics:
    def __init__(self, root: Path) -> None:
        from ultralytics.cfg import get_cfg
        from ultralytics.data import build_yolo_dataset

        names = dict(enumerate(json.loads((root / "data.yaml").read_text())["names"]))
        settings, description = get_cfg(overrides={"imgsz": SIDE}), {"names": names, "nc": len(names), "channels": 3}
        dataset = build_yolo_dataset(settings, str(root / "images"), BATCH_SIZE, description)
        self.loader = loader_of(dataset, dataset.collate_fn)

    def __iter__(self) -> Any:
        return ((batch["img"],) for batch in self.loader)


def stacked_at_a_drawn_size(samples: list) -> tuple:
    images, targets = zip(*samples, strict=True)
    return torch.nn.functional.interpolate(torch.stack(images), random.randrange(480, 801, 32)), targets


def as_lists(samples: list) -> tuple:
    images, targets = zip(*samples, strict=True)
    return images, targets


def torchvision_boxes(root: Path, recipe: str) -> Iterable:
    flip, keys = v2.RandomHorizontalFlip(), ["boxes", "labels"]
    if recipe == "detr":
        steps = [v2.RandomPhotometricDistort(), v2.RandomZoomOut(), v2.RandomApply([v2.RandomIoUCrop()], 0.8)]
        steps += [flip, v2.Resize((SIDE, SIDE))]
    elif recipe == "multiscale":
        steps = [v2.RandomShortestSize(list(range(480, 801, 32)), 1333), flip]
    else:
        steps, keys = [v2.ScaleJitter((1024, 1024)), v2.RandomCrop(1024, pad_if_needed=True), flip], [*keys, "masks"]
    steps += [v2.SanitizeBoundingBoxes(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    with redirect_stdout(None):
        dataset = CocoDetection(root / "train2017", root / ANNOTATIONS, transforms=v2.Compose(steps))
    collate = stacked_at_a_drawn_size if recipe == "detr" else as_lists
    return loader_of(wrap_dataset_for_transforms_v2(dataset, keys), collate)


class TorchvisionMasks:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.transform = v2.Compose(
            [
                v2.RandomResize(MASK_SIDE // 2, MASK_SIDE * 2),
                v2.RandomHorizontalFlip(),
                v2.RandomCrop(MASK_SIDE, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0}),
                v2.ToImage(),
                v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}, scale=True),
                v2.Normalize(MEAN, STD),
                v2.ToPureTensor(),
            ]
        )

    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, number: int) -> tuple:
        image = Image.open(self.root / f"images/{number}.jpg").convert("RGB")
        return self.transform(image, tv_tensors.Mask(Image.open(self.root / f"masks/{number}.png")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("coco", type=Path, help="a folder with annotations/ and train2017/")
    parser.add_argument("--only", default="", help="run the rows with this in their name")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_datasets(root, arguments.coco)
        peers = {
            "yolo": {"ultralytics": [partial(Ultralytics, root / "yolo")]},
            "segmentation": {"torchvision": [partial(loader_of, TorchvisionMasks(root / "masks"), None)]},
        }
        rows = [
            Row(
                name,
                lambda make=make: make().train_dataloader(),
                peers.get(name) or {"torchvision": [partial(torchvision_boxes, root / "coco", name)]},
            )
            for name, make in datamodules(root).items()
        ]
        report([row for row in rows if arguments.only in row.name])


if __name__ == "__main__":
    main()
