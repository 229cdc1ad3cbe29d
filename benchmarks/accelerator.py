"""Scaling over workers, and training beside the peers' loaders: `python benchmarks/accelerator.py JPEG_FOLDER`.

It is meant for a machine with a GPU and many cores. The step is ResNet-50's in bfloat16.
"""

import argparse
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch

import imagenet
from harness import CORES, Contender, describe_machine, images_per_second, jpegs_in
from stoker import ImageNetDataModule, pack


def train(loader: Iterable, model: torch.nn.Module, device: torch.device) -> tuple[float, float]:
    """Images a second and the share of the time spent waiting, in the second of two passes."""
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    for _ in range(2):
        seen, waited, start = 0, 0.0, time.perf_counter()
        asked = start
        for images, labels in loader:
            waited += time.perf_counter() - asked
            images, labels = images.to(device, non_blocking=True), labels.to(device, non_blocking=True)
            with torch.autocast(device.type, torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            seen, asked = seen + len(images), time.perf_counter()
        loss.item()  # waits for the device
    seconds = time.perf_counter() - start
    return seen / seconds, waited / seconds


def contenders(roots: dict[str, Path], device: torch.device, batch_size: int, steps: int) -> dict[str, Contender]:
    """Loaders of float32 batches, by name. `roots` has the same images as folders and in other forms."""

    def ours(root: Path) -> Iterable:
        options = {"batch_size": batch_size, "preprocess_on": "device", "output": {"layout": "channels_last"}}
        return ImageNetDataModule(root, train_cache_gb=0, **options).train_dataloader(device=device)

    work = roots["folders"], 224, True, "float32", batch_size
    return {
        "one cached batch": lambda: [next(iter(ours(roots["folders"])))] * steps,
        **{f"Stoker, {kind}": partial(ours, root) for kind, root in roots.items()},
        "torchvision": partial(imagenet.torchvision_loader, *work, pin_memory=device.type == "cuda"),
        "timm": partial(imagenet.timm_loader, *work, device=device),
    }


def folders_and_pack(folder: Path, files: list[Path], count: int) -> dict[str, Path]:
    folders = imagenet.linked(folder / "folders", files, count)
    return {"folders": folders, "exact pack": Path(pack(ImageNetDataModule(folders), folder / "pack"))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder with JPEGs")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    device, batch_size = arguments.device, arguments.batch_size
    files = jpegs_in(arguments.photos)
    print(describe_machine(), torch.cuda.get_device_name(device) if device.type == "cuda" else "", end="\n\n")
    with TemporaryDirectory() as name:
        roots = folders_and_pack(Path(name), files, batch_size * arguments.steps)
        print("| Workers |", " | ".join(roots), "|\n|---|---|---|")
        for workers in (count for count in (1, 2, 4, 8, 16) if count <= CORES):
            loaders = (
                partial(imagenet.stoker_loader, root, 224, True, "uint8", num_workers=workers)
                for root in roots.values()
            )
            print(
                f"| {workers} |", " | ".join(f"{images_per_second(loader):,.0f}" for loader in loaders), "|", flush=True
            )

        model = timm.create_model(arguments.model).to(device, memory_format=torch.channels_last)
        print("\n| Loader | Images a second | Waiting |\n|---|---|---|")
        for label, loader in contenders(roots, device, batch_size, arguments.steps).items():
            rate, share = train(loader(), model, device)
            print(f"| {label} | {rate:,.0f} | {share:.1%} |", flush=True)


if __name__ == "__main__":
    main()
