"""Datasets as people download them, written by their own libraries where those exist."""

import csv
import io
import json
import tarfile

import datasets
import numpy as np
import pyarrow.parquet as pq
import torch
from PIL import Image

from scenes import CATEGORIES, picture, scenes, write_images
from support import photo_like, to_pillow

PETS = ["dog", "cat", "bird"]
LABEL_OF = {category["id"]: label for label, category in enumerate(CATEGORIES)}
BOX_CLASSES = [category["name"] for category in CATEGORIES]


def photo(sample, side=32, format="JPEG"):
    file = io.BytesIO()
    to_pillow(photo_like(side, side, sample)).save(file, format, quality=95)
    return file.getvalue()


def pixels_of(files):
    return torch.from_numpy(np.stack([Image.open(io.BytesIO(each)).convert("RGB") for each in files])).permute(
        0, 3, 1, 2
    )


def write_files(root, names):
    for sample, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(photo(sample))
    return root


def write_csv(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows(rows)
    return path


def write_table(root, count=23):
    """A flat folder, and a table with a class and a patient for each image."""
    write_files(root, [f"images/{sample}.jpg" for sample in range(count)])
    rows = [(sample, PETS[sample % 3], f"p{sample // 2}") for sample in range(count)]
    return write_csv(root / "labels.csv", [("image_id", "label", "patient"), *rows]).parent


def hub_dataset(samples, labels=None, side=32):
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=PETS)})
    images = [{"bytes": photo(sample, side), "path": f"{sample}.jpg"} for sample in samples]
    return datasets.Dataset.from_dict({"image": images, "label": labels or [each % 3 for each in samples]}, features)


def write_parquet(root, split="train", samples=range(23), shards=2, side=32, **options):
    """With `options`, pyarrow writes them in its own way, as it did for older datasets."""
    (root / "data").mkdir(parents=True, exist_ok=True)
    for shard, part in enumerate(np.array_split(samples, shards)):
        path, dataset = root / f"data/{split}-{shard:05}-of-{shards:05}.parquet", hub_dataset(part.tolist(), side=side)
        if options:
            pq.write_table(dataset.data.table, path, **options)
        else:
            dataset.to_parquet(path)
    return root


def write_arrow(root):
    datasets.DatasetDict(train=hub_dataset(range(23))).save_to_disk(root / "saved", num_shards={"train": 2})
    return root / "saved"


def write_tar(path, members, format=tarfile.PAX_FORMAT):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=format) as tar:
        for name, contents in members:
            info = tarfile.TarInfo(name)
            info.size = len(contents)
            tar.addfile(info, io.BytesIO(contents))
    return path


def write_webdataset(root, name="pets-train", samples=range(23), shards=2, label="cls"):
    for shard, part in enumerate(np.array_split(samples, shards)):
        members = []
        for sample in part.tolist():
            values = {"cls": str(sample % 3), "json": json.dumps({"label": PETS[sample % 3], "age": sample / 2})}
            members += [(f"{sample:04}.jpg", photo(sample))]
            members += [(f"{sample:04}.{label}", values[label].encode())] if label else []
        write_tar(root / f"{name}-{shard:04}.tar", members)
    return root


def objects_of(contents, image):
    """Each one's label from 0, and its left, top, right and bottom."""
    own = [each for each in contents["annotations"] if each["image_id"] == image["id"]]
    return [(LABEL_OF[each["category_id"]], x, y, x + w, y + h) for each in own for x, y, w, h in [each["bbox"]]]


def write_yolo(root, count=23, images="images/{}", polygons=False):
    for seed, split in enumerate(["train", "val"][: 1 + (count < 23)]):
        contents, folder = scenes(count, seed), root / images.format(split)
        write_images(folder, contents)
        labels = root / images.replace("images", "labels").format(split)
        labels.mkdir(parents=True, exist_ok=True)
        for image in contents["images"]:
            lines = []
            for label, *corners in objects_of(contents, image):
                x0, y0, x1, y1 = np.divide(corners, [image["width"], image["height"]] * 2)
                row = (
                    (x0, y0, x1, y0, (x0 + x1) / 2, y1)
                    if polygons
                    else ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0)
                )
                lines.append(" ".join(map(str, (label, *row))))
            if lines:
                (labels / image["file_name"]).with_suffix(".txt").write_text("\n".join(lines))
    splits = "".join(f"{name}: {images.format(name)}\n" for name in ["train", "val"][: 1 + (count < 23)])
    (root / "data.yaml").write_text(f"{splits}names: {json.dumps(BOX_CLASSES)}\n")
    return root


def voc_xml(contents, image):
    size = f"<size><width>{image['width']}</width><height>{image['height']}</height></size>"
    objects = "".join(
        f"<object><name>{BOX_CLASSES[label]}</name><difficult>0</difficult>"
        "<part><name>hand</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></part>"
        f"<bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for label, x0, y0, x1, y1 in objects_of(contents, image)
    )
    return f"<annotation><filename>old name.jpg</filename>{size}{objects}</annotation>"


def write_voc(root, count=23, images="JPEGImages", annotations="Annotations"):
    contents = scenes(count)
    write_images(root / images, contents)
    (root / annotations).mkdir(exist_ok=True)
    for image in contents["images"]:
        (root / annotations / image["file_name"]).with_suffix(".xml").write_text(voc_xml(contents, image), "utf-8")
    return root


def write_box_table(root, count=23):
    contents, rows = scenes(count), [("filename", "class", "xmin", "xmax", "ymin", "ymax")]
    write_images(root / "images", contents)
    for image in contents["images"]:
        own = [(BOX_CLASSES[label], x0, x1, y0, y1) for label, x0, y0, x1, y1 in objects_of(contents, image)]
        rows += [(image["file_name"], *row) for row in own or [[""] * 5]]
    return write_csv(root / "boxes.csv", rows).parent


def write_box_parquet(root, count=23, as_structs=False, corners=False):
    contents, rows = scenes(count), []
    for image in contents["images"]:
        file = io.BytesIO()
        picture(contents, image).save(file, "PNG")
        objects = [
            {"category": label, "bbox": [x0, y0, x1, y1] if corners else [x0, y0, x1 - x0, y1 - y0]}
            for label, x0, y0, x1, y1 in objects_of(contents, image)
        ]
        by_key = {key: [each[key] for each in objects] for key in ("category", "bbox")}
        stored = {"bytes": file.getvalue(), "path": image["file_name"]}
        rows.append({"image_id": image["id"], "image": stored, "objects": objects if as_structs else by_key})
    parts = {"category": datasets.ClassLabel(names=BOX_CLASSES), "bbox": datasets.List(datasets.Value("float32"))}
    objects = datasets.List(parts) if as_structs else {key: datasets.List(part) for key, part in parts.items()}
    features = datasets.Features({"image_id": datasets.Value("int64"), "image": datasets.Image(), "objects": objects})
    datasets.Dataset.from_list(rows, features).to_parquet(root / "train-00000-of-00001.parquet")
    return root
