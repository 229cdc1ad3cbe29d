"""A node's start with a pack of 100 million samples on 512 ranks: `python benchmarks/pack_scale.py`.

The index is synthetic, and all its records point at one small image. It is served by `minio` from PATH. Eight processes
play one node's ranks, each in turn so that each has a core. It needs 25 GB of disk and 16 GB of memory.
"""

import argparse
import json
import multiprocessing
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import obstore
import psutil
from PIL import Image
from xxhash import xxh3_64_intdigest

from buckets import minio, upload
from stoker import ImageDataModule, pack
from stoker.stores.packs.format import INDEX, MANIFEST, RECORDS

RANKS, RANKS_ON_NODE, NAME_BYTES = 512, 8, 12


def write_pack(root: Path, count: int) -> None:
    for label in "ab":
        (root / f"photos/{label}").mkdir(parents=True)
        Image.new("RGB", (24, 24)).save(root / f"photos/{label}/0.jpg")
    folder = Path(pack(ImageDataModule(root / "photos"), root / "pack"))
    np.save(folder / RECORDS, np.load(folder / RECORDS)[:1].repeat(count))
    index = dict(np.load(folder / INDEX))
    about = json.loads(index["about"].tobytes()) | {"splits": {"train": count}}
    index["about"] = np.frombuffer(json.dumps(about).encode(), np.uint8)
    index["train/files/group_ends"] = np.array([0, count // 2, count])
    index["train/files/names"] = np.full(count * NAME_BYTES, ord("a"), np.uint8)
    index["train/files/name_ends"] = np.arange(1, count + 1) * NAME_BYTES
    index["train/target/labels"] = np.arange(count) * 2 // count
    np.savez(folder / INDEX, **index)
    checksums = {name: xxh3_64_intdigest((folder / name).read_bytes()) for name in (RECORDS, INDEX)}
    (folder / MANIFEST).write_text(json.dumps(json.loads((folder / MANIFEST).read_text()) | {"checksums": checksums}))


def run_rank(rank: int, shuffle: bool | str, results: Any) -> None:
    started = time.perf_counter()
    data = ImageDataModule("s3://bucket/pack", 16, batch_size=256, shuffle=shuffle, train_cache_gb=0, seed=0)
    data.setup("fit")
    loader = data.train_dataloader(shard=(rank, RANKS))
    next(iter(loader))
    to_first, started = time.perf_counter() - started, time.perf_counter()
    loader.set_epoch(1)
    batches = iter(loader)
    next(batches)
    results.put((to_first, time.perf_counter() - started))
    time.sleep(3600)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=int, default=10**8)
    spawning = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as name, minio(Path(name) / "server"):
        root, results, ranks, figures = Path(name), spawning.Queue(), [], []
        os.environ["STOKER_CACHE"] = str(root / "cache")
        write_pack(root, parser.parse_args().samples)
        upload(obstore.store.S3Store("bucket"), root, "pack")
        print("| Rank | shuffle | To the first batch | Between epochs |\n|---|---|---|---|")
        for rank in range(RANKS_ON_NODE):
            shuffle = "blocks" if rank % 2 else True
            ranks.append(spawning.Process(target=run_rank, args=(rank, shuffle, results), daemon=True))
            ranks[-1].start()
            figures.append(results.get())
            print(f"| {rank} | {shuffle} | {figures[-1][0]:.1f} s | {figures[-1][1]:.1f} s |", flush=True)
        memories = [psutil.Process(rank.pid).memory_full_info() for rank in ranks]
        print(f"All ranks together hold {sum(each.pss for each in memories) / 1e9:.1f} GB, with torch and the index.")
        print(f"Each has {np.median([each.uss for each in memories]) / 1e9:.2f} GB of its own.")


if __name__ == "__main__":
    main()
