"""A bucket as it was first seen, and the ranged reads from it."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from itertools import accumulate, groupby
from operator import attrgetter
from os.path import commonprefix
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from stoker.errors import BadImageError, ConfigError, StorageError
from stoker.progress import progress_bar
from stoker.stores.bundles import BUNDLE_BYTES, Bundle
from stoker.stores.caching import Arrays, cache_path, cached_arrays
from stoker.stores.disks import MAX_FILE_BYTES, Place, threads
from stoker.stores.objects.catalogue import Catalogue, stamp_of
from stoker.stores.objects.clients import WEB_SCHEMES
from stoker.stores.objects.connection import Connection
from stoker.stores.objects.disk_cache import DiskCache
from stoker.stores.objects.windows import Arrived, Window
from stoker.stores.spans import Extent, Span, spans_of
from stoker.stores.stamps import MISSING, Stamp

# One call fetches several ranges of an object side by side, and takes the GIL once for all of them. Together these
# keep a rank's connections below the usual limit of 1,024 open files.
SINGLE_REQUESTS, GROUPED_REQUESTS, GROUP = 128, 32, 8
PAGE = 1000


class Bucket:
    """Objects are named by their URLs. It reads each as it was when it was first seen, or gives an error.

    Attributes:
        url: with no login or query.
        window: what has been read ahead for it.
        may_download: False if a checkpoint and not the user has named it.
    """

    is_slow = False  # in the sense of `Disk`: its reads run ahead by windows

    def __init__(self, url: str, connection: Connection, disk_cache: DiskCache | None) -> None:
        self.url, self._connection, self._disk_cache = url, connection, disk_cache
        self.may_download, self._named_at = True, time.time()
        self._catalogues: dict[str, Catalogue] = {}
        self._stamps: dict[str, Stamp] = {}  # of objects that no catalogue covers
        self.window = Window({})

    @property
    def connection(self) -> Connection:
        if not self.may_download:
            raise ConfigError(f"The checkpoint's data is at {self.url}.\nGive root again to read it from there.")
        return self._connection

    @property
    def can_be_listed(self) -> bool:
        return self.url.partition(":")[0] not in WEB_SCHEMES

    def key_of(self, path: str) -> str:
        return path[len(self.url) + 1 :].replace("/./", "/")

    # What it holds.

    def catalogue(self, folder: str) -> Catalogue:
        """One that covers this folder. The ranks of a node take the one that the first of them has made."""
        if not self.can_be_listed:
            return Catalogue.of([])
        if found := self._covering(f"{folder}/"):
            return found
        path = cache_path("catalogues", self.url, folder, self.connection.identity)
        arrays = cached_arrays(
            path, lambda saved: float(saved["listed_at"]) > self._named_at, partial(self._list, folder)
        )
        self._catalogues[f"{folder}/" if folder else ""] = found = Catalogue(arrays["keys"], arrays["stamps"])
        return found

    def stamps(self, paths: Iterable[str]) -> NDArray[np.int64]:
        """Each object's, or `MISSING`, as N x 3."""
        paths = list(paths)
        keys = list(map(self.key_of, paths))
        if keys and (catalogue := self._covering(commonprefix(keys))):  # noqa: RUF071 (a key's start is wanted)
            return catalogue.stamps_of(keys)
        unseen = list(dict.fromkeys(path for path in paths if path not in self._stamps))
        for path, stamp in zip(unseen, threads("request", SINGLE_REQUESTS).map(self._ask_for, unseen), strict=True):
            if stamp != MISSING:
                self._stamps[path] = stamp
        return np.array([self._stamps.get(path, MISSING) for path in paths], np.int64).reshape(-1, 3)

    def _covering(self, key: str) -> Catalogue | None:
        return next((each for prefix, each in self._catalogues.items() if key.startswith(prefix)), None)

    def _list(self, folder: str) -> Arrays:
        name = f"{self.url}/{folder}"

        def pages(client: Any) -> Iterator[Sequence[Mapping[str, Any]]]:
            with progress_bar(None, f"Listing {name}", unit=" objects", unit_scale=True) as progress:
                for page in client.list(folder or None, chunk_size=PAGE):
                    progress.update(len(page))
                    yield page

        catalogue = self.connection.request(name, lambda client: Catalogue.of(pages(client)))
        return {"keys": catalogue.keys, "stamps": catalogue.stamps, "listed_at": np.array(time.time())}

    def _ask_for(self, path: str) -> Stamp:
        try:
            return stamp_of(self.connection.request(path, lambda client: client.head(self.key_of(path))))
        except FileNotFoundError:
            return MISSING

    # Reading.

    def with_window(self, window: Window) -> Self:
        """The same bucket, which takes what it can from this window."""
        other = copy(self)
        other.window = window
        return other

    def bytes_held(self, places: Sequence[Place]) -> int:
        """The memory that a window of these would take, without its gaps."""
        return sum(stop - start for _, start, stop in self._extents(places).values())

    def read_ahead(self, places: Sequence[Place], checksums: Sequence[int] | None = None) -> Window:
        """Begin to fetch these. With each one's XXH3 checksum, the objects' versions need not be asked for."""
        if places and self.window.holds(places):
            return self.window.only(places)
        window = Window(self._extents(places))
        extents = [window.extents[place] for place in places]
        versions = checksums or self.stamps([place[0] for place in places])[:, 1].tolist()
        expected = dict(zip(extents, versions, strict=True))
        window.arrived = {extent: b"" for extent in expected if extent.start == extent.stop}
        if self._disk_cache:
            keys = {_cache_key(extent, version): extent for extent, version in expected.items()}
            window.arrived |= {keys[key]: contents for key, contents in self._disk_cache.get(list(keys)).items()}
        turns = {extent: turn for turn, extent in enumerate(expected) if extent not in window.arrived}
        for spans in _requests_for(turns, may_group=bool(checksums)):
            pool = threads("request", SINGLE_REQUESTS) if len(spans) == 1 else threads("group", GROUPED_REQUESTS)
            request = pool.submit(self._fetch, spans, expected, bool(checksums), window.closed)
            window.requests |= {extent: request for span in spans for extent in span.extents}
        return window

    def read(self, places: Sequence[Place]) -> Bundle:
        """As many of the first of these as fit a bundle."""
        is_ahead = self.window.holds(places)
        extents = self.window.extents if is_ahead else self._extents(places)
        ends = accumulate(extents[place].stop - extents[place].start for place in places)
        places = places[: max(1, sum(end <= BUNDLE_BYTES for end in ends))]
        window = self.window if is_ahead else self.read_ahead(places)
        return Bundle.of([window.contents(place) for place in places])

    def read_one(self, place: Place, limit: int = MAX_FILE_BYTES) -> bytearray:
        if self.window.holds([place]):
            return bytearray(self.window.contents(place)[:limit])
        path, start, stop = self._extents([place])[place]
        if start == stop and (place[2] or self.stamps([path])[0, 0]):
            raise BadImageError("the file is larger than 1 GiB")
        place = path, start, min(stop - start, limit)
        return bytearray(self.read_ahead([place]).contents(place))

    def read_range(self, extent: Extent, version: int, stop: threading.Event | None = None) -> memoryview:
        """Some bytes of an object, which must still have this version."""

        def get(client: Any) -> memoryview:
            reply = client.get(self.key_of(extent.path), options={"range": (extent.start, extent.stop)})
            if stamp_of(reply.meta)[1] != version:
                raise StorageError(f"{extent.path} has changed since it was first read.\nStart the run again.")
            return memoryview(reply.bytes())

        with _naming_missing():
            return self.connection.request(extent.path, get, stop)

    def _extents(self, places: Sequence[Place]) -> dict[Place, Extent]:
        """An image that is too large to read gets an empty one."""
        whole = [path for path, _, size in places if size is None]
        sizes = dict(zip(whole, self.stamps(whole)[:, 0].tolist(), strict=True))
        extents = {}
        for place in places:
            path, offset, size = place
            size = sizes[path] if size is None else size
            if size < 0:
                raise StorageError(f"There is no {path}.\nUpload it again.")
            extents[place] = Extent(path, offset, offset + (size if size <= MAX_FILE_BYTES else 0))
        return extents

    def _fetch(
        self, spans: list[Span], expected: Mapping[Extent, int], are_checksums: bool, stop: threading.Event
    ) -> Arrived:
        path, first = spans[0].path, spans[0]
        if are_checksums:
            ranges = {"starts": [span.start for span in spans], "ends": [span.stop for span in spans], "coalesce": 0}
            with _naming_missing():
                replies = self.connection.request(path, lambda got: got.get_ranges(self.key_of(path), **ranges), stop)
        else:
            replies = [self.read_range(Extent(path, first.start, first.stop), expected[first.extents[0]], stop)]
        arrived = {
            extent: memoryview(reply)[extent.start - span.start : extent.stop - span.start]
            for span, reply in zip(spans, replies, strict=True)
            for extent in span.extents
        }
        for extent, contents in arrived.items():
            is_whole = len(contents) == extent.stop - extent.start
            if not is_whole or (are_checksums and xxh3_64_intdigest(contents) != expected[extent]):
                raise StorageError(
                    f"{path} has changed, or is damaged from byte {extent.start:,} on.\n"
                    "Start the run again, or upload it anew."
                )
        if self._disk_cache:
            self._disk_cache.put({_cache_key(extent, expected[extent]): each for extent, each in arrived.items()})
        return arrived


def _requests_for(turns: Mapping[Extent, int], *, may_group: bool) -> list[list[Span]]:
    """The spans of each request, which are of one object. Those that are needed first come first."""

    def turn_of(span: Span) -> int:
        return min(map(turns.__getitem__, span.extents))

    requests = []
    for _, of_object in groupby(spans_of(turns), attrgetter("path")):
        spans = sorted(of_object, key=turn_of)
        grouped = len(spans) - len(spans) % GROUP if may_group else 0
        requests += [spans[first : first + GROUP] for first in range(0, grouped, GROUP)]
        requests += [[span] for span in spans[grouped:]]
    return sorted(requests, key=lambda spans: turn_of(spans[0]))


def _cache_key(extent: Extent, version: int) -> bytes:
    return xxh3_128_digest(ascii((*extent, version)).encode())


@contextmanager
def _naming_missing() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise StorageError(f"There is no {error.filename}.\nUpload it again.") from None
