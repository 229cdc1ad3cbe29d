"""How much a loader slows the training thread: `python benchmarks/training_thread.py JPEG_FOLDER`.

On a GPU that thread makes thousands of short calls a step, and must win the GIL back after each. Tiny torch calls on
one core stand in for them here, while one worker loads at full speed on another.
"""

import argparse
import statistics
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from imagenet import linked
from stoker import ImageNetDataModule, pack

SECONDS, ROUNDS = 1, 5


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    files = sorted(path for path in parser.parse_args().photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    torch.set_num_threads(1)
    with TemporaryDirectory() as name:
        roots = {"folders": linked(Path(name) / "folders", files, 1280)}
        for mode, side in (("exact", None), ("raw", 500)):
            roots[f"{mode} pack"] = pack(ImageNetDataModule(roots["folders"]), Path(name) / mode, mode, side)
        print("| Source | Images a second | The calls take | Target |\n|---|---|---|---|")
        for source, root in roots.items():
            loader = ImageNetDataModule(
                root, batch_size=128, num_workers=1, dtype="uint8", train_cache_gb=0
            ).train_dataloader()
            list(loader)
            slowdown, rate = map(statistics.median, zip(*(beside(loader) for _ in range(ROUNDS)), strict=True))
            print(f"| {source} | {rate:,.0f} | {slowdown:.2f}x as long | {1.1 if 'raw' in source else 1.05}x |")


if __name__ == "__main__":
    main()
