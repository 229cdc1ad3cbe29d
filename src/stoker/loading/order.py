"""Which samples an epoch has, in which order, and the key of each one's random draws. The same on every rank."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.random import derive_keys, shuffle


def root_key(*parts: int | str) -> np.uint64:
    """Hash the parts together. Adding them would give seed 1 the orders of seed 0, one epoch later."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


def shuffled(ids: NDArray[np.int64], *key_parts: int | str) -> NDArray[np.int64]:
    ids = np.array(ids, np.int64)
    shuffle(root_key(*key_parts), ids)
    return ids


@dataclass(frozen=True, kw_only=True)
class Order:
    """The samples of one loader.

    Args:
        ids: indices into the source.
        name: keeps this order apart from others under the same seed.
        length: samples in an epoch. Beyond `len(ids)` the order starts another lap, with fresh draws.
        training: whether the epoch matters. Evaluation is the same every time.
    """

    ids: NDArray[np.int64]
    name: str
    seed: int
    length: int
    training: bool
    shuffle: bool

    def samples(self, epoch: int) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        """The epoch's ids and their keys, `length` of each."""
        laps = [self._lap(epoch if self.training else "any", lap) for lap in range(-(-self.length // len(self.ids)))]
        ids, keys = (np.concatenate(parts)[: self.length] for parts in zip(*laps, strict=True))
        return ids, keys

    def _lap(self, epoch: int | str, lap: int) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        ids = shuffled(self.ids, "order", self.name, self.seed, epoch, lap) if self.shuffle else self.ids
        keys = np.empty(len(ids), np.uint64)
        derive_keys(root_key("draws", self.seed, epoch, lap), ids, keys)
        return ids, keys
