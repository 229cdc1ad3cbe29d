"""Stoker's own JPEG decoder against Pillow."""

import io

import numpy as np
import pytest
from PIL import Image

from jpegs import by_pillow, damaged, decoded_windows, random_jpeg, records_of
from stoker.images.indexed_jpeg import index_jpeg
from support import photo_like, to_pillow


def assert_as_pillow(files, windows, size):
    for contents, (top, left, pixels) in zip(files, windows, strict=True):
        np.testing.assert_array_equal(pixels, by_pillow(contents, top, left, size))


@pytest.mark.parametrize("seed", range(24))
def test_any_window_of_a_file_or_its_record_has_pillows_pixels(seed):
    generator = np.random.default_rng(seed)
    files = [random_jpeg(generator, 700 if seed % 6 == 0 else 150) for _ in range(1 + seed)]
    size = tuple(generator.integers(1, generator.choice([12, 160, 700]), 2).tolist())
    assert_as_pillow(files, decoded_windows(files, size, generator), size)
    indexed = [index_jpeg(each, always=True) for each in files]
    assert_as_pillow(files, decoded_windows(indexed, size, generator, records_of(files)), size)


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_file_is_refused_or_has_pillows_pixels(seed):
    generator, size = np.random.default_rng(seed), (30, 40)
    originals = [random_jpeg(generator) for _ in range(20)]
    files = [damaged(each, generator) for each in originals * 20]
    windows = decoded_windows(files, size, generator)
    # Pillow reads a damaged EXIF block by rules of its own.
    taken = [
        (each, window)
        for each, original, window in zip(files, originals * 20, windows, strict=True)
        if window and each[:56] == original[:56]
    ]
    assert 40 < len(taken) < 300
    assert_as_pillow(*zip(*taken, strict=True), size)


def test_a_damaged_record_is_refused_or_decoded_within_bounds():
    generator = np.random.default_rng(0)
    files = [random_jpeg(generator) for _ in range(20)]
    records = [damaged(each, generator) for each in [index_jpeg(each, always=True) for each in files] * 30]
    windows = decoded_windows(records, (30, 40), generator, records_of(files * 30))
    assert 100 < windows.count(None) < 550


@pytest.mark.parametrize(
    ("mode", "options"), [("RGB", {"progressive": True}), ("CMYK", {}), ("RGB", {"keep_rgb": True}), ("RGB", None)]
)
def test_other_kinds_and_cut_off_files_are_left_to_the_library(mode, options):
    contents = io.BytesIO()
    to_pillow(photo_like(60, 60)).convert(mode).save(contents, "JPEG", **options or {})
    assert Image.open(contents).size == (60, 60)
    file = contents.getvalue()[: -2 if options is None else None]
    assert decoded_windows([file], (8, 8), np.random.default_rng(0)) == [None]
