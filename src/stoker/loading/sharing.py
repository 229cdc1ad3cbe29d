"""Let several workers build one large chunk, so that it is ready sooner and fewer chunks are in memory at once."""

import threading
from collections.abc import Callable, Iterator
from functools import partial

from stoker.images.fetching import Begun
from stoker.loading.builder import BatchBuilder, Built, Chunk, Part, joined

Task = Callable[[], Built | None]


class SharedChunk:
    """A chunk in parts of at most `part_size` samples. The worker that ends the last of them puts them together."""

    def __init__(self, builder: BatchBuilder, chunk: Chunk, part_size: int) -> None:
        count = len(chunk.ids)
        parts = -(-count // part_size)
        self._builder, self._chunk = builder, chunk
        self._rows = [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
        self._rooms, self._is_in_place = builder.room_for(count), True
        self._done: dict[int, Part] = {}
        self._lock = threading.Lock()

    def tasks(self) -> Iterator[Task]:
        """One for each part, whose images a slow store begins to read as it is taken. Just one gives the chunk."""
        for rows in self._rows:
            yield partial(self._build, rows, self._builder.read_ahead(self._chunk.ids[rows]))

    def _build(self, rows: slice, begun: Begun) -> Built | None:
        chunk, rooms = self._chunk, [room[rows] for room in self._rooms]
        part = self._builder.render_part(chunk.ids[rows], chunk.keys[rows], rooms, begun)
        with self._lock:
            self._done[rows.start] = part
            self._is_in_place &= all(view is room for view, room in zip(part.views, rooms, strict=False))
            if len(self._done) < len(self._rows):
                return None
        parts = [self._done[each.start] for each in self._rows]
        return self._builder.build(chunk, joined(parts, self._rooms if self._is_in_place else None))
