"""Annotations at train2017's size and scoring at val2017's: `python benchmarks/coco_scale.py`.

pycocotools is the peer. All data is generated, in a temporary folder.
"""

import argparse
import json
import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from harness import describe_machine
from stoker import CocoDataModule
from stoker.detection import Detections

ANNOTATIONS = "annotations/instances_train2017.json"


def generate(root: Path, images: int, boxes: int, polygon_points: int) -> None:
    generator = np.random.default_rng(0)
    (root / "train2017").mkdir(parents=True)
    (root / "annotations").mkdir()
    for number in range(images):
        if number % 50_000 == 0:  # a file can have only so many links
            original = root / f"train2017/{number:012}.jpg"
            Image.new("RGB", (640, 480)).save(original)
        else:
            (root / f"train2017/{number:012}.jpg").hardlink_to(original)
    records = [
        {"file_name": f"{number:012}.jpg", "height": 480, "width": 640, "id": number} for number in range(images)
    ]
    categories = [{"id": number, "name": f"class {number}"} for number in range(1, 81)]
    polygon = generator.uniform(0, 480, (1, 2 * polygon_points)).round(2).tolist()
    columns = generator.uniform(2, 240, (boxes, 4)).round(2), generator.integers(images, size=boxes)
    with (root / ANNOTATIONS).open("w") as file:
        file.write(f'{{"info": {{}}, "images": {json.dumps(records)}, "categories": {json.dumps(categories)}, ')
        outline = f'"segmentation": {json.dumps(polygon)}, ' * bool(polygon_points)
        for number, (box, image) in enumerate(zip(*(column.tolist() for column in columns), strict=True), 1):
            fields = f'"area": {box[2] * box[3]}, "iscrowd": 0, "image_id": {image}, "bbox": {box}, "id": {number}'
            opening = ", " if number > 1 else '"annotations": ['
            file.write(f'{opening}{{{outline}{fields}, "category_id": {1 + number**2 % 6397 % 80}}}')
        file.write("]}")


def with_stoker(root: Path) -> None:
    data = CocoDataModule(root)
    data.prepare_data()
    data.setup("fit")
    data.train_dataloader()


def with_pycocotools(root: Path) -> None:
    with redirect_stdout(None):
        COCO(root / ANNOTATIONS)


def measure(name: str, read: Callable[[Path], None], root: Path) -> None:
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    read(root)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"| {name} | {seconds:.1f} s | {(peak - before) / 10**6:,.0f} MB |", flush=True)


def in_new_process(work: Callable, *arguments: object) -> None:
    process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
    process.start()
    process.join()


def compare_scoring(root: Path) -> None:
    """200 detections for each image, near true boxes."""
    data, generator = CocoDataModule(root), np.random.default_rng(0)
    truth = data.ground_truth("train")
    rows = np.array([[each["image_id"], *each["bbox"], 0, each["category_id"]] for each in truth.anns.values()])
    rows = rows[generator.integers(len(rows), size=200 * len(truth.imgs))]
    rows[:, 1:5] *= generator.uniform(0.8, 1.2, (len(rows), 4))
    rows[:, 5] = generator.random(len(rows))
    rows[::2, 6] = generator.integers(1, 81, len(rows[::2]))
    columns = torch.from_numpy(rows)
    start = time.perf_counter()
    ours = data.score(Detections(columns[:, 0].long(), columns[:, 1:5], columns[:, 5], columns[:, 6].long()), "train")
    middle = time.perf_counter()
    with redirect_stdout(None):
        evaluation = COCOeval(truth, truth.loadRes(rows), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    theirs = time.perf_counter() - middle
    difference = np.abs(evaluation.stats - list(ours.values())[:12]).max()
    print(f"\nScoring: {middle - start:.1f} s, pycocotools {theirs:.0f} s; they differ by {difference:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scoring", action="store_true", help="time the scoring too, which takes pycocotools minutes")
    parser.add_argument("--tenfold", action="store_true", help="add a file of ten times the size, for Stoker alone")
    arguments = parser.parse_args()
    print(f"{describe_machine()}\n\n| Start | Time | Peak memory |\n|---|---|---|", flush=True)
    with TemporaryDirectory() as scratch:
        os.environ["STOKER_CACHE"] = f"{scratch}/cache"
        files = [("With polygons", 1, 24), ("Boxes only", 1, 0), *[("Boxes only, tenfold", 10, 0)] * arguments.tenfold]
        for name, times, points in files:
            root = Path(scratch) / name
            in_new_process(generate, root, times * 118_000, times * 860_000, points)
            if times == 1:
                in_new_process(measure, f"{name}: pycocotools", with_pycocotools, root)
            for start in ("cold", "warm"):
                in_new_process(measure, f"{name}: Stoker, {start}", with_stoker, root)
        if arguments.scoring:
            generate(Path(scratch) / "val", 5000, 36_800, 0)
            compare_scoring(Path(scratch) / "val")


if __name__ == "__main__":
    main()
