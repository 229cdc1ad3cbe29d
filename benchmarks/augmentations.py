"""Each `aug` option at 32 and 224 pixels, beside the peers that have it.

    python benchmarks/augmentations.py --cifar DATA_FOLDER --photos JPEG_FOLDER [option ...]

All loaders start from decoded images in memory, and crop, flip and normalise them too.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cifar import train_images
from harness import Row, jpegs_in, report
from peers import DaliLoader, Images, timm_loader, torchvision_loader
from stoker import ArrayDataModule
from stoker import transforms as ours

SMALL_IMAGES, LARGE_IMAGES = 12_800, 1_280  # in a pass; the slowest peers set these

# Stoker's transform, and the peers beside torchvision that have it.
OPTIONS = {
    "basic": (None, ["DALI"]),
    "cutout": (ours.Cutout(), ["DALI"]),
    "autoaugment": (ours.AutoAugment(), ["timm", "DALI"]),
    "randaugment": (ours.RandAugment(), ["timm", "DALI"]),
    "trivialaugment": (ours.TrivialAugment(), ["DALI"]),
    "color_jitter": (ours.ColorJitter(0.4, 0.4, 0.4), ["DALI"]),
    "color_jitter with hue": (ours.ColorJitter(0.4, 0.4, 0.4, 0.1), ["DALI"]),
    "random_erasing": (ours.RandomErasing(), ["timm", "DALI"]),
    "mixup": (ours.Mixup(), ["timm"]),
    "cutmix": (ours.CutMix(), ["timm"]),
    "dequantize": (ours.Dequantize(), []),
}
PEERS = {"torchvision": torchvision_loader, "timm": timm_loader, "DALI": DaliLoader}


def photos(folder: Path) -> Images:
    """The folder's JPEGs at 224 pixels, repeated to fill a pass."""
    paths = jpegs_in(folder)[:LARGE_IMAGES]
    pixels = np.stack([ImageOps.fit(Image.open(path).convert("RGB"), (224, 224)) for path in paths])
    ids = np.arange(LARGE_IMAGES)
    return Images(pixels[ids % len(paths)], ids % 1000, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 64)


def row(images: Images, option: str) -> Row:
    transform, others = OPTIONS[option]
    return Row(
        f"{option}, {images.side} px",
        lambda: ArrayDataModule(
            images.pixels, images.labels, aug=transform, batch_size=images.batch_size
        ).train_dataloader(),
        {peer: [partial(PEERS[peer], images, option)] for peer in ("torchvision", *others)},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cifar", type=Path, help="a folder that holds CIFAR-10")
    parser.add_argument("--photos", type=Path, help="a folder with JPEGs")
    parser.add_argument("options", nargs="*", default=list(OPTIONS), help=f"any of: {', '.join(OPTIONS)}")
    arguments = parser.parse_args()
    sets = [photos(arguments.photos)] if arguments.photos else []
    if arguments.cifar:
        cifar = train_images(arguments.cifar)
        sets.insert(0, replace(cifar, pixels=cifar.pixels[:SMALL_IMAGES], labels=cifar.labels[:SMALL_IMAGES]))
    report([row(images, option) for images in sets for option in arguments.options])


if __name__ == "__main__":
    main()
