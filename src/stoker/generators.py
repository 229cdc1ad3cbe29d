"""The global random generators of Python, NumPy and torch, which users' own code draws from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_generators(seed: int) -> None:
    """Seed all three from 32 bits. They are the same algorithm, so one seed would give them related numbers."""
    random.seed(seed + 2**32)
    np.random.seed(seed)  # noqa: NPY002
    torch.default_generator.manual_seed(seed ^ 0x9E3779B9)


def generator_states() -> tuple[object, ...]:
    """A value that changes whenever any of them is drawn from."""
    _, keys, position, *_ = np.random.get_state()  # noqa: NPY002
    return random.getstate(), bytes(keys), position, bytes(torch.get_rng_state().numpy())  # type: ignore[arg-type]


@contextmanager
def generators_restored() -> Iterator[None]:
    """Leave them as they were before the block."""
    python, numpy, tensors = random.getstate(), np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
        torch.set_rng_state(tensors)
