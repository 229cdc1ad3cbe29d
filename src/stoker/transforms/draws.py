"""Keyed randomness: what a transform draws for a sample depends on that sample's key alone."""

import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker.kernels.random import fill_log_gamma, fill_uniform


class Draws:
    """Random numbers for N samples, one row each. Every call gives fresh ones.

    Args:
        keys: uint64, one for each sample.
        stream: keeps one transform's numbers apart from the others', so adding a transform changes no other's draws.
    """

    def __init__(self, keys: NDArray[np.uint64], stream: str) -> None:
        self._keys, self._stream = keys, stream
        self._counter = zlib.crc32(stream.encode()) << 30

    def __len__(self) -> int:
        return len(self._keys)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, *, count: int | None = None) -> NDArray[np.float64]:
        """float64 in [low, high), shaped N, or N x count."""
        return np.add(low, self._unit(count) * np.subtract(high, low))

    def integers(self, high: int | NDArray[np.int64], *, count: int | None = None) -> NDArray[np.int64]:
        """int64 in [0, high), shaped N, or N x count."""
        return (self._unit(count) * high).astype(np.int64)

    def chance(self, probability: float | NDArray[np.float64], *, count: int | None = None) -> NDArray[np.bool_]:
        """True with the given probability, shaped N, or N x count."""
        return self._unit(count) < probability

    def normal(self, *, count: int | None = None) -> NDArray[np.float64]:
        """Standard normal float64, shaped N, or N x count."""
        return np.sqrt(-2 * np.log1p(-self._unit(count))) * np.cos(2 * np.pi * self._unit(count))

    def shares(self, alpha: float, count: int) -> NDArray[np.float64]:
        """N x count from a Dirichlet distribution: each row sums to 1. Of two, each follows Beta(alpha, alpha)."""
        logs = np.empty((len(self._keys), count))
        fill_log_gamma(self._keys, self._counter, float(alpha), logs)
        self._counter += count
        sizes = np.exp(logs - logs.max(1, keepdims=True))
        return sizes / sizes.sum(1, keepdims=True)

    def of_part(self, name: str, rows: NDArray[np.int64] | slice = slice(None)) -> "Draws":
        """Numbers of their own for a part of a transform, for these of the samples."""
        return Draws(self._keys[rows], f"{self._stream}/{name}")

    def _unit(self, count: int | None) -> NDArray[np.float64]:
        numbers = np.empty((len(self._keys), 1 if count is None else count))
        fill_uniform(self._keys, self._counter, numbers)
        self._counter += numbers.shape[1]
        return numbers[:, 0] if count is None else numbers
