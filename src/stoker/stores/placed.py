"""What stores have whose images lie at known places, on a disk or in a bucket."""

from abc import abstractmethod
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stoker.stores.base import Store
from stoker.stores.disks import Place
from stoker.stores.locations import Location, Volume, volume_of
from stoker.stores.objects.bucket import Bucket
from stoker.stores.objects.windows import Window

SAMPLED_IMAGES = 256


class PlacedStore(Store):
    root: Location

    @abstractmethod
    def places(self, ids: NDArray[np.int64]) -> list[Place]:
        """Where these images' bytes are."""

    def locate(self, sample: int) -> Place:
        return self.places(np.array([sample]))[0]

    def read_ahead(self, ids: NDArray[np.int64]) -> Window | None:
        """Begin to read these images. From a bucket they come into the window that is returned."""
        return self._volume.read_ahead(self.places(ids))

    def served_by(self, window: Window) -> Self:
        """The same store, which takes what it can from this window."""
        assert isinstance(self._volume, Bucket)
        other = copy(self)
        other._volume = self._volume.with_window(window)
        return other

    def bytes_ahead(self, ids: NDArray[np.int64]) -> float:
        """About how much memory one of these images takes once it is read ahead."""
        sampled = ids[:: -(-len(ids) // SAMPLED_IMAGES)]
        return self._volume.bytes_held(self.places(sampled)) / len(sampled)

    @cached_property
    def _volume(self) -> Volume:
        return volume_of(self.root)
