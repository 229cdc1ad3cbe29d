"""Datasets as users write them. Subprocesses find them through PYTHONPATH."""

import io
import os
import random
import time

import h5py
import numpy as np
import torch
from PIL import Image

from stoker import ImageDataModule
from stoker.models import Classifier
from support import photo_like, to_pillow

TAGS = ("fog", "rain", "sun")


def picture(sample):
    return to_pillow(photo_like(30 + sample % 7, 34 + sample % 11, sample))


def encoded(sample, kind="JPEG"):
    contents = io.BytesIO()
    picture(sample).save(contents, kind)
    return contents.getvalue()


def target_of(task, sample):
    return {
        "classification": sample % 3,
        "multilabel": [tag for place, tag in enumerate(TAGS) if sample >> place & 1],
        "regression": [sample / 4 + 0.1, 1000.5 - sample],
        "unlabelled": None,
    }[task]


class Pictures:
    """Dicts with an image, a target for `task`, and two more columns."""

    def __init__(self, task="classification", count=23, first=0):
        self.task, self.samples, self.calls = task, range(first, first + count), 0

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        self.calls += 1
        sample = self.samples[index]
        item = {"image": encoded(sample), "weight": sample / 2, "site": f"site {sample % 2}"}
        return item | {"label": target_of(self.task, sample)}


class Slow:
    """Each item says which process made it, and what it drew."""

    def __len__(self):
        return 80

    def __getitem__(self, index):
        time.sleep(0.001)
        return np.zeros((8, 8, 3), np.uint8), index % 2, os.getpid(), random.random()


class InHdf5:
    """Opens its file on first use, as h5py asks of datasets for worker processes."""

    def __init__(self, path, key="pixels"):
        self.path, self.key, self.file = path, key, None

    def __len__(self):
        return 23

    def __getitem__(self, index):
        self.file = self.file or h5py.File(self.path)
        return self.file[self.key][index], self.file["labels"][index]

    def __getstate__(self):
        return vars(self) | {"file": None}


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["pixels"] = np.stack([picture(sample).resize((32, 32)) for sample in range(23)])
        file["labels"] = np.arange(23) % 3
        files = file.create_dataset("files", (23,), h5py.vlen_dtype(np.uint8))
        for sample in range(23):
            files[sample] = np.frombuffer(encoded(sample), np.uint8)
    return path


class Bars:
    """Something to learn: red and green bars, whose presence or length is the target."""

    def __init__(self, task, count=256, first=0):
        self.task, self.samples = task, range(first, first + count)

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        lengths = np.random.default_rng(self.samples[index]).integers(-20, 32, 2).clip(0)
        pixels = np.zeros((32, 32, 3), np.uint8)
        pixels[4:14, : lengths[0], 0] = pixels[18:28, : lengths[1], 1] = 255
        return Image.fromarray(pixels), lengths > 0 if self.task == "multilabel" else 500.5 + 10 * lengths


def own_scores(make_trainer):
    """An untrained model's scores for each kind of target, with those of each class."""
    scores = {}
    for task in ("classification", "multilabel", "regression"):
        data = ImageDataModule(train=Pictures(task), val=Pictures(task, 13, 50), image_size=8, batch_size=4)
        torch.manual_seed(0)
        model = Classifier(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, data.num_classes)))
        [whole] = make_trainer().validate(model, data, verbose=False)
        by_class = model.scores_by_class("val", data.class_names)
        scores |= {f"{task} {name}": value for name, value in (whole | by_class).items()}
    return scores
