"""Generated detection data: flat rectangles on grey, whose colour tells their category."""

import json
from types import SimpleNamespace

import numpy as np
from PIL import Image

COLOURS = {3: (250, 10, 10), 7: (10, 250, 10), 90: (10, 10, 250)}
CATEGORIES = [{"id": 7, "name": "green"}, {"id": 3, "name": "röd"}, {"id": 90, "name": "blue"}]


def scenes(count, seed=0, suffix=".png"):
    """COCO's JSON for `count` images. The third has no box, and the second a crowd as well."""
    generator, images, annotations = np.random.default_rng(seed), [], []
    for number in range(count):
        height, width = generator.integers(40, 70).item(), generator.integers(80, 110).item()
        image_id = 1000 * seed + 7 * (count - number)
        images.append({"id": image_id, "file_name": f"{seed}_{number:03}{suffix}", "height": height, "width": width})
        for slot in range(0 if number == 2 else 2 if number == 1 else generator.integers(1, 4)):
            left, top = slot * 26 + generator.integers(6).item(), generator.integers(15).item()
            box = [left, top, generator.integers(12, 20).item(), generator.integers(12, 24).item()]
            record = {"id": len(annotations) + 1, "image_id": image_id, "bbox": box, "area": box[2] * box[3]}
            right, bottom = left + box[2], top + box[3]
            record["segmentation"] = [[left, top, right, top, right, bottom, left, bottom]]
            annotations.append(
                record | {"category_id": [3, 7, 90][(number + slot) % 3], "iscrowd": int(number == slot == 1)}
            )
    return {"info": {}, "images": images, "annotations": annotations, "categories": [dict(c) for c in CATEGORIES]}


def picture(contents, image):
    pixels = np.full((image["height"], image["width"], 3), 128, np.uint8)
    for annotation in contents["annotations"]:
        if annotation["image_id"] == image["id"]:
            left, top, width, height = annotation["bbox"]
            pixels[top : top + height, left : left + width] = COLOURS[annotation["category_id"]]
    return Image.fromarray(pixels)


def write_images(folder, contents):
    folder.mkdir(parents=True, exist_ok=True)
    for image in contents["images"]:
        picture(contents, image).save(folder / image["file_name"], quality=95)


def write_json(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(contents))
    return path


def write_coco(root, train=12, val=7, suffix=".png"):
    splits = {"train": scenes(train, 0, suffix), "val": scenes(val, 1, suffix)}
    for split, contents in splits.items():
        write_images(root / f"{split}2017", contents)
        write_json(root / f"annotations/instances_{split}2017.json", contents)
    return SimpleNamespace(root=root, **splits)


SSD_TINY = ("data=coco", "model=ssd_small", "data.image_size=32", "data.batch_size=4", "trainer.max_epochs=1")
SSD_TINY += ("model.max_detections=20", "strategy=cpu")


def mask_of(contents, image):
    """0 for the grey, and 1 to 3 for the colours in the order of COLOURS."""
    pixels = np.asarray(picture(contents, image))
    return sum(label * (pixels == colour).all(2) for label, colour in enumerate(COLOURS.values(), 1)).astype(np.uint8)


def write_masks(root, count=12, images="images", masks="masks", save=Image.fromarray, seed=0, ending=".png"):
    contents = scenes(count, seed)
    write_images(root / images, contents)
    (root / masks).mkdir(parents=True, exist_ok=True)
    for image in contents["images"]:
        save(mask_of(contents, image)).save(root / masks / image["file_name"].replace(".png", ending))
    return root
