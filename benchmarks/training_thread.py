"""How much a loader slows the training thread: `python benchmarks/training_thread.py JPEG_FOLDER`.

On a GPU that thread makes thousands of short calls a step, and must win the GIL back after each. Tiny torch calls on
one core stand in for them here, while one worker loads at full speed on another.
"""

import argparse
import re
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from harness import jpegs_in, samples_in
from imagenet import linked
from recipes import RECIPES
from scenes import datamodules, write_datasets
from stoker import ImageNetDataModule, pack
from stoker.datamodules import StokerDataModule

SECONDS, ROUNDS = 1, 9


def calls_a_second() -> float:
    value, calls, started = torch.ones(4), 0, time.perf_counter()
    while time.perf_counter() - started < SECONDS:
        for _ in range(1000):
            value.abs()
        calls += 1000
    return calls / (time.perf_counter() - started)


def beside(loader: Iterable) -> tuple[float, float]:
    """How many times as long the calls take while the loader runs, and its images a second."""

    def drain() -> float:
        images, started = 0, time.perf_counter()
        while not measured:
            images += sum(map(samples_in, loader))
        return images / (time.perf_counter() - started)

    alone, measured = calls_a_second(), []
    with ThreadPoolExecutor(1) as pool:
        rate = pool.submit(drain)
        measured.append(calls_a_second())
    return alone / measured[0], rate.result()


def releases_per_image(loader: Iterable) -> float:
    """How often a loader with no workers gives up the GIL for long enough that a waiting thread gets it."""
    events, seen, done = [0], set(), threading.Event()

    def watch() -> None:
        while not done.is_set():
            seen.add(events[0])
            time.sleep(0)

    def count(*_: object) -> None:
        events[0] += 1

    interval, watcher = sys.getswitchinterval(), threading.Thread(target=watch)
    sys.setswitchinterval(100)  # so that the GIL is never taken away
    watcher.start()
    sys.setprofile(count)
    images = sum(map(samples_in, loader))
    sys.setprofile(None)
    done.set()
    watcher.join()
    sys.setswitchinterval(interval)
    return len(seen) / images


def warm_loader(make: Callable[..., StokerDataModule], workers: int) -> Iterable:
    loader = make(num_workers=workers).train_dataloader()
    sum(1 for _ in loader)
    return loader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--coco", type=Path, help="a COCO folder, for the rows of detection and segmentation")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--only", default="", help="a pattern for the rows to run")
    arguments = parser.parse_args()
    files = jpegs_in(arguments.photos)
    torch.set_num_threads(1)
    with TemporaryDirectory() as name:
        folders = linked(Path(name) / "folders", files, 2560)
        photos = partial(ImageNetDataModule, batch_size=arguments.batch_size, dtype="uint8", train_cache_gb=0)
        rows = {
            "folders": lambda: partial(photos, folders),
            "exact pack": lambda: partial(photos, pack(photos(folders), Path(name) / "exact")),
            "raw pack": lambda: partial(photos, pack(photos(folders), Path(name) / "raw", "raw", 500)),
            "folders, with the images kept": lambda: partial(photos, folders, train_cache_gb=4),
            "DeiT": lambda: partial(photos, folders, **RECIPES["DeiT"], dtype="float32"),
            "SimCLR": lambda: partial(photos, folders, **RECIPES["SimCLR"]),
            "DINO": lambda: partial(photos, folders, **RECIPES["DINO"]),
        }
        if arguments.coco:
            write_datasets(Path(name), arguments.coco)
            rows |= {recipe: lambda make=make: make for recipe, make in datamodules(Path(name)).items()}
        print("| Source | Images a second | The calls take | GIL releases an image |\n|---|---|---|---|")
        for source in (source for source in rows if re.search(arguments.only, source)):
            make = rows[source]()
            releases, loader = releases_per_image(warm_loader(make, 0)), warm_loader(make, 1)
            slowdown, rate = map(statistics.median, zip(*(beside(loader) for _ in range(ROUNDS)), strict=True))
            print(f"| {source} | {rate:,.0f} | {slowdown:.2f}x as long | {releases:.2f} |", flush=True)


if __name__ == "__main__":
    main()
