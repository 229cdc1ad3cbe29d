"""Packs beside whichever peers are installed: `python benchmarks/packs.py JPEG_FOLDER --coco COCO_FOLDER`.

The folder's JPEGs are copied under 2,560 names. The lossy packs have a longer side of 500 pixels, and quality 90.
"""

import argparse
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil

import coco
import imagenet
from harness import CORES, Row, jpegs_in, report
from stoker import CocoDataModule, ImageNetDataModule, pack

MODES = {"exact": {}, "jpeg": {"max_side": 500, "quality": 90}, "raw": {"max_side": 500}}
WORK = (224, True, "uint8")


def write_beton(source: Path, path: Path, mode: str) -> None:
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter
    from torchvision.datasets import ImageFolder

    image = RGBImageField({"jpeg": "jpg", "raw": "raw"}[mode], max_resolution=500, jpeg_quality=90)
    writer = DatasetWriter(str(path), {"image": image, "label": IntField()}, num_workers=CORES)
    with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
        writer.from_indexed_dataset(ImageFolder(source))


def ffcv_loader(path: Path) -> Any:
    """Its resize is OpenCV's area filter."""
    from ffcv import transforms
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption

    steps = [RandomResizedCropRGBImageDecoder((224, 224)), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    pipelines = {"image": [*steps, transforms.ToTorchImage()], "label": [IntDecoder(), transforms.ToTensor()]}
    return Loader(str(path), imagenet.BATCH_SIZE, CORES, order=OrderOption.RANDOM, pipelines=pipelines)


class Cold:
    """Each pass has a new loader, and none of its files in the page cache."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = [path for path in root.rglob("*") if path.is_file()]

    def before_pass(self) -> None:
        os.sync()
        for path in self.files:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def __iter__(self) -> Iterator[Any]:
        return iter(imagenet.stoker_loader(self.root, *WORK))


def timed(name: str, write: Callable[[], object], path: Path, images: int, source_bytes: int) -> None:
    """Until the data is on the disk."""
    os.sync()
    start = time.perf_counter()
    write()
    os.sync()
    rate = images / (time.perf_counter() - start)
    print(f"| {name} | {rate:,.0f} | {size_of(path) / source_bytes:.2f} |", flush=True)


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def beyond_memory(scratch: Path, source: Path) -> None:
    """With all the memory taken but for half of the dataset's size."""
    pack(ImageNetDataModule(source), scratch / "exact")
    loaders = [imagenet.stoker_loader(root, *WORK) for root in (scratch / "exact", source)]
    next(iter(loaders[0]))
    taken = np.ones(psutil.virtual_memory().available - size_of(source) // 2, np.uint8)
    report([Row("exact, twice the free memory", lambda: loaders[0], {"folders": [lambda: loaders[1]]})])
    del taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder with JPEGs")
    parser.add_argument("--coco", type=Path, help="a folder with annotations/ and train2017/")
    parser.add_argument(
        "--beyond-memory", action="store_true", help="only time 2 GB of images with 1 GB of memory free"
    )
    arguments = parser.parse_args()
    files = jpegs_in(arguments.photos)
    with TemporaryDirectory() as name:
        scratch, count = Path(name), 19_200 if arguments.beyond_memory else 2560
        source = shutil.copytree(imagenet.linked(scratch / "links", files, count), scratch / "source")
        if arguments.beyond_memory:
            beyond_memory(scratch, source)
            return
        pack(ImageNetDataModule(imagenet.linked(scratch / "few", files, 20)), scratch / "compiled", "jpeg", 64)
        print("| Writing | Images a second | Size over the source's |\n|---|---|---|")
        for mode, options in MODES.items():
            write = partial(pack, ImageNetDataModule(source), scratch / mode, mode, **options)
            timed(f"Stoker, {mode}", write, scratch / mode, count, size_of(source))
            with suppress(ImportError):
                if options:
                    path = scratch / f"{mode}.beton"
                    timed(f"FFCV, {mode}", partial(write_beton, source, path, mode), path, count, size_of(source))
        print()
        ours = {mode: partial(imagenet.stoker_loader, scratch / mode, *WORK) for mode in MODES}
        rows = [
            Row("exact", ours["exact"], {"DALI": [partial(imagenet.DaliLoader, source, *WORK)]}),
            Row("jpeg", ours["jpeg"], {"FFCV": [partial(ffcv_loader, scratch / "jpeg.beton")]}),
            Row("raw", ours["raw"], {"FFCV": [partial(ffcv_loader, scratch / "raw.beton")]}),
        ]
        if arguments.coco:
            root = coco.linked(scratch / "coco", arguments.coco, 640)
            packed = partial(coco.stoker_loader, pack(CocoDataModule(root), scratch / "coco pack"), True)
            # Before FFCV, which changes one of Numba's types so that nothing more can be compiled.
            rows.insert(1, Row("COCO exact, matched", packed, {"DALI": [partial(coco.DaliLoader, root, True)]}))
        cold = [
            Row(f"{mode}, cold", partial(Cold, scratch / mode), {"folders": [partial(Cold, source)]}) for mode in MODES
        ]
        report([*cold, *rows])  # cold first, since a mapped file cannot be dropped from the cache


if __name__ == "__main__":
    main()
