"""Start-up time and memory at ImageNet's size and at ten times that: `python benchmarks/scale.py`.

It makes 1.28 million hard links to small JPEGs in a temporary folder. The larger listing is synthetic.
"""

import multiprocessing
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from PIL import Image

from harness import describe_machine
from stoker import ImageNetDataModule

CLASSES, FILES_PER_CLASS = 1000, 1281


def measure(name: str, root: Path, whole_epoch: bool = False, module: type = ImageNetDataModule) -> None:
    """Small images keep the batches' own memory out of the figures. A run with no name only compiles."""
    process = psutil.Process()
    before, start = process.memory_info().rss, time.perf_counter()

    def grown() -> int:
        return (process.memory_info().rss - before) // 10**6

    data = module(root, 16, batch_size=256, train_cache_gb=0)
    data.prepare_data()
    data.setup("fit")
    loader = data.train_dataloader()
    batches = iter(loader)
    next(batches)
    seconds, first = time.perf_counter() - start, grown()
    later = [grown() for step, _ in enumerate(batches) if step % (len(loader) // 4) == 99] if whole_epoch else []
    if name:
        print(
            f"| {name} | {data.split_sizes['train']:,} | {seconds:.1f} s | {first} MB | {', '.join(map(str, later))} |"
        )


def in_new_process(*arguments: object) -> None:
    process = multiprocessing.get_context("spawn").Process(target=measure, args=arguments)
    process.start()
    process.join()


def link_files(root: Path, files_per_class: int) -> None:
    for label in range(CLASSES):
        folder = root / f"n{label:08}"
        folder.mkdir(parents=True)
        first, *others = (folder / f"{folder.name}_{number:05}.JPEG" for number in range(files_per_class))
        Image.new("RGB", (24, 24)).save(first)
        for other in others:
            other.hardlink_to(first)


def list_each_file_ten_times(cache: Path) -> None:
    (path,) = cache.glob("listings/*.npz")
    saved = dict(np.load(path))
    names = saved["names"].reshape(len(saved["name_ends"]), -1).repeat(10, 0)
    saved |= {"names": names.ravel(), "name_ends": np.arange(1, len(names) + 1) * names.shape[1]}
    np.savez(path, **saved | {"group_ends": 10 * saved["group_ends"]})


def main() -> None:
    print(describe_machine(), end="\n\n")
    print("| Start | Files | To the first batch | Memory | MB through an epoch |\n" + "|---" * 5 + "|", flush=True)
    with TemporaryDirectory() as name:
        root, cache = Path(name) / "train", Path(name) / "cache"
        os.environ["STOKER_CACHE"] = str(cache)
        link_files(root, FILES_PER_CLASS)
        in_new_process("cold, with the first compile", root)
        in_new_process("", root)  # checking a saved listing has a kernel of its own
        in_new_process("warm", root, True)
        list_each_file_ten_times(cache)
        in_new_process("", root)  # and so has shuffling as many
        in_new_process("warm, synthetic", root)


if __name__ == "__main__":
    main()
