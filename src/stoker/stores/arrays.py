"""Images of one size, held in memory."""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.stores.base import Store


class Arrays(Store):
    """`images` is uint8 N x 3 x H x W, and `file_names` the samples' names if they have any."""

    faster_form = None

    def __init__(self, images: NDArray[np.uint8], file_names: Sequence[str] = ()) -> None:
        self.images = np.ascontiguousarray(images)
        self._file_names = file_names

    def __len__(self) -> int:
        return len(self.images)

    @property
    def size(self) -> tuple[int, int]:
        return self.images.shape[2], self.images.shape[3]

    def read(self, sample: int) -> NDArray[np.uint8]:
        return self.images[sample].transpose(1, 2, 0)

    def name(self, sample: int) -> str:
        return self._file_names[sample] if self._file_names else str(sample)

    def fingerprint(self, targets_checksum: int) -> str:
        return f"{len(self)} images, checksum {zlib.crc32(self.images.data, targets_checksum):08x}"
