import os
import random

import numpy as np
import pytest
import timm.data
import torch
from PIL import ImageOps
from torchvision.transforms import v2

from stoker import CIFARDataModule, StokerError
from stoker.transforms import AutoAugment, Cutout, FloatTransform, PerSample, PixelTransform, beside
from support import by_id, joined, same, to_pillow


class Dim(FloatTransform):
    def apply(self, images, draws):
        return images * beside(images, draws.uniform(0.5, 1))[:, None, None, None]


class UpsideDown(PixelTransform):
    def apply(self, images, draws):
        return images[:, :, ::-1]


class Forgetful(PixelTransform):
    def apply(self, images, draws):
        images //= 2


def stamp(image):
    """Writes the process and a number from each global generator into the image."""
    image = image.clone()
    numbers = np.array([os.getpid(), random.getrandbits(31), np.random.randint(2**31), torch.randint(2**31, ())])  # noqa: NPY002
    image[0, 0] = torch.from_numpy(numbers.astype(np.int64).view(np.uint8))
    return image


@pytest.fixture
def data(cifar):
    return lambda aug, **options: CIFARDataModule(
        cifar.root, aug=aug, **{"geometry": False, "with_ids": True} | options
    )


def test_a_batch_operation_gets_keyed_draws(data):
    plain, small, large = (
        by_id(data(aug, batch_size=size).train_dataloader()) for aug, size in [(None, 7), (Dim(), 7), (Dim(), 64)]
    )
    assert torch.equal(small, large)
    factors = small.flatten(1).norm(dim=1) / plain.flatten(1).norm(dim=1)
    assert len(factors.unique()) == 100
    assert 0.5 <= factors.min() < factors.max() < 1


def test_a_pixel_operation_may_return_a_view(data, cifar):
    policy = AutoAugment([[["invert", 1]]])
    assert torch.equal(by_id(data([UpsideDown(), policy], dtype="uint8").train_dataloader()), ~cifar.train.flip(2))


def test_an_operation_that_returns_nothing_is_told(data):
    with pytest.raises(StokerError, match=r"Forgetful.apply must return its images"):
        list(data(Forgetful()).train_dataloader())


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "adapter",
    [
        PerSample(ImageOps.invert),
        PerSample(v2.RandomInvert(1), takes="tensor"),
        PerSample(lambda image: ~np.asarray(image)),
    ],
    ids=["Pillow", "tensor", "array"],
)
def test_a_per_sample_callable_joins_the_pipeline(data, adapter, workers):
    wrapped, own = ([first, Cutout()] for first in (adapter, AutoAugment([[["invert", 1]]])))
    assert same(data(wrapped, num_workers=workers).train_dataloader(), data(own).train_dataloader())


def test_timms_whole_transforms_with_their_size_and_normalisation(data, cifar):
    train, evaluation = (
        timm.data.create_transform(48, is_training=training, auto_augment="rand-m9") for training in (True, False)
    )
    module = data([PerSample(train, evaluation), Cutout()])
    assert module.image_shape == (3, 48, 48) == joined(module.train_dataloader())[0].shape[1:]
    assert torch.equal(joined(module.test_dataloader())[0], torch.stack([evaluation(to_pillow(x)) for x in cifar.test]))


def test_callables_run_in_processes_with_random_streams_that_never_repeat_but_rerun(data):
    def stamps():
        loader = data(PerSample(stamp, takes="tensor"), dtype="uint8", num_workers=2, batch_size=10).train_dataloader()
        return joined([*loader, *loader])[0][:, 0, 0].contiguous().view(torch.int64)

    before = random.getstate(), torch.get_rng_state().tolist()
    first, rerun = stamps(), stamps()
    assert (random.getstate(), torch.get_rng_state().tolist()) == before
    assert os.getpid() not in first[:, 0]
    assert [len(first[:, generator].unique()) for generator in (1, 2, 3)] == [200] * 3
    assert torch.equal(first[:, 1:], rerun[:, 1:])
    assert len(first[:, 0].unique()) <= 2  # the processes last from pass to pass


def test_a_callables_draws_depend_on_the_sample_alone(data):
    crop = PerSample(v2.Compose([v2.RandomCrop(24), v2.ColorJitter(0.5)]))
    before = torch.get_rng_state()
    alone, shared = (
        by_id(data(crop, num_workers=workers, batch_size=7 + workers).train_dataloader()) for workers in (0, 3)
    )
    assert torch.equal(alone, shared)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("aug", "message"),
    [
        (v2.RandomInvert(), "Wrap another library's in PerSample"),
        (PerSample(v2.Compose([v2.PILToTensor(), v2.ToDtype(torch.float32)])), "Give it both callables"),
        ([PerSample(lambda x: x / 255, lambda x: x / 255, "tensor"), AutoAugment()], "needs bytes"),
        (PerSample(lambda image: (image, 0)), "not tuple"),
        (PerSample(v2.RandomResize(8, 30)), r"^RandomResize[^\n]* A batch needs one size"),
    ],
)
def test_what_cannot_be_batched_is_explained(data, aug, message):
    with pytest.raises(StokerError, match=message):
        list(data(aug).train_dataloader())
