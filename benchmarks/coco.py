"""SSD300's batches beside whichever peers are installed: `python benchmarks/coco.py COCO_FOLDER`.

The first images of the folder's train2017 are linked under 640 names, with their boxes.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from PIL import Image

from harness import CORES, Row, report
from imagenet import MEAN, STD
from stoker import CocoDataModule
from stoker.detection import Anchors

BATCH_SIZE = 32
ANNOTATIONS = "annotations/instances_train2017.json"


def linked(
    root: Path, source: Path, count: int, boxes_per_image: int | None = None, with_polygons: bool = False
) -> Path:
    contents, of_image = json.loads((source / ANNOTATIONS).read_text()), defaultdict(list)
    for annotation in contents["annotations"]:
        of_image[annotation["image_id"]].append(annotation if with_polygons else annotation | {"segmentation": []})
    originals = [image for image in contents["images"] if of_image[image["id"]]]
    (root / "train2017").mkdir(parents=True)
    (root / "annotations").mkdir()
    images, annotations = [], []
    for number in range(count):
        image = originals[number % len(originals)]
        (root / f"train2017/{number}.jpg").symlink_to((source / "train2017" / image["file_name"]).absolute())
        images.append(image | {"id": number, "file_name": f"{number}.jpg"})
        own = of_image[image["id"]]
        for box in range(boxes_per_image or len(own)):
            annotations.append(own[box % len(own)] | {"image_id": number, "id": len(annotations) + 1})
    (root / ANNOTATIONS).write_text(json.dumps(contents | {"images": images, "annotations": annotations}))
    return root


def stoker_loader(root: Path, training: bool, **options: Any) -> Any:
    data = CocoDataModule(root, **{"batch_size": BATCH_SIZE, "eval_cache_gb": 0, "train_cache_gb": 0} | options)
    return data.train_dataloader() if training else data.train_eval_dataloader()


def _anchor_corners() -> torch.Tensor:
    from torchvision.ops import box_convert

    return box_convert(torch.from_numpy(Anchors.for_size(300).boxes), "cxcywh", "xyxy")


class _TorchvisionSamples(torch.utils.data.Dataset):
    def __init__(self, root: Path, training: bool) -> None:
        from pycocotools.coco import COCO
        from torchvision.transforms import v2

        self.root, self.training, self.anchors = root, training, _anchor_corners()
        with redirect_stdout(None):
            self.coco = COCO(root / ANNOTATIONS)
        steps = [v2.Resize((300, 300))]
        if training:
            jitter = v2.ColorJitter(0.125, 0.5, 0.5, 0.05)
            steps = [v2.RandomIoUCrop(), v2.RandomHorizontalFlip(), *steps, jitter, v2.SanitizeBoundingBoxes()]
        finishing = [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, True)]
        self.transform = v2.Compose([*steps, *finishing])

    def __len__(self) -> int:
        return len(self.coco.imgs)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        from torchvision import ops, tv_tensors

        image = Image.open(self.root / "train2017" / self.coco.imgs[index]["file_name"]).convert("RGB")
        if not self.training:
            return (self.transform(image),)
        records = self.coco.imgToAnns[index]
        corners = ops.box_convert(torch.tensor([record["bbox"] for record in records]).float(), "xywh", "xyxy")
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.size[::-1])
        labels = torch.tensor([record["category_id"] for record in records])
        image, target = self.transform(image, {"boxes": boxes, "labels": labels})
        if not len(target["labels"]):
            return self[index]
        overlaps = ops.box_iou(target["boxes"] / 300, self.anchors)
        best, owners = overlaps.max(0)
        favourites = overlaps.argmax(1)
        best[favourites], owners[favourites] = 1, torch.arange(len(favourites))
        matched = torch.where(best[:, None] > 0.5, target["boxes"][owners] / 300, self.anchors)
        return image, ops.box_convert(matched, "xyxy", "cxcywh"), target["labels"][owners] * (best > 0.5)


def torchvision_loader(root: Path, training: bool, batch_size: int = BATCH_SIZE) -> Any:
    samples = _TorchvisionSamples(root, training)
    return torch.utils.data.DataLoader(samples, batch_size, training, num_workers=CORES, persistent_workers=True)


class DaliLoader:
    """DALI's SSD pipeline on the CPU. It decodes only the crop, and its jitter is a single linear map."""

    def __init__(self, root: Path, training: bool) -> None:
        from nvidia.dali import fn, pipeline_def

        @pipeline_def(batch_size=BATCH_SIZE, num_threads=CORES, device_id=None)
        def pipeline() -> tuple[Any, ...]:
            files, boxes, labels = fn.readers.coco(
                file_root=str(root / "train2017"),
                annotations_file=str(root / ANNOTATIONS),
                ratio=True,
                ltrb=True,
                random_shuffle=training,
                initial_fill=64,
                name="reader",
            )
            statistics = {"mean": [255 * mean for mean in MEAN], "std": [255 * std for std in STD]}
            if not training:
                return (fn.crop_mirror_normalize(fn.resize(fn.decoders.image(files), size=[300, 300]), **statistics),)
            corner, shape, boxes, labels = fn.random_bbox_crop(
                boxes,
                labels,
                aspect_ratio=[0.5, 2.0],
                thresholds=[0, 0.1, 0.3, 0.5, 0.7, 0.9],
                scaling=[0.3, 1.0],
                bbox_layout="xyXY",
                num_attempts=1,
            )
            pixels = fn.resize(fn.decoders.image_slice(files, corner, shape), size=[300, 300])
            spans = {"brightness": [0.875, 1.125], "contrast": [0.5, 1.5], "saturation": [0.5, 1.5], "hue": [-18, 18]}
            pixels = fn.color_twist(pixels, **{name: fn.random.uniform(range=span) for name, span in spans.items()})
            mirror = fn.random.coin_flip()
            boxes = fn.bb_flip(boxes, ltrb=True, horizontal=mirror)
            matched = fn.box_encoder(boxes, labels, criteria=0.5, anchors=_anchor_corners().flatten().tolist())
            return fn.crop_mirror_normalize(pixels, mirror=mirror, **statistics), *matched

        self.pipeline = pipeline()
        self.pipeline.build()
        self.steps = self.pipeline.epoch_size("reader") // BATCH_SIZE

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        for _ in range(self.steps):
            yield [torch.from_numpy(output.as_array()) for output in self.pipeline.run()]


def row(name: str, root: Path, training: bool) -> Row:
    peers = {"torchvision": torchvision_loader, "DALI": DaliLoader}
    setups = {peer: [partial(loader, root, training)] for peer, loader in peers.items()}
    return Row(name, partial(stoker_loader, root, training), setups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("coco", type=Path, help="a folder with annotations/ and train2017/")
    with TemporaryDirectory() as scratch:
        root = linked(Path(scratch), parser.parse_args().coco, 640)
        report([row("Training, matched", root, True), row("Evaluation, first pass", root, False)])


if __name__ == "__main__":
    main()
