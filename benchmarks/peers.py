"""Other loaders doing Stoker's work on images in memory (N x H x W x 3, uint8). Each yields normalised float32 NCHW."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import CORES
from PIL import Image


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
    def side(self) -> int:
        return self.pixels.shape[1]


@dataclass
class _Transformed(torch.utils.data.Dataset):
    images: Images
    transform: Callable

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        pixels, label = self.images[index]
        return self.transform(Image.fromarray(pixels)), label


@dataclass
class _CutoutTensor:
    """torchvision has no Cutout; one slice assignment is the cheapest that its users can add."""

    length: int

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        y, x = torch.randint(image.shape[1], (2,)).tolist()
        reach = self.length // 2
        image[:, max(y - reach, 0) : y + reach, max(x - reach, 0) : x + reach] = 0
        return image


def torchvision_loader(images: Images, *, autoaugment: bool = False) -> torch.utils.data.DataLoader:
    from torchvision.transforms import v2

    steps = [v2.RandomCrop(images.side, padding=4), v2.RandomHorizontalFlip()]
    steps += [v2.AutoAugment(v2.AutoAugmentPolicy.CIFAR10)] * autoaugment
    steps += [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(images.mean, images.std, True)]
    dataset = _Transformed(images, v2.Compose([*steps, _CutoutTensor(images.side // 2)]))
    return torch.utils.data.DataLoader(dataset, images.batch_size, True, num_workers=CORES, persistent_workers=True)


class DaliLoader:
    """DALI's CPU pipeline."""

    def __init__(self, images: Images, *, autoaugment: bool = False) -> None:
        from nvidia.dali import fn, pipeline_def, types
        from nvidia.dali.auto_aug import auto_augment

        self.steps = len(images) // images.batch_size
        side = images.side

        def shuffled_batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            order = np.random.default_rng().permutation(len(images))
            for ids in order[: self.steps * images.batch_size].reshape(self.steps, -1):
                yield images.pixels[ids], images.labels[ids]

        @pipeline_def(batch_size=images.batch_size, num_threads=CORES, device_id=None, enable_conditionals=autoaugment)
        def pipeline() -> tuple[Any, Any]:
            pixels, labels = fn.external_source(shuffled_batches, num_outputs=2, cycle="quiet", layout=["HWC", ""])
            corner = fn.random.uniform(values=list(range(-4, 5)), shape=[2], dtype=types.INT32)
            pixels = fn.slice(pixels, start=corner, shape=[side, side], axes=[0, 1], out_of_bounds_policy="pad")
            if autoaugment:
                pixels = auto_augment.auto_augment(pixels, "reduced_cifar10", shape=[side, side])
            mean, std = ([255 * value for value in values] for values in (images.mean, images.std))
            pixels = fn.crop_mirror_normalize(pixels, mean=mean, std=std, mirror=fn.random.coin_flip())
            centre = fn.random.uniform(range=[0, side], shape=[2])
            return fn.erase(pixels, anchor=centre, shape=[side // 2] * 2, axis_names="HW", centered_anchor=True), labels

        self.pipeline = pipeline()
        self.pipeline.build()

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        for _ in range(self.steps):
            yield [torch.from_numpy(output.as_array()) for output in self.pipeline.run()]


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
