"""A user's own dataset, beside torchvision's transforms on it: `python benchmarks/own_datasets.py JPEG_FOLDER`."""

import argparse
import io
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import datasets
import h5py
import numpy as np
import torch
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from harness import CORES, Row, jpegs_in, report
from imagenet import BATCH_SIZE, MEAN, STD, linked
from stoker import ImageDataModule

COUNT = 1280


class Mapped(torch.utils.data.Dataset):
    """A dataset's items as pairs, with `change` applied to each image."""

    def __init__(self, dataset: Sequence, change: Callable[[Any], Any]) -> None:
        self.dataset, self.change = dataset, change

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        item = self.dataset[index]
        image, label = item.values() if isinstance(item, dict) else item
        return self.change(image), label


class InHdf5(torch.utils.data.Dataset):
    def __init__(self, path: Path) -> None:
        self.path, self.file = path, None

    def __len__(self) -> int:
        return COUNT

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        self.file = self.file or h5py.File(self.path)
        return self.file["pixels"][index], index % 10


def opened(image: bytes | np.ndarray | Image.Image) -> Image.Image:
    if isinstance(image, np.ndarray):
        return Image.fromarray(image)
    return (Image.open(io.BytesIO(image)) if isinstance(image, bytes) else image).convert("RGB")


def row(name: str, dataset: Any, size: int = 224) -> Row:
    steps = [opened, v2.RandomResizedCrop(size), v2.RandomHorizontalFlip(), v2.PILToTensor()]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, True)]
    options = {"num_workers": CORES, "persistent_workers": True}
    theirs = partial(torch.utils.data.DataLoader, Mapped(dataset, v2.Compose(steps)), BATCH_SIZE, True, **options)
    ours = ImageDataModule(train=dataset, image_size=size, batch_size=BATCH_SIZE).train_dataloader
    return Row(name, ours, {"torchvision": [theirs]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    files = jpegs_in(parser.parse_args().photos)
    contents = [files[number % len(files)].read_bytes() for number in range(COUNT)]
    pairs = [(each, number % 10) for number, each in enumerate(contents)]
    columns = {"image": contents, "label": [label for _, label in pairs]}
    with TemporaryDirectory() as name:
        scratch = Path(name)
        with h5py.File(scratch / "small.h5", "w") as file:
            file["pixels"] = np.stack([opened(each).resize((96, 96)) for each in contents])
        rows = [
            row("ImageFolder", ImageFolder(linked(scratch / "photos", files, COUNT))),
            row("Hugging Face", datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())),
            row("A list of encoded JPEGs", pairs),
            row("A dataset that decodes with Pillow", Mapped(pairs, opened)),
            row("HDF5 of 96-pixel arrays, at 96 pixels", InHdf5(scratch / "small.h5"), 96),
        ]
        report(rows)


if __name__ == "__main__":
    main()
