"""The fast path for PNGs, against Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from stoker.images import png


def png_file(rng, channels):
    """Random bytes under random filters, in several chunks. Few levels make the predictors' ties common."""
    height, width = rng.integers(1, 40, 2)
    rows = rng.integers(0, rng.choice([3, 256]), (height, 1 + width * channels), np.uint8)
    rows[:, 0] = rng.integers(5, size=height)
    deflated, colours = zlib.compress(rows.tobytes()), {1: 0, 3: 2, 4: 6}[channels]
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, colours, 0, 0, 0), b"tEXta\0b"]
    chunks += [b"IDAT" + deflated[:7], b"IDAT" + deflated[7:], b"IEND"]
    framed = ((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    return bytearray(png.SIGNATURE + b"".join(framed))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_every_filter_gives_pillows_pixels(channels):
    rng = np.random.default_rng(channels)
    for _ in range(100):
        file = png_file(rng, channels)
        assert np.array_equal(png.decode(file, png.plain_shape(file)), np.atleast_3d(Image.open(io.BytesIO(file))))


def test_a_damaged_file_gives_pillows_pixels_or_none():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(1000):
        file = png_file(rng, 3)
        file[rng.integers(len(file))] ^= 1 << rng.integers(8)
        shape = png.plain_shape(file)
        pixels = shape and png.decode(file, shape)
        refused += pixels is None
        assert pixels is None or np.array_equal(pixels, Image.open(io.BytesIO(file)))
    assert 900 < refused < 1000
