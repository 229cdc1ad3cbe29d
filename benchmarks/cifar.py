"""CIFAR-10 training batches beside whichever peers are installed: `python benchmarks/cifar.py DATA_FOLDER`."""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from harness import Row, report
from peers import DaliLoader, Images, ffcv_loader, torchvision_loader
from stoker import CIFARDataModule
from stoker.formats.cifar.dataset import CIFAR10
from stoker.transforms import AutoAugment, Cutout, Transform

BATCH_SIZE = 128


def stoker_loader(root: Path, *aug: Transform) -> object:
    return CIFARDataModule(root, aug=aug, batch_size=BATCH_SIZE, download=False).train_dataloader()


def train_images(root: Path) -> Images:
    batches = CIFARDataModule(root, dtype="uint8", download=False).train_eval_dataloader()
    pixels, labels = (torch.cat(column) for column in zip(*batches, strict=True))
    return Images(
        pixels.permute(0, 2, 3, 1).contiguous().numpy(), labels.numpy(), CIFAR10.mean, CIFAR10.std, BATCH_SIZE
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a folder that holds CIFAR-10")
    root = parser.parse_args().root
    images = train_images(root)
    with TemporaryDirectory() as scratch:
        ffcv = [partial(ffcv_loader, images, Path(scratch), normalize_in_torch=way) for way in (False, True)]
        cutout = Row(
            "Crop, flip, Cutout",
            partial(stoker_loader, root, Cutout(16)),
            {
                "torchvision": [partial(torchvision_loader, images, "cutout")],
                "DALI": [partial(DaliLoader, images, "cutout")],
                "FFCV": ffcv,
            },
        )
        autoaugment = Row(
            "Crop, flip, AutoAugment, Cutout",
            partial(stoker_loader, root, AutoAugment(), Cutout(16)),
            {
                "torchvision": [partial(torchvision_loader, images, "autoaugment", "cutout")],
                "DALI": [partial(DaliLoader, images, "autoaugment", "cutout")],
            },
        )
        report([cutout, autoaugment])


if __name__ == "__main__":
    main()
