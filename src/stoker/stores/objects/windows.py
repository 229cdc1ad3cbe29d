"""The bytes of some images that are on their way from a bucket."""

import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Future

from stoker.stores.disks import Place
from stoker.stores.spans import Extent

Contents = bytes | memoryview
Arrived = Mapping[Extent, Contents]


class Window:
    """For each place its extent, and for each extent its bytes or the request that brings them."""

    def __init__(self, extents: Mapping[Place, Extent]) -> None:
        self.extents = extents
        self.arrived: dict[Extent, Contents] = {}
        self.requests: dict[Extent, Future[Arrived]] = {}
        self.closed = threading.Event()

    def __reduce__(self) -> tuple[type, tuple[Mapping[Place, Extent]], dict[str, object]]:
        return Window, (self.extents,), {"arrived": self.arrived}

    def holds(self, places: Iterable[Place]) -> bool:
        return all(place in self.extents for place in places)

    def contents(self, place: Place) -> Contents:
        """Wait for these bytes."""
        extent = self.extents[place]
        return self.arrived[extent] if extent in self.arrived else self.requests[extent].result()[extent]

    def only(self, places: Iterable[Place]) -> "Window":
        """Wait for these, and give a window of them that can be sent to another process."""
        part = Window({place: self.extents[place] for place in places})
        part.arrived = {extent: bytes(self.contents(place)) for place, extent in part.extents.items()}
        return part

    def close(self) -> None:
        """Give up the requests that have not ended."""
        self.closed.set()
        for request in self.requests.values():
            request.cancel()
