"""Which samples an epoch has, in which order, and the key of each one's random draws. The same on every rank."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.random import derive_keys, shuffle

REPEAT_SHIFT, COPY_SHIFT = 32, 56
MOST_REPEATS = 100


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
        weights: one for each id, to draw them in proportion and with repeats.
        repeats: how many times in a row each sample comes, with draws of its own. An epoch keeps its length.
        groups: a flag for each sample of the source. Those of a global batch agree in it, but for an epoch's last.
        training: whether the epoch matters. Evaluation is the same every time.
    """

    ids: NDArray[np.int64]
    name: str
    seed: int
    length: int
    training: bool
    shuffle: bool
    weights: NDArray[np.float64] | None = None
    repeats: int = 1
    groups: NDArray[np.bool_] | None = None

    def samples(self, epoch: int, global_batch_size: int = 1) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        """The epoch's ids and their keys, `length` of each."""
        laps = [self._lap(epoch if self.training else "any", lap) for lap in range(-(-self.length // len(self.ids)))]
        ids, keys = laps[0] if len(laps) == 1 else map(np.concatenate, zip(*laps, strict=True))
        if self.groups is None:
            return ids[: self.length], keys[: self.length]
        places = _grouped(self.groups[ids[: self.length]], global_batch_size)
        return ids[places], keys[places]

    def _lap(self, epoch: int | str, lap: int) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        ids = counters = self.ids
        if self.weights is not None:
            counters = shuffled(self._weighted(self.weights, epoch, lap), "order", self.name, self.seed, epoch, lap)
            ids = counters & (2**REPEAT_SHIFT - 1)
        elif self.shuffle:
            ids = counters = shuffled(ids, "order", self.name, self.seed, epoch, lap)
        if self.repeats > 1:
            places, copies = np.divmod(np.arange(len(ids)), self.repeats)
            ids, counters = ids[places], counters[places] + (copies << COPY_SHIFT)
        keys = np.empty(len(ids), np.uint64)
        derive_keys(root_key("draws", self.seed, epoch, lap), counters, keys)
        return ids, keys

    def _weighted(self, weights: NDArray[np.float64], epoch: int | str, lap: int) -> NDArray[np.int64]:
        """Ids, with the number of each repeat in their high bits so that it gets draws of its own.

        Evenly spaced picks give every sample its expected count to within one, which independent draws would not.
        """
        count = len(self.ids)
        rows = shuffled(np.arange(count), "weights", self.seed, epoch, lap)
        ends = weights[rows].cumsum()
        offset = (int(root_key("offset", self.seed, epoch, lap)) % 2**20 + 0.5) / 2**20
        picks = ends.searchsorted((np.arange(count) + offset) * (ends[-1] / count))
        return self.ids[rows[picks]] + ((np.arange(count) - picks.searchsorted(picks)) << REPEAT_SHIFT)


def _grouped(flags: NDArray[np.bool_], batch_size: int) -> NDArray[np.int64]:
    """The places in batches of one flag, in the order in which those fill up, and then all that are left over."""
    groups = np.flatnonzero(flags), np.flatnonzero(~flags)
    full, rest = zip(*(np.split(own, [len(own) - len(own) % batch_size]) for own in groups), strict=True)
    batches = np.concatenate(full).reshape(-1, batch_size)
    return np.concatenate([batches[batches[:, -1].argsort()].ravel(), *rest])
