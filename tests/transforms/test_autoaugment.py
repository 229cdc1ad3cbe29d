from collections import Counter
from itertools import product

import numpy as np
import pytest
from PIL import Image, ImageOps
from torchvision.transforms import autoaugment as reference

from stoker.transforms import AutoAugment
from stoker.transforms.draws import Draws
from stoker.transforms.magnitudes import Scale
from stoker.transforms.operations import apply_steps, step_table
from stoker.transforms.policies import POLICIES
from support import from_pillow, photo_like, to_pillow

GREY = (128, 128, 128)
SPACE = reference.AutoAugment()._augmentation_space(10, (32, 32))
OUR_NAMES = {name: name.replace("X", "_x").replace("Y", "_y").lower() for name in SPACE}


def ours(image, operation, level, sign, variant="torchvision"):
    batch = image[None].copy()
    step = Scale(10, variant, None).step(operation, level, sign, image.shape[1:])
    apply_steps(batch, step_table([step], AutoAugment(variant=variant).fill)[None])
    return batch[0]


def torchvisions(image, name, level, sign):
    magnitudes, signed = reference.AutoAugment()._augmentation_space(10, (image.height, image.width))[name]
    magnitude = 0.0 if magnitudes.ndim == 0 else float(magnitudes[level]) * (sign if signed else 1)
    return reference._apply_op(image, name, magnitude, reference.InterpolationMode.NEAREST, None)


@pytest.mark.parametrize("name", SPACE)
@pytest.mark.parametrize("size", [(32, 32), (45, 77), (224, 224)])
def test_every_magnitude_gives_torchvisions_pixels(name, size):
    image = photo_like(*size)
    for level, sign in product(range(10), (1, -1)):
        expected = from_pillow(torchvisions(to_pillow(image), name, level, sign))
        np.testing.assert_array_equal(ours(image, OUR_NAMES[name], level, sign), expected, f"{level=} {sign=}")


@pytest.mark.parametrize("policy", POLICIES)
def test_outcomes_are_as_frequent_as_under_torchvisions_policy(policy):
    image, count = photo_like(20, 20), 40_000
    expected = Counter()
    for row in reference.AutoAugment(reference.AutoAugmentPolicy(policy)).policies:
        for signs in product((0, 1, -1), repeat=2):
            outcome, probability = to_pillow(image), 1 / 25
            for sign, (name, chance, level) in zip(signs, row, strict=True):
                outcome = torchvisions(outcome, name, level, sign) if sign else outcome
                probability *= chance / 2 if sign else 1 - chance
            expected[from_pillow(outcome).tobytes()] += probability * count
    batch = np.repeat(image[None], count, 0)
    AutoAugment(policy).apply(batch, Draws(np.arange(count, dtype=np.uint64), "test"))
    found = Counter(outcome.tobytes() for outcome in batch)
    assert set(found) <= set(+expected)
    for outcome, mean in expected.items():
        assert abs(found[outcome] - mean) <= 4.5 * mean**0.5


def test_the_cdarts_variant():
    image = photo_like(32, 32)
    image[:, :8] = np.arange(256).reshape(8, 32)
    source = to_pillow(image)

    def warped(matrix, resample=Image.NEAREST):
        return source.transform((32, 32), Image.AFFINE, matrix, resample, fillcolor=GREY)

    cases = [
        ("shear_y", 8, -1, warped((1, 0, 0, -0.3 * 8 / 9, 1, 0), Image.BICUBIC)),
        ("rotate", 9, -1, source.rotate(30, fillcolor=GREY)),
        *[("translate_x", level, -1, warped((1, 0, shift, 0, 1, 0))) for level, shift in [(3, 5), (8, 13), (9, 15)]],
        *[
            ("solarize", level, 1, ImageOps.solarize(source, at))
            for level, at in [(2, 200), (3, 171), (5, 114), (8, 29)]
        ],
    ]
    for operation, level, sign, expected in cases:
        np.testing.assert_array_equal(ours(image, operation, level, sign, "cdarts"), from_pillow(expected), operation)
