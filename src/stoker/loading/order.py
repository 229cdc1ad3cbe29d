"""Which samples an epoch has, in which order, and the key of each one's random draws. The same on every rank."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.random import derive_keys, shuffle

REPEAT_SHIFT, COPY_SHIFT = 32, 56
ID_BITS = 2**REPEAT_SHIFT - 1
MOST_REPEATS = 100
MANY_SAMPLES = 2**22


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
        block_size: how many neighbouring samples stay together, each in another step. None shuffles single ones.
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
    block_size: int | None = None

    def samples(
        self, epoch: int, global_batch_size: int = 1, places: NDArray[np.int64] | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        """The ids at these places of the epoch, by default at all, and their keys."""
        name = epoch if self.training else "any"
        places = np.arange(self.length) if places is None else places
        laps = [self._lap(name, lap, global_batch_size) for lap in range(-(-self.length // len(self.ids)))]
        if self.groups is not None:
            all_ids = np.concatenate(laps)[: self.length] & ID_BITS
            places = _grouped(self.groups[all_ids], global_batch_size)[places]
        in_lap, rows = np.divmod(places, len(self.ids))
        counters, keys = np.empty(len(places), np.int64), np.empty(len(places), np.uint64)
        for lap, of_lap in enumerate(laps):
            is_own = in_lap == lap if len(laps) > 1 else slice(None)
            counters[is_own] = own = of_lap[rows[is_own]].astype(np.int64, copy=False)
            own_keys = np.empty(len(own), np.uint64)
            derive_keys(root_key("draws", self.seed, name, lap), own, own_keys)
            keys[is_own] = own_keys
        return counters & ID_BITS, keys

    def _lap(self, epoch: int | str, lap: int, global_batch_size: int) -> np.ndarray:
        """Ids, with what tells a sample's repeats apart in their high bits."""
        counters, key_parts = self.ids, ("order", self.name, self.seed, epoch, lap)
        if self.weights is not None:
            counters = shuffled(self._weighted(self.weights, epoch, lap), *key_parts)
        elif self.block_size:
            lanes = -(-global_batch_size // self.repeats)
            counters = _in_blocks(self.ids, self.block_size, lanes, key_parts)
        elif self.shuffle:
            counters = self.ids.astype(_narrow(self.ids))
            shuffle(root_key(*key_parts), counters)
        if self.repeats > 1:
            places, copies = np.divmod(np.arange(len(counters)), self.repeats)
            counters = counters[places] + (copies << COPY_SHIFT)
        return counters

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


def _narrow(ids: NDArray[np.int64]) -> type:
    """A type for a copy of these. Every rank of a node holds one at the start of an epoch."""
    return np.int32 if len(ids) > MANY_SAMPLES and ids.max() < 2**31 else np.int64


def _in_blocks(ids: NDArray[np.int64], size: int, lanes: int, key_parts: tuple[int | str, ...]) -> np.ndarray:
    """Shuffled blocks of neighbours, each of which fills one place of the global batch for `size` steps.

    So a batch has each of its samples from another block, and a block goes to one rank, however many there are.
    With four places and blocks of three:

        step 0   g0 c0 a0 e0
        step 1   g1 c1 a1 e1
        step 2   g2 c2 a2 e2
        step 3   b0 h0 f0 d0
    """
    count = len(ids)
    shift = int(root_key("shift", *key_parts)) % count  # so that each epoch has other blocks, and leaves others over
    rolled: np.ndarray = np.concatenate([ids[shift:], ids[:shift]], dtype=_narrow(ids), casting="unsafe")
    in_blocks = count - count % size
    blocks = rolled[:in_blocks].reshape(-1, size)
    blocks[:] = blocks[shuffled(np.arange(len(blocks)), *key_parts)]
    in_rounds, in_steps = count - count % (size * lanes), count - count % lanes
    rolled[:in_rounds] = rolled[:in_rounds].reshape(-1, lanes, size).transpose(0, 2, 1).ravel()
    rolled[in_rounds:in_steps] = rolled[in_rounds:in_steps].reshape(lanes, -1).T.ravel()
    return rolled


def _grouped(flags: NDArray[np.bool_], batch_size: int) -> NDArray[np.int64]:
    """The places in batches of one flag, in the order in which those fill up, and then all that are left over."""
    groups = np.flatnonzero(flags), np.flatnonzero(~flags)
    full, rest = zip(*(np.split(own, [len(own) - len(own) % batch_size]) for own in groups), strict=True)
    batches = np.concatenate(full).reshape(-1, batch_size)
    return np.concatenate([batches[batches[:, -1].argsort()].ravel(), *rest])
