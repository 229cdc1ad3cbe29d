"""Many stored images in one array, for a decoder that takes them all at once."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.jpeg.frames import MARGIN

BUNDLE_BYTES = 24 * 2**20  # enough large photos for all the decoder's lanes, in a size that malloc still reuses
BUNDLE_IMAGES = 256
CAN_READ_NATIVELY = os.name == "posix"


class Bundle(NamedTuple):
    """The stored bytes of consecutive images.

    Attributes:
        data: their bytes, and `MARGIN` more.
        starts: where each one begins in `data`.
        sizes: each one's bytes, or -1 for an image that is not here and must be read alone.
        packed: for a pack, their records.
        extents: for a raw pack, which is read later, each record's descriptor, or -1 if it must be read alone, its
            offset and its size.
        is_intact: whether what was read from those extents can be trusted, as their files have not changed.
    """

    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]
    packed: NDArray[np.void] | None = None
    extents: NDArray[np.int64] | None = None
    is_intact: Callable[[], bool] = bool

    @classmethod
    def of(cls, contents: Sequence[bytes | bytearray | memoryview | None]) -> Self:
        data = bytearray().join([*filter(None, contents), bytes(MARGIN)])
        sizes = np.array([len(each) if each else -1 for each in contents])
        return cls(np.frombuffer(data, np.uint8), starts_in_turn(sizes), sizes)

    def contents(self, place: int) -> memoryview:
        """The bytes of an image that is here."""
        return self.data[self.starts[place] :][: self.sizes[place]].data


def starts_in_turn(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """The `starts` of images that lie one behind the other."""
    taken = np.maximum(sizes, 0)
    return taken.cumsum() - taken


def room_for(size: int) -> NDArray[np.uint8]:
    """The `data` of a bundle of up to `size` bytes."""
    return np.empty(size + MARGIN, np.uint8)
