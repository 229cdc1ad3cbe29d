"""Classification and self-supervised recipes beside their libraries: `python benchmarks/recipes.py JPEG_FOLDER`.

All give float32 batches. For views, the rates count source images.
"""

import argparse
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from harness import CORES, Row, jpegs_in, report
from imagenet import BATCH_SIZE, MEAN, STD, linked, stoker_loader
from stoker.transforms import CutMix, Mixup, RandomErasing, TimmAugment, Views

SAMPLES, CLASSES = 768, 10
DEIT = {
    "aug": [
        TimmAugment("rand-m9-mstd0.5-inc1"),
        RandomErasing(0.25, value="random"),
        Mixup(0.8, switch_prob=0.5, label_smoothing=0.1),
        CutMix(1.0),
    ],
    "interpolation": "bicubic",
}
RECIPES = {
    "DeiT": DEIT | {"repeats": 3},
    "DeiT without repeats": DEIT,
    "SimCLR": {"aug": Views.simclr()},
    "DINO": {"aug": Views.dino()},
}


def timm_deit(root: Path) -> Iterable:
    """Its sampler for repeats needs a process group, and saves no work, so both rows have the same loader."""
    from timm.data import FastCollateMixup, create_dataset, create_loader

    return create_loader(
        create_dataset("", root),
        224,
        BATCH_SIZE,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
        collate_fn=FastCollateMixup(mixup_alpha=0.8, cutmix_alpha=1.0, num_classes=CLASSES),
        num_workers=CORES,
        device=torch.device("cpu"),
    )


def lightly_loader(root: Path, recipe: str) -> Iterable:
    from lightly import transforms
    from torchvision.datasets import ImageFolder

    transform = transforms.SimCLRTransform() if recipe == "SimCLR" else transforms.DINOTransform()
    dataset = ImageFolder(root, transform)
    return torch.utils.data.DataLoader(dataset, BATCH_SIZE, True, num_workers=CORES, persistent_workers=True)


class DaliViews:
    """DALI's CPU pipeline, which decodes once. Its jitter is one linear map, which is less work than torchvision's."""

    def __init__(self, root: Path, recipe: str) -> None:
        from nvidia.dali import fn, pipeline_def, types

        simclr = recipe == "SimCLR"
        # Each view's side, area, probability of a blur, and probability of solarizing.
        views = [(224, [0.08, 1], 0.5, 0)] * 2
        if not simclr:
            views = [(224, [0.4, 1], 1.0, 0), (224, [0.4, 1], 0.1, 0.2), *[(96, [0.05, 0.4], 0.5, 0)] * 6]
        light, saturation, hue = (0.8, 0.8, 72) if simclr else (0.4, 0.2, 36)

        def around(centre: float, reach: float) -> Any:
            return fn.random.uniform(range=[centre - reach, centre + reach])

        def view(pixels: Any, side: int, area: list[float], blur: float, solarize: float) -> Any:
            interpolation = types.INTERP_LINEAR if simclr else types.INTERP_CUBIC
            pixels = fn.random_resized_crop(pixels, size=side, random_area=area, interp_type=interpolation)
            if fn.random.coin_flip(probability=0.8):
                pixels = fn.color_twist(
                    pixels,
                    brightness=around(1, light),
                    contrast=around(1, light),
                    saturation=around(1, saturation),
                    hue=around(0, hue),
                )
            if fn.random.coin_flip(probability=0.2):
                pixels = fn.saturation(pixels, saturation=0)
            if fn.random.coin_flip(probability=blur):
                pixels = fn.gaussian_blur(pixels, sigma=around(1.05, 0.95))
            if fn.random.coin_flip(probability=solarize):
                pixels = fn.lookup_table(
                    pixels, keys=[*range(256)], values=[*range(128), *range(127, -1, -1)], dtype=types.UINT8
                )
            mean, std = ([255 * value for value in values] for values in (MEAN, STD))
            return fn.crop_mirror_normalize(pixels, mean=mean, std=std, mirror=fn.random.coin_flip())

        @pipeline_def(batch_size=BATCH_SIZE, num_threads=CORES, device_id=None, enable_conditionals=True)
        def pipeline() -> tuple[Any, ...]:
            files, labels = fn.readers.file(file_root=str(root), random_shuffle=True, initial_fill=64)
            pixels = fn.decoders.image(files)
            return *[view(pixels, *settings) for settings in views], labels

        self.pipeline = pipeline()
        self.pipeline.build()

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        for _ in range(SAMPLES // BATCH_SIZE):
            yield [torch.from_numpy(output.as_array()) for output in self.pipeline.run()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder with JPEGs")
    parser.add_argument("--only", default="", help="run the rows with this in their name")
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        root, rows = linked(Path(name), jpegs_in(arguments.photos), SAMPLES), []
        for recipe, options in RECIPES.items():
            peers = {"lightly": [partial(lightly_loader, root, recipe)], "DALI": [partial(DaliViews, root, recipe)]}
            if recipe.startswith("DeiT"):
                peers = {"timm": [partial(timm_deit, root)]}
            rows.append(Row(recipe, partial(stoker_loader, root, 224, True, "float32", **options), peers))
        report([row for row in rows if arguments.only in row.name])


if __name__ == "__main__":
    main()
