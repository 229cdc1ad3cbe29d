"""Keep evaluation pixels in memory, as they are the same in every pass."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from stoker.sources.base import Place, Source


class PixelMemory:
    """Holds what is read first, until `capacity` bytes are taken. Evicting would never pay in repeated passes."""

    def __init__(self, capacity: float) -> None:
        self.free = capacity
        self.pixels: dict[Hashable, NDArray[np.uint8]] = {}


class RememberedSource(Source):
    """`source` under one geometry whose draws do not change. `name` must tell all such pairs in `memory` apart."""

    def __init__(self, source: Source, memory: PixelMemory, name: Hashable) -> None:
        self.labels = source.labels
        self._source, self._memory, self._name = source, memory, name

    def read(self, ids: NDArray[np.int64], place: Place, out: NDArray[np.uint8]) -> None:
        key, memory = (self._name, ids.tobytes()), self._memory
        if key in memory.pixels:
            np.copyto(out, memory.pixels[key])
            return
        self._source.read(ids, place, out)
        if out.nbytes <= memory.free:
            memory.free -= out.nbytes  # before the copy, during which other threads run
            memory.pixels[key] = out.copy()

    def whole_image(self, sample_id: int) -> NDArray[np.uint8]:
        return self._source.whole_image(sample_id)

    def file_name(self, sample_id: int) -> str:
        return self._source.file_name(sample_id)

    def fingerprint(self) -> str:
        return self._source.fingerprint()
