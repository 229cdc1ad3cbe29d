"""Keep evaluation pixels in memory, as they are the same in every pass."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.plans import Plan

Key = tuple[Hashable, bytes]  # a loader's name, and the ids of some samples as int64


class _Entry(NamedTuple):
    version: int
    pixels: NDArray[np.uint8]
    plan: Plan


class PixelMemory:
    """Holds what is read first, until `capacity` bytes are taken. Evicting would never pay in repeated passes."""

    def __init__(self, capacity: float) -> None:
        self.capacity, self.used = capacity, 0
        self._entries: dict[Key, _Entry] = {}
        self._samples: dict[Hashable, set[int]] = defaultdict(set)

    def holds(self, key: Key) -> bool:
        return key in self._entries

    def lacking(self, name: Hashable, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """Those of a loader's samples that are under no key."""
        return np.array([sample for sample in ids.tolist() if sample not in self._samples[name]], np.int64)

    def recall(self, key: Key, version: int, out: NDArray[np.uint8]) -> Plan | None:
        """Fill `out` and give its plan, if pixels of this version of their files are kept under `key`."""
        entry = self._entries.get(key)
        if entry is None or entry.version != version:
            return None
        np.copyto(out, entry.pixels)
        return entry.plan

    def keep(self, key: Key, version: int, pixels: NDArray[np.uint8], plan: Plan) -> None:
        if key not in self._entries:
            if self.used + pixels.nbytes > self.capacity:
                return
            self.used += pixels.nbytes  # before the copy, during which other threads run
        self._entries[key] = _Entry(version, pixels.copy(), plan)
        self._samples[key[0]].update(np.frombuffer(key[1], np.int64).tolist())
