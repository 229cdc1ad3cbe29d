"""Every pixel operation equals Pillow's, bit for bit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from stoker.transforms.operations import apply_steps, step, step_table
from support import from_pillow, photo_like, to_pillow

FILL = (10, 128, 250)


@st.composite
def images(draw):
    height, width, seed = draw(st.integers(1, 70)), draw(st.integers(1, 70)), draw(st.integers(0, 99))
    generator = np.random.default_rng(seed)
    return draw(
        st.sampled_from(
            [
                lambda: photo_like(height, width, seed),
                lambda: generator.integers(0, 256, (3, height, width), np.uint8),
                lambda: np.full((3, height, width), seed, np.uint8),
                lambda: generator.choice(np.array([0, 255], np.uint8), (3, height, width)),
            ]
        )
    )()


def ours(image, operation, magnitude=0, interpolation="nearest"):
    batch = image[None].copy()
    table = step_table([step(operation, magnitude, image.shape[1:], interpolation)], FILL)
    apply_steps(batch, table[None])
    return batch[0]


def assert_same(found, expected):
    np.testing.assert_array_equal(found, from_pillow(expected))


@pytest.mark.parametrize("operation", ["brightness", "color", "contrast", "sharpness"])
@given(images(), st.floats(-1, 1))
def test_enhancements(operation, image, magnitude):
    enhancer = getattr(ImageEnhance, operation.title())(to_pillow(image))
    assert_same(ours(image, operation, magnitude), enhancer.enhance(1 + magnitude))


@pytest.mark.parametrize("operation", ["autocontrast", "equalize", "invert"])
@given(images())
def test_operations_without_a_magnitude(operation, image):
    assert_same(ours(image, operation), getattr(ImageOps, operation)(to_pillow(image)))


@given(images(), st.integers(1, 8))
def test_posterize(image, bits):
    assert_same(ours(image, "posterize", bits), ImageOps.posterize(to_pillow(image), bits))


@given(images(), st.floats(0, 256))
def test_solarize(image, threshold):
    assert_same(ours(image, "solarize", threshold), ImageOps.solarize(to_pillow(image), threshold))


@given(images(), st.integers(-80, 80), st.booleans())
def test_translations(image, pixels, across):
    matrix = (1, 0, -pixels, 0, 1, 0) if across else (1, 0, 0, 0, 1, -pixels)
    expected = to_pillow(image).transform(image.shape[:0:-1], Image.AFFINE, matrix, fillcolor=FILL)
    assert_same(ours(image, "translate_x" if across else "translate_y", pixels), expected)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@given(images(), st.floats(-1, 1), st.booleans())
def test_shears(interpolation, image, slope, across):
    matrix = (1, slope, 0, 0, 1, 0) if across else (1, 0, 0, slope, 1, 0)
    resample = Image.Resampling[interpolation.upper()]
    expected = to_pillow(image).transform(image.shape[:0:-1], Image.AFFINE, matrix, resample, fillcolor=FILL)
    assert_same(ours(image, "shear_x" if across else "shear_y", slope, interpolation), expected)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@given(images(), st.floats(-135, 135))
def test_rotation(interpolation, image, degrees):
    expected = to_pillow(image).rotate(degrees, Image.Resampling[interpolation.upper()], fillcolor=FILL)
    assert_same(ours(image, "rotate", degrees, interpolation), expected)


def test_a_large_image():
    image = photo_like(700, 1100)
    assert_same(ours(image, "equalize"), ImageOps.equalize(to_pillow(image)))
    assert_same(ours(image, "contrast", 0.5), ImageEnhance.Contrast(to_pillow(image)).enhance(1.5))
    assert_same(ours(image, "rotate", 17), to_pillow(image).rotate(17, fillcolor=FILL))
