"""An indexed JPEG holds the pixels of its file, also of the kinds that are left to the library."""

import io

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from stoker.images.indexed_jpeg import decode_record, index_jpeg
from support import photo_like, to_pillow


def encoded(height, width, seed, kind, **options):
    generator = np.random.default_rng(seed)
    pixels = (
        generator.integers(0, 2, (3, height, width), np.uint8) * 255
        if seed % 3 == 0
        else photo_like(height, width, seed)
    )
    image, file = to_pillow(pixels), io.BytesIO()
    if kind in ("440", "411"):
        return simplejpeg.encode_jpeg(np.ascontiguousarray(image), options["quality"], colorsubsampling=kind)
    options |= {"keep_rgb": True} if kind == "rgb" else {} if kind == "grey" else {"subsampling": kind}
    # Its size gives the file room for closer checkpoints.
    options["comment"] = bytes(seed % 4 * 2000)
    (image.convert("L") if kind == "grey" else image).save(file, "JPEG", **options)
    return file.getvalue()


@settings(max_examples=200)
@given(
    height=st.integers(1, 90),
    width=st.integers(1, 130),
    seed=st.integers(0, 999),
    kind=st.sampled_from(["4:4:4", "4:2:2", "4:2:0", "440", "411", "grey", "rgb"]),
    quality=st.sampled_from([5, 60, 95, 100]),
    optimize=st.booleans(),
    restart_marker_blocks=st.sampled_from([0, 0, 1, 5]),
)
def test_a_record_equals_pillows_decoding(height, width, seed, kind, **options):
    file = encoded(height, width, seed, kind, **options)
    record = np.frombuffer(index_jpeg(file, always=True), np.uint8)
    assert np.array_equal(decode_record(record, height, width), Image.open(io.BytesIO(file)).convert("RGB"))


def test_the_index_is_small():
    file = encoded(400, 400, 1, "4:4:4", quality=95)
    assert len(index_jpeg(file)) < 1.14 * len(file)


def test_what_cannot_be_cut_is_left_alone():
    plain = encoded(64, 64, 4, "4:4:4", quality=95, restart_marker_blocks=2)
    progressive = encoded(64, 64, 4, "4:4:4", quality=95, progressive=True)
    for file in (progressive, plain[:-400] + plain[-2:], plain.replace(b"\xff\xd3", b"\xff\xd5"), plain[:300], b""):
        assert index_jpeg(file, always=True) is None


@pytest.mark.parametrize("kind", ["4:2:0", "grey"])
def test_damage_gives_an_error_or_pixels_but_no_crash(kind):
    file, generator, refused = (
        encoded(40, 70, 1, kind, quality=90, restart_marker_blocks=3),
        np.random.default_rng(0),
        0,
    )
    record = index_jpeg(file, always=True)
    for _ in range(300):
        damaged = [bytearray(original) for original in (file, record)]
        for contents in damaged:
            contents[generator.integers(generator.choice([100, len(contents)]))] = generator.integers(256)
        for each in (index_jpeg(damaged[0], always=True) or record, bytes(damaged[1])):
            try:
                assert decode_record(np.frombuffer(each, np.uint8), 40, 70).shape == (40, 70, 3)
            except ValueError:
                refused += 1
    assert refused
