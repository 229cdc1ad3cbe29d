"""Check Stoker on this machine's GPU, and print one table to send to its developers: `make gpu-check`.

It generates its data and downloads nothing. With no GPU it takes the same steps on the CPU, and its table says so.
"""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from PIL import Image
from tabulate import tabulate

from accelerator import contenders, folders_and_pack, train
from harness import describe_machine

REPOSITORY = Path(__file__).parents[1]
DATA = ("demo", "demo_images", "demo_coco", "demo_detection", "demo_segmentation")
PHOTOS, PHOTO_SIZE = 50, (500, 375)
WORK = {"cuda": ("resnet50", 128, 40), "cpu": ("test_resnet", 32, 8)}  # the model, the batch size and the steps

Line = tuple[str, str]


def outcome(*arguments: object) -> str:
    """Run Python, and say in a few words how that went. A failure's output is printed whole."""
    started = time.perf_counter()
    result = subprocess.run([sys.executable, *map(str, arguments)], cwd=REPOSITORY, capture_output=True, text=True)
    if result.returncode:
        print(result.stdout, result.stderr, file=sys.stderr)
        return f"FAILED: {(result.stderr or result.stdout).strip().splitlines()[-1][:50]}"
    counts = re.search(r"\d+ passed", result.stdout)
    return f"{counts[0] if counts else 'passed'} in {time.perf_counter() - started:.0f} s"


def checks(device: torch.device, scratch: Path) -> Iterator[Line]:
    yield (
        f"tests of batches on {device.type}",
        outcome("-m", "pytest", "tests/loading/test_devices.py", "-k", device.type),
    )
    strategy = "gpu" if device.type == "cuda" else "cpu"
    runs = [f"data={data} strategy={strategy}" for data in DATA]
    runs.append(f"aug=[cutout,mixup] trainer.precision=bf16-mixed strategy={strategy}")
    if torch.cuda.device_count() > 1:
        runs.append("data=demo_images strategy=ddp")
    for number, options in enumerate(runs):
        short = "trainer.max_steps=10", "trainer.limit_val_batches=2", f"hydra.run.dir={scratch}/run{number}"
        yield options, outcome("train.py", *options.split(), *short)


def write_photos(folder: Path) -> list[Path]:
    """Smooth colours under noise, in files of about the size of ImageNet's."""
    generator, paths = np.random.default_rng(0), [folder / f"{number}.jpg" for number in range(PHOTOS)]
    for path in paths:
        smooth = Image.fromarray(generator.integers(256, size=(12, 16, 3), dtype=np.uint8)).resize(PHOTO_SIZE)
        noisy = np.asarray(smooth) + generator.normal(0, 16, (*PHOTO_SIZE[::-1], 1))
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(path, quality=92)
    return paths


def rates(device: torch.device, scratch: Path) -> Iterator[Line]:
    name, batch_size, steps = WORK[device.type]
    roots = folders_and_pack(scratch, write_photos(scratch), batch_size * steps)
    model = timm.create_model(name).to(device, memory_format=torch.channels_last)
    for label, loader in contenders(roots, device, batch_size, steps).items():
        rate, share = train(loader(), model, device)
        yield f"{name} from {label}", f"{rate:,.0f} images/s, {share:.0%} waiting"


def main() -> None:
    device, lines = torch.device("cuda" if torch.cuda.is_available() else "cpu"), []
    card = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}" if device.type == "cuda" else "none"
    with TemporaryDirectory() as name:
        for part in (checks, rates):
            for line in part(device, Path(name)):
                print("Done:", line[0], file=sys.stderr, flush=True)
                lines.append(line)
    print(f"\nGPU: {card}\n{describe_machine()}\n\n{tabulate(lines, ('Check', 'Result'), 'github')}")
    sys.exit(any(result.startswith("FAILED") for _, result in lines))


if __name__ == "__main__":
    main()
