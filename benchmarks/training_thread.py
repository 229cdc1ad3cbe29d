"""How much a loader slows the training thread: `python benchmarks/training_thread.py JPEG_FOLDER`.

On a GPU that thread makes thousands of short calls a step, and must win the GIL back after each. Tiny torch calls on
one core stand in for them here, while one worker loads at full speed on another.
"""

import argparse
import statistics
import sys
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from harness import jpegs_in
from imagenet import linked
from stoker import ImageNetDataModule, pack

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
            images += sum(len(batch[0]) for batch in loader)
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
    images = sum(len(batch[0]) for batch in loader)
    sys.setprofile(None)
    done.set()
    watcher.join()
    sys.setswitchinterval(interval)
    return len(seen) / images


def warm_loader(root: Path, batch_size: int, cache_gb: float, workers: int) -> Iterable:
    data = ImageNetDataModule(root, batch_size=batch_size, num_workers=workers, dtype="uint8", train_cache_gb=cache_gb)
    loader = data.train_dataloader()
    sum(1 for _ in loader)
    return loader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--batch-size", type=int, default=256)
    arguments = parser.parse_args()
    files = jpegs_in(arguments.photos)
    torch.set_num_threads(1)
    with TemporaryDirectory() as name:
        folders = linked(Path(name) / "folders", files, 2560)
        rows = [
            ("folders", folders, 0, 1.05),
            ("exact pack", pack(ImageNetDataModule(folders), Path(name) / "exact"), 0, 1.05),
            ("raw pack", pack(ImageNetDataModule(folders), Path(name) / "raw", "raw", 500), 0, 1.1),
            ("folders, with the images kept", folders, 4, 1.1),
        ]
        print("| Source | Images a second | The calls take | Target | GIL releases an image |\n|---|---|---|---|---|")
        for source, root, cache_gb, target in rows:
            make = partial(warm_loader, root, arguments.batch_size, cache_gb)
            releases, loader = releases_per_image(make(0)), make(1)
            slowdown, rate = map(statistics.median, zip(*(beside(loader) for _ in range(ROUNDS)), strict=True))
            print(f"| {source} | {rate:,.0f} | {slowdown:.2f}x as long | {target}x | {releases:.2f} |", flush=True)


if __name__ == "__main__":
    main()
