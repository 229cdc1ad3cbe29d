"""Keep a small dataset decoded, so that later epochs only resize it."""

import threading
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stoker.images.decoding import Decoding
from stoker.images.fetching import Fetched, fetch
from stoker.images.rendering import Painting, Rendering
from stoker.kernels.placing import render_kept
from stoker.stores.base import Store

Ids = NDArray[np.int64]
HEADROOM, LEAST_BYTES = 4, 2**30  # of addresses to reserve, which some clusters limit as if they were memory
ENTRY = np.dtype([("is_kept", np.bool_), ("version", np.uint64), ("offset", np.int64), ("size", np.int64, 2)])


class KeptImages:
    """Whole images as RGB, for as long as all `count` that are used promise to fit `capacity` bytes.

    It gives up for good once the images seen so far say that they will not. Several threads use it at once.
    """

    def __init__(self, capacity: float, count: int) -> None:
        self._capacity, self._count, self._lock = int(capacity), count, threading.Lock()
        self._pixels: NDArray[np.uint8] | None = None
        self._entries = np.zeros(0, ENTRY)
        self.used = self._images_seen = 0
        self.has_given_up = False

    def __reduce__(self) -> tuple[type, tuple[int, int]]:
        return KeptImages, (self._capacity, self._count)

    def holds(self, ids: Ids) -> NDArray[np.bool_]:
        with self._lock:
            return np.zeros(len(ids), np.bool_) if self._pixels is None else self._entries["is_kept"][ids]

    def fetch(self, store: Store, ids: Ids, keys: NDArray[np.uint64], decoding: Decoding) -> Iterator[Fetched]:
        """As `fetching.fetch`. An image whose file has changed is decoded again."""
        versions = None if self.has_given_up else store.versions(ids)
        if versions is not None:
            self._decode_missing(store, ids, keys, versions, decoding)
            with self._lock:
                kept = None if self._pixels is None else _FetchedKept(store, ids, self._pixels, self._entries[ids])
            if kept:
                return iter([kept])
        return fetch(store, ids, keys, decoding)

    def _decode_missing(
        self, store: Store, ids: Ids, keys: NDArray[np.uint64], versions: NDArray[np.uint64], decoding: Decoding
    ) -> None:
        with self._lock:
            entries = self._entries[ids] if len(self._entries) else np.zeros(len(ids), ENTRY)
        missing = np.flatnonzero(~entries["is_kept"] | (entries["version"] != versions))
        missing, first = missing[np.unique(ids[missing], return_index=True)[1]], 0
        for fetched in fetch(store, ids[missing], keys[missing], decoding):
            new = np.zeros(len(fetched.ids), ENTRY)
            new["is_kept"], new["size"], new["version"] = (
                True,
                fetched.sizes,
                versions[missing[first : first + len(new)]],
            )
            pixels = self._make_room(new, len(store))
            if pixels is None:
                return
            fetched.decode_whole(pixels, new["offset"].copy())
            with self._lock:
                self._entries[fetched.ids] = new
            first += len(new)

    def _make_room(self, new: NDArray[np.void], stored_images: int) -> NDArray[np.uint8] | None:
        """Set the entries' offsets, and give the array that those are in."""
        lengths = 3 * new["size"].prod(1)
        with self._lock:
            new["offset"] = self.used + lengths.cumsum() - lengths
            self.used, self._images_seen = self.used + int(lengths.sum()), self._images_seen + len(new)
            estimate = self.used * max(1, self._count / self._images_seen)
            self.has_given_up |= estimate > self._capacity
            if self.has_given_up:
                self._pixels, self.used = None, 0
            elif self._pixels is None:  # which takes memory only as it is written
                self._capacity = min(self._capacity, max(int(HEADROOM * estimate), LEAST_BYTES))
                self._pixels, self._entries = np.empty(self._capacity, np.uint8), np.zeros(stored_images, ENTRY)
            return self._pixels


class _FetchedKept(Fetched):
    def __init__(self, store: Store, ids: Ids, pixels: NDArray[np.uint8], entries: NDArray[np.void]) -> None:
        super().__init__(store, ids, entries["size"].copy(), Decoding())
        self._pixels, self._offsets = pixels, entries["offset"].copy()

    def render(self, *paintings: Painting, grey: bool = False) -> None:
        job = Rendering(*paintings, grey=grey).job(int(self.sizes.max()))
        complete = render_kept(self._pixels, self._offsets, self.sizes, job)
        assert complete
