"""Batches from image files beside whichever peers are installed: `python benchmarks/imagenet.py JPEG_FOLDER`.

The folder's JPEGs are linked under many names, and also scaled to 12-megapixel photos and 64-pixel PNGs.
"""

import argparse
import tarfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from PIL import Image

import slow_disk
from harness import CORES, Row, jpegs_in, report
from stoker import ImageNetDataModule

BATCH_SIZE = 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def linked(folder: Path, files: list[Path], count: int) -> Path:
    for number in range(count):
        file = files[number % len(files)]
        (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
        (folder / str(number % 10) / f"{number}{file.suffix}").symlink_to(file.absolute())
    return folder


def scaled(folder: Path, files: list[Path], size: tuple[int, int], suffix: str) -> list[Path]:
    folder.mkdir()
    for number, file in enumerate(files):
        Image.open(file).convert("RGB").resize(size, Image.BICUBIC).save(folder / f"{number}{suffix}", quality=92)
    return sorted(folder.iterdir())


def stoker_loader(
    root: Path, size: int, training: bool, dtype: str, batch_size: int = BATCH_SIZE, **options: Any
) -> Any:
    data = ImageNetDataModule(root, size, batch_size=batch_size, dtype=dtype, **{"train_cache_gb": 0} | options)
    return data.train_dataloader() if training else data.train_eval_dataloader()


class FirstPasses:
    """A new DataModule for each pass, so that each one decodes everything and fills the memory."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __iter__(self) -> Iterator[Any]:
        return iter(stoker_loader(*self.arguments))


class TurboLoader:
    """turboloader's fused path, which reads a tar and gives float32 only. By default it does not antialias."""

    def __init__(self, root: Path, size: int, training: bool, dtype: str, batch_size: int = BATCH_SIZE) -> None:
        import turboloader

        with tarfile.open(root.with_suffix(".tar"), "w", dereference=True) as tar:
            for file in sorted(root.glob("*/*")):
                tar.add(file, f"{file.stem}.jpg")
        self.loader = turboloader.DataLoader(
            str(root.with_suffix(".tar")),
            batch_size,
            CORES,
            shuffle=True,
            transform=turboloader.ImageNetNormalize(),
            image_size=size,
            output_format="pytorch",
            train_aug=training,
        )

    def __iter__(self) -> Iterator[Any]:
        return iter(self.loader)


def torchvision_transform(size: int, training: bool, dtype: str, aug: Sequence = ()) -> Any:
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(size), v2.RandomHorizontalFlip(), *aug]
    steps = [*(steps if training else [v2.Resize(size * 8 // 7), v2.CenterCrop(size)]), v2.PILToTensor()]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, True)] * (dtype == "float32")
    return v2.Compose(steps)


def torchvision_loader(
    root: Path, size: int, training: bool, dtype: str, batch_size: int = BATCH_SIZE, aug: Sequence = (), **options: Any
) -> Any:
    from torchvision.datasets import ImageFolder

    dataset = ImageFolder(root, torchvision_transform(size, training, dtype, aug))
    return torch.utils.data.DataLoader(
        dataset, batch_size, training, num_workers=CORES, persistent_workers=True, **options
    )


def timm_loader(
    root: Path, size: int, training: bool, dtype: str, batch_size: int = BATCH_SIZE, device: Any = "cpu"
) -> Any:
    """Its prefetcher collates bytes and normalises whole batches; without it, each sample is normalised."""
    from timm.data import create_dataset, create_loader

    loader = create_loader(
        create_dataset("", root),
        size,
        batch_size,
        training,
        color_jitter=0,
        num_workers=CORES,
        device=torch.device(device),
    )
    return loader if dtype == "float32" else loader.loader


class DaliLoader:
    """DALI's CPU pipeline, which decodes only the crop's region in training."""

    def __init__(self, root: Path, size: int, training: bool, dtype: str, batch_size: int = BATCH_SIZE) -> None:
        from nvidia.dali import fn, pipeline_def, types

        @pipeline_def(batch_size=batch_size, num_threads=CORES, device_id=None)
        def pipeline() -> tuple[Any, Any]:
            files, labels = fn.readers.file(
                file_root=str(root), random_shuffle=training, initial_fill=64, name="reader"
            )
            if training:
                pixels = fn.decoders.image_random_crop(
                    files, random_area=[0.08, 1.0], random_aspect_ratio=[0.75, 4 / 3]
                )
                pixels = fn.resize(pixels, size=[size, size])
            else:
                pixels = fn.resize(fn.decoders.image(files), resize_shorter=size * 8 // 7)
            options = {"mean": [255 * mean for mean in MEAN], "std": [255 * std for std in STD]}
            options = options if dtype == "float32" else {"dtype": types.UINT8}
            mirror = fn.random.coin_flip() if training else 0
            return fn.crop_mirror_normalize(pixels, crop=[size, size], mirror=mirror, **options), labels

        self.pipeline = pipeline()
        self.pipeline.build()
        self.steps = self.pipeline.epoch_size("reader") // batch_size

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        for _ in range(self.steps):
            yield [torch.from_numpy(output.as_array()) for output in self.pipeline.run()]


PEERS = {"torchvision": torchvision_loader, "timm": timm_loader, "DALI": DaliLoader, "turboloader": TurboLoader}
USUAL_PEERS = ("torchvision", "timm", "DALI")


def row(name: str, *work: Any, ours: Any = stoker_loader, peers: Any = USUAL_PEERS) -> Row:
    return Row(name, partial(ours, *work), {peer: [partial(PEERS[peer], *work)] for peer in peers})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder with JPEGs")
    parser.add_argument("--only", default="", help="run the rows with this in their name")
    arguments = parser.parse_args()
    slow_disk.install()
    files = jpegs_in(arguments.photos)[:1280]
    with TemporaryDirectory() as name:
        scratch = Path(name)
        usual = linked(scratch / "usual", files, 1280)
        large = linked(scratch / "large", scaled(scratch / "12mp", files[:8], (4000, 3000), ".jpg"), 32)
        small = linked(scratch / "small", scaled(scratch / "64px", files[:200], (64, 64), ".png"), 6400)
        work, with_images_kept = (usual, 224, True, "uint8"), partial(stoker_loader, train_cache_gb=2)
        rows = [
            row("Training, uint8", usual, 224, True, "uint8"),
            row("Training, float32", usual, 224, True, "float32", peers=PEERS),
            row("Training, uint8, with the images kept", *work, ours=with_images_kept, peers=["DALI"]),
            Row(
                "Training, uint8, 5 ms for each open",
                partial(stoker_loader, linked(scratch / slow_disk.FOLDER, files, 1280), *work[1:]),
                {"local": [partial(stoker_loader, *work)]},
            ),
            row("Evaluation, first pass, float32", usual, 224, False, "float32", ours=FirstPasses),
            row(
                "Evaluation, later passes with the pixels kept, float32",
                usual,
                224,
                False,
                "float32",
                peers=["torchvision"],
            ),
            row("12-megapixel JPEGs, training, float32", large, 224, True, "float32", 4),
            row("64-pixel PNGs at 64 pixels, training, float32", small, 64, True, "float32"),
        ]
        report([each for each in rows if arguments.only in each.name])


if __name__ == "__main__":
    main()
