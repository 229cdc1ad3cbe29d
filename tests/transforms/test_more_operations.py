"""Blurs, affine maps, reflected padding and choices, against Pillow and torchvision."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageFilter, ImageOps
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as vision

from stoker import ArrayDataModule, ImageDataModule, StokerError
from stoker import transforms as T
from support import assert_same_distribution, from_pillow, joined, photo_like, to_pillow

sides = st.integers(1, 90)
IMAGE = photo_like(32, 32)


def applied(transform, image):
    return transform.apply(image[None].copy(), T.Draws(np.zeros(1, np.uint64), "test"))[0]


def outcomes(count=1000, **options):
    options = {"geometry": False, "normalize": "none", "batch_size": 500} | options
    images, _ = joined(ArrayDataModule(np.stack([IMAGE] * count), **options).train_dataloader())
    return (images * 255).round().byte().numpy()


def share_equal_to(expected, images):
    return (images == from_pillow(expected)).all((1, 2, 3)).mean()


@given(sides, sides, st.floats(0.01, 2.5) | st.floats(2.5, 40))
def test_pillows_blur(height, width, sigma):
    image = photo_like(height, width)
    expected = to_pillow(image).filter(ImageFilter.GaussianBlur(sigma))
    np.testing.assert_array_equal(applied(T.GaussianBlur(sigma), image), from_pillow(expected))


@given(st.integers(12, 90), st.integers(12, 90), st.floats(0.1, 5), st.sampled_from([1, 3, 9, 23]))
def test_torchvisions_blur(height, width, sigma, taps):
    image = photo_like(height, width)
    expected = vision.gaussian_blur(torch.from_numpy(image), [taps, taps], [sigma, sigma]).numpy().astype(int)
    errors = np.abs(applied(T.GaussianBlur(sigma, kernel_size=taps), image) - expected)
    assert errors.max() <= 1
    assert errors.mean() < 0.01


def test_grey_and_solarize():
    pillow = to_pillow(IMAGE)
    assert share_equal_to(pillow.convert("L").convert("RGB"), outcomes(aug=T.Grayscale())) == pytest.approx(
        0.2, abs=0.04
    )
    assert share_equal_to(ImageOps.solarize(pillow, 99), outcomes(aug=T.Solarize(99, 1))) == 1


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@given(st.floats(-180, 180), st.floats(0.3, 3), st.floats(-40, 40), st.floats(-40, 40))
def test_affine_maps(interpolation, degrees, scale, shear_x, shear_y):
    image, mode = photo_like(41, 58), v2.InterpolationMode(interpolation)
    degrees += 0.0123  # as a pixel exactly between two others may go either way
    transform = T.RandomAffine([degrees] * 2, 0, scale, [shear_x] * 2 + [shear_y] * 2, interpolation, (1, 2, 3))
    expected = vision.affine(to_pillow(image), degrees, [0, 0], scale, [shear_x, shear_y], mode, [1, 2, 3])
    assert (applied(transform, image) != from_pillow(expected)).mean() < 0.002
    expected = vision.rotate(to_pillow(image), degrees, mode)
    assert (
        np.abs(applied(T.RandomRotation([degrees] * 2, interpolation), image) - from_pillow(expected).astype(int)) > 1
    ).mean() < 0.002


def test_affine_maps_are_drawn_as_torchvision_draws_them():
    torch.manual_seed(0)
    arguments = {"degrees": 20, "translate": (0.3, 0.1), "scale": (0.7, 1.2), "shear": 10}
    theirs = np.stack([from_pillow(v2.RandomAffine(**arguments)(to_pillow(IMAGE))) for _ in range(1000)])
    ours = outcomes(aug=T.RandomAffine(**arguments))
    for part in (np.s_[..., :8], np.s_[..., :8, :], np.s_[...]):
        assert_same_distribution(ours[part].mean((1, 2, 3)), theirs[part].mean((1, 2, 3)))


@pytest.mark.parametrize("from_files", [False, True])
def test_reflected_padding(from_files):
    geometry = [T.RandomCrop((30, 32), 3, padding_mode="reflect"), T.RandomHorizontalFlip(), T.RandomVerticalFlip()]
    options = {"geometry": geometry, "dtype": "uint8"}
    if from_files:
        data = ImageDataModule(train=[to_pillow(IMAGE)] * 200, **options)
    else:
        data = ArrayDataModule(np.stack([IMAGE] * 200), **options)
    crops = vision.pad(torch.from_numpy(IMAGE), [3], padding_mode="reflect").unfold(1, 30, 1).unfold(2, 32, 1)
    crops = crops.permute(1, 2, 0, 3, 4).flatten(0, 1)
    possible = {each.flip(axes).numpy().tobytes() for each in crops for axes in ((), (1,), (2,), (1, 2))}
    found = {image.numpy().tobytes() for image in joined(data.train_dataloader())[0]}
    assert found <= possible
    assert len(found) > 100


INVERT = T.Solarize(0, 1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"aug": T.RandomApply(INVERT, 0.3)}, ImageOps.invert),
        (
            {"aug": T.RandomApply([INVERT, T.PerSample(ImageOps.mirror), INVERT], 0.3), "num_workers": 0},
            ImageOps.mirror,
        ),
        ({"aug": T.RandomChoice([T.Grayscale(1), [INVERT], []], [5, 3, 2])}, ImageOps.invert),
        ({"aug": T.RandomApply(T.Cutout(100), 0.3)}, lambda image: image.point(lambda _: 0)),
        ({"geometry": T.RandomApply([T.RandomVerticalFlip(1)], 0.3)}, ImageOps.flip),
        (
            {"geometry": T.RandomChoice([T.Resize(20, "bilinear"), T.Resize(20, "bicubic")], [0.7, 0.3])},
            lambda image: image.resize((20, 20)),
        ),
    ],
)
def test_a_choice_is_made_for_each_image(options, expected):
    assert share_equal_to(expected(to_pillow(IMAGE)), outcomes(**options)) == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.RandomChoice([T.Cutout(), T.Grayscale()]), "one stage"),
        (lambda: T.RandomApply(v2.Grayscale()), "stoker.transforms"),
        (lambda: T.RandomApply(T.CenterCrop(8)), "different sizes"),
        (lambda: T.GaussianBlur(kernel_size=65), "reaches past"),
        (lambda: T.RandomCrop(padding=16, padding_mode="reflect"), "Lower padding"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(StokerError, match=message):
        outcomes(2, aug=make())


def test_an_albumentations_style_callable_is_seeded_for_each_sample():
    class Noise:
        def set_random_seed(self, seed):
            self.generator = np.random.default_rng(seed)

        def __call__(self, *, image, **others):
            return {
                "image": image[::-1]
                // vars(self).get("generator", np.random.default_rng()).integers(1, 4, dtype=np.uint8)
            }

    first, second = (outcomes(40, aug=T.PerSample(Noise()), num_workers=0, batch_size=size) for size in (7, 40))
    assert np.array_equal(first, second)
    assert 0.1 < share_equal_to(ImageOps.flip(to_pillow(IMAGE)), first) < 0.6
