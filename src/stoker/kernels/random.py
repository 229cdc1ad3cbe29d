"""Counter-based random numbers: SplitMix64 (Steele, Lea and Flood, 2014).

NumPy's generators may change their streams between releases, which would change the order under a resumed run.
"""

import math

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.compiler import brief_kernel, kernel, subroutine


@subroutine
def _hash(key: np.uint64, counter: int) -> np.uint64:
    """Output number `counter` of the generator that starts from `key`."""
    bits = key + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@subroutine
def _unit(bits: np.uint64) -> float:
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@subroutine
def uniform_at(key: np.uint64, counter: int) -> float:
    return _unit(_hash(key, counter))


@kernel
def derive_keys(key: np.uint64, ids: NDArray[np.int64], out: NDArray[np.uint64]) -> None:
    for row in range(len(ids)):
        out[row] = _hash(key, ids[row])


@brief_kernel
def fill_uniform(keys: NDArray[np.uint64], counter: int, out: NDArray[np.float64]) -> None:
    """Fill each row of `out` (N x count) with numbers in [0, 1) from its key, starting at `counter`."""
    for column in range(out.shape[1]):
        for row in range(len(keys)):
            out[row, column] = uniform_at(keys[row], counter + column)


@brief_kernel
def fill_log_gamma(keys: NDArray[np.uint64], counter: int, shape: float, out: NDArray[np.float64]) -> None:
    """As `fill_uniform`, with the logarithms of Gamma(shape) numbers, by Marsaglia and Tsang's method (2000)."""
    centre = shape + 1 - 1 / 3  # it draws for shape + 1, as it needs 1 or more, and then scales down
    for row in range(len(keys)):
        for column in range(out.shape[1]):
            key, drawn = _hash(keys[row], counter + column), 1
            while True:
                radius = math.sqrt(-2 * math.log(1 - uniform_at(key, drawn)))
                normal = radius * math.cos(2 * math.pi * uniform_at(key, drawn + 1))
                cube, limit = (1 + normal / math.sqrt(9 * centre)) ** 3, math.log(1 - uniform_at(key, drawn + 2))
                drawn += 3
                if cube > 0 and limit < normal**2 / 2 + centre * (1 - cube + math.log(cube)):
                    break
            out[row, column] = math.log(centre * cube) + math.log(1 - uniform_at(key, 0)) / shape


@kernel
def shuffle(key: np.uint64, ids: NDArray[np.int64]) -> None:
    """Fisher-Yates, in place."""
    for last in range(len(ids) - 1, 0, -1):
        other = int(uniform_at(key, last) * (last + 1))
        ids[last], ids[other] = ids[other], ids[last]
