"""What must hold for every transform. A new one adds an entry to EXAMPLES."""

import inspect
import pickle
import random

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from stoker import ArrayDataModule, ImageDataModule
from stoker import transforms as T
from stoker.arguments import from_plain, to_plain
from support import by_id, photo_like, same, to_pillow

RESIZED = T.Resize((24, 24), keep_aspect_ratio=False)
EXAMPLES = {
    T.AutoAugment: {"aug": T.AutoAugment("cifar10")},
    T.CenterCrop: {"geometry": [T.CenterCrop(20)]},
    T.ColorJitter: {"aug": T.ColorJitter(0.4, 0.4, 0.4, 0.1)},
    T.CutMix: {"aug": T.CutMix()},
    T.Cutout: {"aug": T.Cutout(8)},
    T.Dequantize: {"aug": T.Dequantize()},
    T.GaussianBlur: {"aug": T.GaussianBlur()},
    T.Grayscale: {"aug": T.Grayscale(0.5)},
    T.RandomAffine: {"aug": T.RandomAffine(10, 0.1, (0.8, 1.2), 5, "bilinear")},
    T.RandomApply: {"aug": T.RandomApply([T.Cutout(8)])},
    T.RandomChoice: {"aug": T.RandomChoice([T.Solarize(), T.RandAugment()])},
    T.RandomRotation: {"aug": T.RandomRotation(30)},
    T.Solarize: {"aug": T.Solarize()},
    T.TimmAugment: {"aug": T.TimmAugment("rand-m9-mstd0.5", "bicubic", 99)},
    T.FixedSizeCrop: {"geometry": [T.FixedSizeCrop((20, 40))]},
    T.HSVJitter: {"aug": T.HSVJitter()},
    T.Letterbox: {"geometry": [T.Letterbox((20, 30))]},
    T.PhotometricDistort: {"aug": T.PhotometricDistort()},
    T.RandomShortestSize: {"geometry": [T.RandomShortestSize([20, 30, 40]), T.FixedSizeCrop(24)]},
    T.ScaleJitter: {"geometry": [T.ScaleJitter(32), T.FixedSizeCrop(32)]},
    T.Mixup: {"aug": T.Mixup()},
    T.Normalize: {"normalize": T.Normalize(0.4, 0.2)},
    T.PerSample: {"aug": T.PerSample(v2.RandomRotation(30))},
    T.RandAugment: {"aug": T.RandAugment()},
    T.RandomCrop: {"geometry": [T.RandomCrop(32, padding=4)]},
    T.RandomErasing: {"aug": T.RandomErasing(0.9)},
    T.RandomHorizontalFlip: {"geometry": [T.RandomHorizontalFlip()]},
    T.RandomResizedCrop: {"geometry": [T.RandomResizedCrop(20)]},
    T.RandomVerticalFlip: {"aug": T.RandomVerticalFlip()},
    T.Resize: {"geometry": [RESIZED]},
    T.Standardize: {"normalize": T.Standardize()},
    T.TrivialAugment: {"aug": T.TrivialAugment()},
    T.ZoomOut: {"geometry": [T.ZoomOut(), RESIZED]},
}
NEEDS_BOXES = {T.SSDCrop, T.Mosaic, T.BoxMixup, T.FilterBoxes, T.RandomBatchResize}
BASES = {T.Transform, T.PixelTransform, T.FloatTransform, T.NoAugmentation, T.Views}  # views have tests of their own
DRAW_NOTHING = {T.Letterbox, T.CenterCrop, T.Normalize, T.Resize, T.Standardize}
MIX = {T.CutMix, T.Mixup}
IMAGES, LABELS = np.stack([photo_like(32, 32, seed) for seed in range(20)]), np.arange(20) % 4
every_transform = pytest.mark.parametrize("kind", EXAMPLES, ids=lambda kind: kind.__name__)


def options_for(kind):
    return {"geometry": False, "normalize": "symmetric", "batch_size": 5, "with_ids": True, "seed": 0} | EXAMPLES[kind]


def loader(kind, **options):
    return ArrayDataModule(IMAGES, LABELS, **options_for(kind) | options).train_dataloader()


def test_every_transform_has_an_example():
    public = [getattr(T, name) for name in T.__all__]
    kinds = {kind for kind in public if inspect.isclass(kind) and issubclass(kind, T.Transform)}
    assert kinds == EXAMPLES.keys() | NEEDS_BOXES | BASES


@every_transform
def test_its_draws_depend_on_the_seed_the_epoch_and_the_sample_alone(kind):
    before, epochs = (random.getstate(), torch.get_rng_state().tolist()), loader(kind, num_workers=0)
    first, second = by_id(epochs), by_id(epochs)
    regrouped = {} if kind in MIX else {"batch_size": 3, "shuffle": False}
    assert torch.equal(by_id(loader(kind, num_workers=2, **regrouped)), first)
    assert torch.equal(second, first) == torch.equal(by_id(loader(kind, seed=1)), first) == (kind in DRAW_NOTHING)
    assert (random.getstate(), torch.get_rng_state().tolist()) == before


@every_transform
def test_it_does_the_same_to_files_as_to_arrays(kind):
    items = [(to_pillow(image), label) for image, label in zip(IMAGES, LABELS, strict=True)]
    assert same(
        ImageDataModule(train=items, image_size=32, scale=1, **options_for(kind)).train_dataloader(), loader(kind)
    )


@every_transform
def test_it_works_on_one_channel(kind):
    images, expected = by_id(loader(kind, channels=1)), by_id(loader(kind))
    assert images.shape == (20, 1, *expected.shape[2:])
    assert images.isfinite().all()


@every_transform
def test_it_survives_pickling_and_a_checkpoint(kind):
    assert same(loader(kind, **pickle.loads(pickle.dumps(EXAMPLES[kind]))), loader(kind))
    if kind is not T.PerSample:  # whose callable is code
        saved = {name: from_plain(name, to_plain(value)) for name, value in EXAMPLES[kind].items()}
        assert same(loader(kind, **saved), loader(kind))
