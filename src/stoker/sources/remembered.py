"""Keep evaluation pixels in memory, as they are the same in every pass."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from stoker.sources.base import Place, Source


class PixelMemory:
    """Holds what is read first, until `capacity` bytes are taken. Evicting would never pay in repeated passes."""

    def __init__(self, capacity: float) -> None:
        self.free = capacity
        self.pixels: dict[Hashable, tuple[bytes, NDArray[np.uint8]]] = {}  # with the version of their files


class RememberedSource(Source):
    """`source` under one geometry whose draws do not change. `name` must tell all such pairs in `memory` apart."""

    def __init__(self, source: Source, memory: PixelMemory, name: Hashable) -> None:
        self.labels = source.labels
        self._source, self._memory, self._name = source, memory, name

    def read(self, ids: NDArray[np.int64], place: Place, out: NDArray[np.uint8]) -> None:
        key, memory = (self._name, ids.tobytes()), self._memory
        version = self._source.version(ids)
        kept_version, kept = memory.pixels.get(key, (None, None))
        if kept is not None and kept_version == version:
            np.copyto(out, kept)
            return
        self._source.read(ids, place, out)
        if kept is None:
            if out.nbytes > memory.free:
                return
            memory.free -= out.nbytes  # before the copy, during which other threads run
        memory.pixels[key] = version, out.copy()

    def whole_image(self, sample_id: int) -> NDArray[np.uint8]:
        return self._source.whole_image(sample_id)

    def file_name(self, sample_id: int) -> str:
        return self._source.file_name(sample_id)

    def fingerprint(self) -> str:
        return self._source.fingerprint()
