"""Unusual jobs through each interface, beside torchvision: `python benchmarks/corners.py DATA JPEG_FOLDER COCO_FOLDER`.

DATA is a folder that holds CIFAR-10. Rows that start a new loader for each pass include its start-up.
"""

import argparse
import logging
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torchvision.transforms import v2

import coco
import imagenet
from cifar import train_images
from harness import CORES, Row, jpegs_in, report
from peers import Images, Transformed, normalising, torchvision_loader
from stoker import ArrayDataModule
from stoker import transforms as ours

QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)


class Passes:
    """A loader that is whatever a function returns, anew for each pass."""

    def __init__(self, start: Callable[[], Any]) -> None:
        self.start = start

    def __iter__(self) -> Iterator[Any]:
        return iter(self.start())


class IdleModel(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(1)), []

    def training_step(self, batch: Any, *_: Any) -> torch.Tensor:
        self.seen.append([range(len(batch[0]))])
        return self.weight.sum()

    validation_step = test_step = predict_step = training_step

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 0)


def under_trainer(mode: str, data: Any) -> Passes:
    def run() -> list:
        model = IdleModel()
        trainer = Trainer(max_epochs=1, limit_val_batches=0 if mode == "fit" else None, **QUIET)
        getattr(trainer, mode)(model, data, **{"verbose": False} if mode in ("validate", "test") else {})
        return model.seen

    return Passes(run)


def versus(name: str, stoker: Callable[[], Any], *torchvision: Callable[[], Any]) -> Row:
    return Row(name, stoker, {"torchvision": list(torchvision)})


def data_loader(dataset: Any, batch_size: int, **options: Any) -> Any:
    return torch.utils.data.DataLoader(
        dataset, batch_size, **{"num_workers": CORES, "persistent_workers": True} | options
    )


def array_rows(root: Path) -> Iterator[Row]:
    whole = train_images(root)

    def part(count: int, batch_size: int = 128, labels: Any = None) -> Images:
        return Images(
            whole.pixels[:count], whole.labels[:count] if labels is None else labels, whole.mean, whole.std, batch_size
        )

    def module(images: Images, **options: Any) -> ArrayDataModule:
        arrays = {
            f"{split}_{name}": values
            for split in ("val", "test")
            for name, values in (("images", images.pixels), ("labels", images.labels))
        }
        return ArrayDataModule(images.pixels, images.labels, batch_size=images.batch_size, **arrays, **options)

    def training(name: str, images: Images, aug: list, *theirs: Any) -> Row:
        return versus(
            name, lambda: module(images, aug=aug).train_dataloader(), partial(torchvision_loader, images, *theirs)
        )

    yield training("CIFAR, batch size 1", part(1000, 1), [])
    yield training("CIFAR, batch size 4,096", part(16_384, 4096), [])
    yield training("CIFAR, epochs of 256 images", part(256), [])
    stack = [
        ours.AutoAugment(),
        ours.RandAugment(),
        ours.ColorJitter(0.4, 0.4, 0.4),
        ours.RandomErasing(),
        ours.Cutout(),
        ours.Mixup(),
    ]
    names = "autoaugment", "randaugment", "color_jitter", "random_erasing", "cutout", "mixup"
    yield training("CIFAR, six options stacked", part(4096), stack, *names)
    yield training(
        "CIFAR, Mixup of 21,000 classes", part(8192, labels=np.arange(21_000 - 8192, 21_000)), [ours.Mixup()], "mixup"
    )
    for count in (512, 8192):
        per_sample = [ours.PerSample(v2.ColorJitter(0.4, 0.4, 0.4))]
        yield training(f"CIFAR, PerSample, epochs of {count:,} images", part(count), per_sample, "color_jitter")
    images = part(8192)
    yield versus(
        "CIFAR, Trainer.fit",
        lambda: under_trainer("fit", module(images)),
        lambda: under_trainer("fit", torchvision_loader(images)),
    )
    for mode in ("validate", "test", "predict"):
        plain = partial(data_loader, Transformed(images, v2.Compose(normalising(images))), 128)
        yield versus(
            f"CIFAR, Trainer.{mode}",
            lambda mode=mode: under_trainer(mode, module(images)),
            lambda mode=mode, plain=plain: under_trainer(mode, plain()),
        )


def photo_rows(scratch: Path, files: list[Path]) -> Iterator[Row]:
    usual = imagenet.linked(scratch / "usual", files, 512)

    def both(name: str, *work: Any) -> Row:
        return versus(
            name, partial(imagenet.stoker_loader, *work, eval_cache_gb=0), partial(imagenet.torchvision_loader, *work)
        )

    yield both("JPEGs, batch size 1", usual, 224, True, "float32", 1)
    yield both("JPEGs, batch size 1, evaluation", usual, 224, False, "float32", 1)
    small = imagenet.scaled(scratch / "64px", files[:200], (64, 64), ".jpg")
    yield both(
        "64-pixel JPEGs, batch size 4,096", imagenet.linked(scratch / "many", small, 8192), 64, True, "float32", 4096
    )
    yield both("JPEGs to 331 pixels, batch size 7", usual, 331, True, "float32", 7)
    yield both("JPEGs to 17 pixels", usual, 17, True, "float32")
    for size, suffix in (((1999, 37), ".jpg"), ((401, 333), ".png"), ((401, 333), ".webp")):
        odd = imagenet.linked(
            scratch / f"links{suffix}", imagenet.scaled(scratch / suffix[1:], files[:32], size, suffix), 256
        )
        yield both(f"{size[0]} x {size[1]} {suffix[1:].upper()}s", odd, 224, True, "float32", 32)
    for way in ("bilinear", "bicubic"):
        policy = v2.RandAugment(4, interpolation=v2.InterpolationMode(way))
        yield versus(
            f"JPEGs, RandAugment of four, {way}",
            partial(imagenet.stoker_loader, usual, 224, True, "float32", aug=ours.RandAugment(4, interpolation=way)),
            partial(imagenet.torchvision_loader, usual, 224, True, "float32", aug=[policy]),
        )
    yield versus(
        "JPEGs, PerSample",
        partial(imagenet.stoker_loader, usual, 224, True, "float32", aug=ours.PerSample(v2.ColorJitter(0.4, 0.4, 0.4))),
        partial(imagenet.torchvision_loader, usual, 224, True, "float32", aug=[v2.ColorJitter(0.4, 0.4, 0.4)]),
    )
    work = usual, 224, True, "float32"

    def first_batches(loader: Any) -> Passes:
        return Passes(lambda: islice(loader, 1))

    def whole_passes_then_first(loader: Any) -> Passes:
        passes = first_batches(loader)
        passes.before_pass = lambda: sum(1 for _ in loader)
        return passes

    yield versus(
        "JPEGs, from an epoch's end to the next batch",
        lambda: whole_passes_then_first(imagenet.stoker_loader(*work)),
        lambda: whole_passes_then_first(imagenet.torchvision_loader(*work)),
    )
    for label in range(21_000):
        (scratch / f"classes/{label}").mkdir(parents=True)
        for number in range(5):
            (scratch / f"classes/{label}/{number}.jpg").hardlink_to(small[(label + number) % len(small)])
    work = scratch / "classes", 64, True, "float32"
    yield versus(
        "21,000 class folders, from the constructor to a batch",
        lambda: Passes(lambda: islice(imagenet.stoker_loader(*work), 1)),
        lambda: Passes(lambda: islice(imagenet.torchvision_loader(*work), 1)),
    )


def box_rows(scratch: Path, source: Path) -> Iterator[Row]:
    crowded, usual = coco.linked(scratch / "crowded", source, 128, 500), coco.linked(scratch / "coco", source, 128)
    yield versus(
        "COCO, 500 boxes in each image",
        partial(coco.stoker_loader, crowded, True),
        partial(coco.torchvision_loader, crowded, True),
    )
    yield versus(
        "COCO, batch size 1",
        partial(coco.stoker_loader, usual, True, batch_size=1),
        partial(coco.torchvision_loader, usual, True, 1),
    )


def process_rows(scratch: Path, root: Path) -> Iterator[Row]:
    """New processes, up to their results or their first batch, so these rates are runs a second."""

    def runs(*arguments: object) -> Callable[[], Passes]:
        def run() -> list:
            command = [sys.executable, *map(str, arguments)]
            with subprocess.Popen(command, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
                next(line for line in process.stdout if line.startswith(b"Results"))
                process.kill()
            return [[range(1)]]

        return lambda: Passes(run)

    reference = Path(__file__).with_name("torchvision_run.py")
    start = f"import stoker; next(iter(stoker.CIFARDataModule({str(root)!r}).train_dataloader()))"
    start += "; print('Results', flush=True)"
    yield versus("CIFAR, a new process to its first batch", runs("-c", start), runs(reference, root, "0"))
    train = Path(__file__).parents[1] / "train.py", "data=cifar10", f"data.root={root}", "model.width=2"
    yield versus(
        "CIFAR, train.py for 100 steps and the test",
        runs(*train, "trainer.max_steps=100"),
        runs(reference, root, "100"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "photos", "coco"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--only", default="", help="run the rows with this in their name")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    files = jpegs_in(arguments.photos)
    with TemporaryDirectory() as name:
        scratch = Path(name)
        rows = [
            *array_rows(arguments.data),
            *photo_rows(scratch, files),
            *box_rows(scratch, arguments.coco),
            *process_rows(scratch, arguments.data),
        ]
        report([row for row in rows if arguments.only in row.name])


if __name__ == "__main__":
    main()
