"""Other loaders doing Stoker's work on images in memory (N x H x W x 3, uint8). Each yields normalised float32 NCHW."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from harness import CORES


@dataclass
class Images(torch.utils.data.Dataset):
    pixels: np.ndarray
    labels: np.ndarray
    mean: tuple[float, ...]
    std: tuple[float, ...]
    batch_size: int

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self.pixels[index], int(self.labels[index])

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def side(self) -> int:
        return self.pixels.shape[1]


@dataclass
class Transformed(torch.utils.data.Dataset):
    images: Images
    transform: Callable

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        pixels, label = self.images[index]
        return self.transform(Image.fromarray(pixels)), label


@dataclass
class CutoutTensor:
    """torchvision has no Cutout; one slice assignment is the cheapest that its users can add."""

    length: int

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        y, x = torch.randint(image.shape[1], (2,)).tolist()
        reach = self.length // 2
        image[:, max(y - reach, 0) : y + reach, max(x - reach, 0) : x + reach] = 0
        return image


@dataclass
class _Mixed:
    """Mixes where each library's own training script does: torchvision in the workers, timm on the batch."""

    mix: Callable

    def __call__(self, samples: list) -> Any:
        return self.mix(*torch.utils.data.default_collate(samples))


def _data_loader(images: Images, steps: list[Callable], mix: Callable | None = None) -> torch.utils.data.DataLoader:
    from torchvision.transforms import v2

    dataset = Transformed(
        images, v2.Compose([v2.RandomCrop(images.side, images.side // 8), v2.RandomHorizontalFlip(), *steps])
    )
    return torch.utils.data.DataLoader(
        dataset, images.batch_size, True, num_workers=CORES, persistent_workers=True, collate_fn=mix and _Mixed(mix)
    )


def normalising(images: Images) -> list[Callable]:
    from torchvision.transforms import v2

    return [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(images.mean, images.std, True)]


def torchvision_loader(images: Images, *aug: str) -> torch.utils.data.DataLoader:
    """`aug` names Stoker's options, here at the same settings."""
    from torchvision.transforms import v2

    on_bytes = {
        "autoaugment": v2.AutoAugment(v2.AutoAugmentPolicy("cifar10" if images.side == 32 else "imagenet")),
        "randaugment": v2.RandAugment(),
        "trivialaugment": v2.TrivialAugmentWide(),
        "color_jitter": v2.ColorJitter(0.4, 0.4, 0.4),
        "color_jitter with hue": v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
    }
    on_floats = {
        "cutout": CutoutTensor(images.side // 2),
        "random_erasing": v2.RandomErasing(inplace=True),
        "dequantize": lambda image: image.add_(torch.rand_like(image), alpha=1 / 64),
    }
    mixers = {"mixup": v2.MixUp(num_classes=images.classes), "cutmix": v2.CutMix(num_classes=images.classes)}
    steps = [*_chosen(on_bytes, aug), *normalising(images), *_chosen(on_floats, aug)]
    return _data_loader(images, steps, *_chosen(mixers, aug))


def timm_loader(images: Images, *aug: str) -> torch.utils.data.DataLoader:
    """timm's operations, between the same crop and normalisation."""
    from timm.data import Mixup, auto_augment
    from timm.data.random_erasing import RandomErasing

    settings = {"translate_const": int(0.45 * images.side), "img_mean": (0, 0, 0), "interpolation": Image.NEAREST}
    on_bytes = {
        "autoaugment": auto_augment.auto_augment_transform("original", settings),
        "randaugment": auto_augment.rand_augment_transform("rand-m3-n2-p1", settings),
    }
    on_floats = {"random_erasing": RandomErasing(device="cpu")}
    mixers = {
        "mixup": Mixup(1.0, 0.0, num_classes=images.classes),
        "cutmix": Mixup(0.0, 1.0, num_classes=images.classes),
    }
    steps = [*_chosen(on_bytes, aug), *normalising(images), *_chosen(on_floats, aug)]
    return _data_loader(images, steps, *_chosen(mixers, aug))


def _chosen(options: dict[str, Any], names: tuple[str, ...]) -> list[Any]:
    return [option for name, option in options.items() if name in names]


class DaliLoader:
    """DALI's CPU pipeline."""

    def __init__(self, images: Images, *aug: str) -> None:
        from nvidia.dali import fn, pipeline_def, types

        self.steps = len(images) // images.batch_size
        side, padding = images.side, images.side // 8
        mean, std = ([255 * value for value in values] for values in (images.mean, images.std))

        def shuffled_batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            order = np.random.default_rng().permutation(len(images))
            for ids in order[: self.steps * images.batch_size].reshape(self.steps, -1):
                # Views spare large images a copy; for small ones, one array is faster.
                yield images.pixels[ids] if side == 32 else [images.pixels[i] for i in ids], images.labels[ids]

        on_bytes, on_floats = (_chosen(options, aug) for options in _dali_operations(side))
        policy = any("augment" in name for name in aug)

        @pipeline_def(batch_size=images.batch_size, num_threads=CORES, device_id=None, enable_conditionals=policy)
        def pipeline() -> tuple[Any, Any]:
            pixels, labels = fn.external_source(shuffled_batches, num_outputs=2, cycle="quiet", layout=["HWC", ""])
            corner = fn.random.uniform(values=list(range(-padding, padding + 1)), shape=[2], dtype=types.INT32)
            pixels = fn.slice(pixels, start=corner, shape=[side, side], axes=[0, 1], out_of_bounds_policy="pad")
            for operation in on_bytes:
                pixels = operation(pixels)
            pixels = fn.crop_mirror_normalize(pixels, mean=mean, std=std, mirror=fn.random.coin_flip())
            for operation in on_floats:
                pixels = operation(pixels)
            return pixels, labels

        with warnings.catch_warnings(action="ignore"):  # DALI's policies call its own deprecated names
            self.pipeline = pipeline()
        self.pipeline.build()

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        for _ in range(self.steps):
            yield [torch.from_numpy(output.as_array()) for output in self.pipeline.run()]


def _dali_operations(side: int) -> tuple[dict[str, Callable], dict[str, Callable]]:
    from nvidia.dali import fn, math, types
    from nvidia.dali.auto_aug import auto_augment, rand_augment, trivial_augment

    def between(low: float, high: float, **options: Any) -> Any:
        return fn.random.uniform(range=[low, high], **options)

    def jitter(pixels: Any, **hue: Any) -> Any:
        """One linear map in a fixed order, which is less work than torchvision's definition."""
        return fn.color_twist(
            pixels, **{name: between(0.6, 1.4) for name in ("brightness", "contrast", "saturation")}, **hue
        )

    def erasing(pixels: Any) -> Any:
        area, ratio = between(0.02, 0.33) * fn.random.coin_flip(), math.exp(between(-1.2, 1.2))
        shape = fn.stack(math.sqrt(area * ratio), math.sqrt(area / ratio))
        return fn.erase(
            pixels, anchor=between(0, 1, shape=[2]) * (1 - shape), shape=shape, axis_names="HW", normalized=True
        )

    def cutout(pixels: Any) -> Any:
        centre = between(0, side, shape=[2])
        return fn.erase(pixels, anchor=centre, shape=[side // 2] * 2, axis_names="HW", centered_anchor=True)

    nearest = types.INTERP_NN
    policy = (
        {"policy_name": "reduced_cifar10", "shape": [32, 32]} if side == 32 else {"policy_name": "reduced_image_net"}
    )
    on_bytes = {
        "autoaugment": lambda pixels: auto_augment.auto_augment(pixels, **policy, interp_type=nearest),
        "randaugment": lambda pixels: rand_augment.rand_augment(pixels, 2, 9, shape=[side, side], interp_type=nearest),
        "trivialaugment": lambda pixels: trivial_augment.trivial_augment_wide(pixels, interp_type=nearest),
        "color_jitter": jitter,
        "color_jitter with hue": lambda pixels: jitter(pixels, hue=between(-36, 36)),
    }
    return on_bytes, {"cutout": cutout, "random_erasing": erasing}


def ffcv_loader(images: Images, scratch: Path, *, normalize_in_torch: bool) -> Any:
    from ffcv import transforms
    from ffcv.fields import IntField, RGBImageField
    from ffcv.fields.decoders import IntDecoder, SimpleRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.writer import DatasetWriter
    from torchvision.transforms import Normalize

    path = scratch / f"{images.side}.beton"
    if not path.exists():
        DatasetWriter(
            str(path), {"image": RGBImageField(), "label": IntField()}, num_workers=CORES
        ).from_indexed_dataset(images)
    mean, std = 255 * np.array(images.mean), 255 * np.array(images.std)
    steps = [SimpleRGBImageDecoder(), transforms.RandomTranslate(padding=4), transforms.RandomHorizontalFlip()]
    steps += [transforms.Cutout(images.side // 2, tuple(map(int, mean)))]
    to_tensor = [transforms.ToTensor(), transforms.ToTorchImage()]
    if normalize_in_torch:
        steps += [*to_tensor, transforms.Convert(torch.float32), Normalize(mean, std, inplace=True)]
    else:
        steps += [transforms.NormalizeImage(mean, std, np.float32), *to_tensor]
    pipelines = {"image": steps, "label": [IntDecoder(), transforms.ToTensor()]}
    return Loader(str(path), images.batch_size, CORES, order=OrderOption.RANDOM, drop_last=False, pipelines=pipelines)
