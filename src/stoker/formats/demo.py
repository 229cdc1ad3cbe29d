"""Generated images of ten shapes, in the layout of CIFAR-10, ImageNet or COCO, for trying things with no download."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stoker.formats.cifar.dataset import CIFAR10
from stoker.storage import cache_folder, create_once, user_path
from stoker.stores.roots import Named
from stoker.targets.shapes import as_json, encoded

IMAGES_PER_FILE = 800
PHOTOS_PER_CLASS = {"train": 150, "val": 20}
SCENES = {"train": 1000, "val": 100}
SCENE_SHAPES = ("disc", "frame", "triangle", "plus")
REMEDY = "Set root, or STOKER_CACHE, to a writable folder."
FOLDER = "stoker-demo-1"  # a change to the images needs a new number

# Which points belong to a shape that spans -1 to 1. None turns into another when mirrored.
SHAPES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "disc": lambda x, y: np.hypot(x, y) < 1,
    "ring": lambda x, y: abs(np.hypot(x, y) - 0.8) < 0.2,
    "square": lambda x, y: np.maximum(abs(x), abs(y)) < 0.9,
    "frame": lambda x, y: abs(np.maximum(abs(x), abs(y)) - 0.8) < 0.2,
    "diamond": lambda x, y: abs(x) + abs(y) < 1,
    "triangle": lambda x, y: (2 * abs(x) < y + 1) & (y < 1),
    "plus": lambda x, y: (np.minimum(abs(x), abs(y)) < 0.25) & (np.maximum(abs(x), abs(y)) < 1),
    "cross": lambda x, y: (abs(abs(x) - abs(y)) < 0.35) & (np.maximum(abs(x), abs(y)) < 0.9),
    "rows": lambda x, y: (abs(abs(y) - 0.55) < 0.25) & (abs(x) < 1),
    "columns": lambda x, y: (abs(abs(x) - 0.55) < 0.25) & (abs(y) < 1),
}

DEMO = replace(
    CIFAR10,
    name="demo",
    python=replace(CIFAR10.python, folder=FOLDER, archive=f"{FOLDER}.tar.gz"),
    binary=replace(CIFAR10.binary, folder=FOLDER, archive=f"{FOLDER}.tar.gz"),
    mean=(0.5, 0.5, 0.5),
    std=(0.28, 0.28, 0.28),
)


def write_demo(root: Path) -> None:
    create_once(root / FOLDER, _write_files, REMEDY)


def write_demo_photos(root: Named | None) -> Path:
    """Returns the folder with train/ and val/."""
    return create_once(_home(root) / f"{FOLDER}-photos", _write_photos, REMEDY)


def write_demo_scenes(root: Named | None) -> Path:
    """Returns the folder, which is laid out as COCO's."""
    return create_once(_home(root) / f"{FOLDER}-scenes-2", _write_scenes, REMEDY)


def _home(root: Named | None) -> Path:
    return user_path(str(root or cache_folder()))


def _write_scenes(folder: Path) -> None:
    generator = np.random.RandomState(0)
    (folder / "annotations").mkdir(parents=True)
    categories = [{"id": number, "name": name} for number, name in enumerate(SCENE_SHAPES, 1)]
    for split, count in SCENES.items():
        (folder / split).mkdir()
        images, annotations = [], []
        for image_id in range(1, count + 1):
            pixels, boxes = _draw_scene(generator)
            name, (height, width, _) = f"{image_id:04}.jpg", pixels.shape
            Image.fromarray(pixels).save(folder / split / name, quality=90)
            images.append({"id": image_id, "file_name": name, "height": height, "width": width})
            annotations += [{"image_id": image_id, **record} for record in boxes]
        for number, annotation in enumerate(annotations, 1):
            annotation["id"] = number
        contents = {"images": images, "annotations": annotations, "categories": categories}
        (folder / f"annotations/instances_{split}.json").write_text(json.dumps(contents))


def _draw_scene(generator: np.random.RandomState) -> tuple[NDArray[np.uint8], list[dict[str, object]]]:
    """H x W x 3 with up to four shapes that do not touch, and each one's category, box and mask."""
    height, width = generator.randint(144, 192, 2)
    background = generator.uniform(0, 255, 3)
    pixels, taken, boxes = np.tile(background, (height, width, 1)), np.zeros((height, width), np.bool_), []
    rows, columns = np.mgrid[:height, :width]
    for _ in range(4):
        kind, radius = generator.randint(len(SCENE_SHAPES)), generator.randint(14, 40)
        x = (columns - generator.randint(radius, width - radius)) / radius
        y = (rows - generator.randint(radius, height - radius)) / radius
        square, inside = np.maximum(abs(x), abs(y)) <= 1, SHAPES[SCENE_SHAPES[kind]](x, y)
        if not (taken & square).any():
            taken |= square
            pixels[inside] = (background + generator.uniform(64, 192, 3)) % 255
            left, top = int(columns[inside].min()), int(rows[inside].min())
            box = [left, top, int(columns[inside].max()) + 1 - left, int(rows[inside].max()) + 1 - top]
            boxes.append({"category_id": kind + 1, "bbox": box, "segmentation": as_json(encoded(inside[None])[0])})
    return (pixels + generator.normal(0, 6, (height, width, 1))).clip(0, 255).astype(np.uint8), boxes


def _write_photos(folder: Path) -> None:
    generator = np.random.RandomState(0)
    for split, count in PHOTOS_PER_CLASS.items():
        for label, name in enumerate(SHAPES):
            (folder / split / name).mkdir(parents=True)
            for number, image in enumerate(_draw(np.full(count, label), 64, generator)):
                photo = Image.fromarray(image.transpose(1, 2, 0)).resize(generator.randint(96, 128, 2).tolist())
                photo.save(folder / split / name / f"{number:03}.jpg")


def _write_files(folder: Path) -> None:
    folder.mkdir()
    (folder / DEMO.binary.meta).write_text("\n".join(SHAPES) + "\n")
    generator = np.random.RandomState(0)  # the one generator whose stream NumPy has frozen
    for name in (*DEMO.binary.train, DEMO.binary.test):
        labels = generator.permutation(IMAGES_PER_FILE) % len(SHAPES)
        rows = _draw(labels, 32, generator).reshape(len(labels), -1)
        np.column_stack([labels.astype(np.uint8), rows]).tofile(folder / name)


def _draw(labels: NDArray[np.int64], side: int, generator: np.random.RandomState) -> NDArray[np.uint8]:
    """N x 3 x side x side: each label's shape at a random place and size, in random colours, with noise."""
    count = len(labels)
    centre_y, centre_x = generator.uniform(12, 20, (2, count, 1, 1))
    radius = generator.uniform(7, 12, (count, 1, 1))
    rows, columns = np.mgrid[:side, :side] * (32 / side)
    x, y = (columns - centre_x) / radius, (rows - centre_y) / radius
    inside = np.choose(labels[:, None, None], [shape(x, y) for shape in SHAPES.values()])
    background = generator.uniform(0, 255, (count, 3, 1, 1))
    ink = (background + generator.uniform(64, 192, background.shape)) % 255
    images = np.where(inside[:, None], ink, background) + generator.normal(0, 16, (count, 3, side, side))
    return images.clip(0, 255).astype(np.uint8)
