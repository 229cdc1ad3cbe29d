"""Fetch the images of coming chunks while earlier ones are built."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import groupby
from weakref import WeakSet

import numpy as np

from stoker.loading.builder import BatchBuilder, Chunk
from stoker.stores.objects.windows import Window
from stoker.stores.placed import PlacedStore
from stoker.workers import map_ahead

WINDOW_SAMPLES = 256
SAMPLES_AHEAD = 2048  # about a second of a GPU's work, which outlasts a slow reply
WINDOWS_IN_USE = 2  # by the chunks that are being built


class ReadingAhead:
    """Reads the images of several steps together, so that those that lie side by side share a request.

    Args:
        block_size: the steps over which a rank's samples are neighbours, if the order has blocks.
        memory: the bytes that what has been read may take.
    """

    def __init__(self, builder: BatchBuilder, batch_size: int, block_size: int | None, memory: int) -> None:
        store = builder.split.store
        assert isinstance(store, PlacedStore)
        self._builder, self._store = builder, store
        step_bytes = max(1, batch_size * store.bytes_ahead(builder.split.ids))
        steps_held = int(memory / step_bytes)
        self._steps = block_size or math.ceil(WINDOW_SAMPLES / batch_size)
        while self._steps > 1 and self._steps * (1 + WINDOWS_IN_USE) > steps_held:
            self._steps //= 2  # which still ends windows where the usual blocks end
        wanted = math.ceil(SAMPLES_AHEAD / (self._steps * batch_size))
        self._ahead = max(1, min(wanted, steps_held // self._steps - WINDOWS_IN_USE))
        self._open: WeakSet[Window] = WeakSet()
        self._is_closed = False

    def chunks(self, chunks: Iterator[Chunk], epoch: int) -> Generator[Chunk, None, None]:
        """The same chunks of one pass, each with the window that brings its images."""
        groups = (list(group) for _, group in groupby(chunks, lambda chunk: (chunk.turn - epoch) // self._steps))
        with closing(map_ahead(self._begin, groups, 1, self._ahead)) as begun:
            for group in begun:
                yield from group

    def arrived(self, chunk: Chunk) -> Chunk:
        """Wait for a chunk's images, so that it can go to a worker process, which cannot fetch any itself."""
        return chunk._replace(window=chunk.window and chunk.window.only(self._store.places(chunk.ids)))

    def close(self) -> None:
        """Give up all requests that have not ended."""
        self._is_closed = True
        for window in list(self._open):
            window.close()

    def _begin(self, group: list[Chunk]) -> list[Chunk]:
        ids = self._builder.not_in_memory(np.concatenate([chunk.ids for chunk in group]))
        window = self._store.read_ahead(ids) if len(ids) else None
        if window:
            self._open.add(window)
            if self._is_closed:
                window.close()
        return [chunk._replace(window=window) for chunk in group]
