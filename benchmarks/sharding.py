"""Loading summed over two ranks, beside one process on the same cores: `python benchmarks/sharding.py DATA_FOLDER`."""

import argparse
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist

from harness import PASSES, describe_machine
from stoker import CIFARDataModule
from stoker.transforms import AutoAugment, Cutout

WORK = {"Cutout": [Cutout()], "AutoAugment, Cutout": [AutoAugment(), Cutout()]}
EPOCHS_PER_PASS = 10  # one is over too soon to time across processes


def measure(rank: int, ranks: int, root: Path, scratch: Path) -> None:
    dist.init_process_group("gloo", f"file://{scratch}/meeting{ranks}", rank=rank, world_size=ranks)
    for name, aug in WORK.items():
        loader, rates = CIFARDataModule(root, aug=aug, download=False).train_dataloader(), []
        for _ in range(1 + PASSES):
            dist.barrier()
            start = time.perf_counter()
            images = torch.tensor(sum(len(batch[0]) for _ in range(EPOCHS_PER_PASS) for batch in loader))
            dist.all_reduce(images)  # which also waits for the slower rank
            rates.append(images.item() / (time.perf_counter() - start))
        if rank == 0:
            print(f"| {name} | {ranks} | {statistics.median(rates[1:]):,.0f} |", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a folder that holds CIFAR-10")
    root = parser.parse_args().root
    print(f"{describe_machine()}\n\n| Work | Ranks | Images a second |\n|---|---|---|", flush=True)
    with TemporaryDirectory() as scratch:
        for ranks in (1, 2):
            torch.multiprocessing.spawn(measure, (ranks, root, Path(scratch)), ranks)


if __name__ == "__main__":
    main()
