"""Entering a Snappy stream at its blocks gives what pyarrow gives for the whole."""

import numpy as np
import pyarrow as pa
import pytest

from stoker.kernels.snappy import BLOCK, expand_all, find_blocks


def mixed_bytes(seed):
    generator = np.random.default_rng(seed)
    runs = [generator.bytes(generator.integers(1, 10**size)) for size in generator.integers(1, 6, 12)]
    return b"".join(run * (generator.integers(1, 200) if len(run) < 300 else 1) for run in runs * 2)


def expanded(tags, size):
    out, done = np.zeros(size, np.uint8), np.empty(1, np.bool_)
    expand_all(tags, np.array([0]), np.array([len(tags)]), np.array([size]), out, done)
    return out.tobytes() if done[0] else None


@pytest.mark.parametrize("seed", range(8))
def test_each_block_expands_alone(seed):
    original = mixed_bytes(seed)
    tags = np.frombuffer(pa.compress(original, "snappy", asbytes=True), np.uint8).copy()
    starts = np.empty(len(original) // BLOCK + 2, np.int64)
    assert find_blocks(tags, starts)
    for block, first in enumerate(range(0, len(original), BLOCK)):
        expected = original[first : first + BLOCK + 100]
        assert expanded(tags[starts[block] :], len(expected)) == expected


def test_blocks_that_refer_to_each_other_are_noticed():
    literal = bytes([61 << 2, 255, 255]) + bytes(BLOCK)
    tags = np.frombuffer(b"\x84\x80\x04" + literal + bytes([1, 4]), np.uint8).copy()
    assert pa.decompress(tags.tobytes(), BLOCK + 4, "snappy", asbytes=True) == bytes(BLOCK + 4)
    assert not find_blocks(tags, np.empty(3, np.int64))


def test_damaged_tags_give_pyarrows_bytes_or_nothing():
    generator, original = np.random.default_rng(0), b"abcabcabd" * 12 + bytes(range(19))
    intact, refused = pa.compress(original, "snappy", asbytes=True), 0
    for _ in range(2000):
        tags = np.frombuffer(intact, np.uint8).copy()
        tags[generator.integers(1, len(tags))] = generator.integers(256)
        find_blocks(tags, np.empty(2, np.int64))
        try:
            expected = pa.decompress(tags.tobytes(), len(original), "snappy", asbytes=True)
        except OSError:
            refused += expanded(tags[1:], len(original)) is None
        else:
            assert expanded(tags[1:], len(original)) == expected
    assert refused > 100
