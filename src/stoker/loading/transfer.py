"""Move batches to an accelerator."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, TypeVar

import torch

from stoker.errors import ConfigError
from stoker.loading.builder import Batch

Note = TypeVar("Note")


@cache
def _copying_stream(device: torch.device) -> Any:
    """One for each device. The allocator caches blocks by stream, so a new one for each pass would strand them."""
    return torch.get_device_module(device).Stream(device)


class Transfer:
    """Copies from pinned memory on a stream of its own, where the device has streams (CUDA and NPU)."""

    def __init__(self, device: str | torch.device) -> None:
        try:
            self.device = torch.empty(0, device=device).device  # with its index
        except (RuntimeError, AssertionError) as error:
            raise ConfigError(f"The device {device} cannot be used: {str(error).splitlines()[0]}") from error

    @property
    def _runtime(self) -> Any:
        module = getattr(torch, self.device.type, None)
        return module if self.device.type != "cpu" and hasattr(module, "Stream") else None

    def pin(self, batches: list[Batch]) -> list[Batch]:
        """For worker threads."""
        if self._runtime is None:
            return batches
        self._runtime.set_device(self.device)  # a new thread would otherwise open device 0
        return [tuple(column.pin_memory() for column in batch) for batch in batches]

    def ahead(self, groups: Iterable[tuple[Note, list[Batch]]]) -> Iterator[tuple[Note, list[Batch]]]:
        """The groups on the device. Each one's copy starts before the one before it is handed over."""
        if self._runtime is None:
            yield from ((note, self._copy(batches, non_blocking=False)) for note, batches in groups)
            return
        stream, arriving = _copying_stream(self.device), None
        for note, batches in groups:
            with self._runtime.stream(stream):
                following = note, self._copy(batches, non_blocking=True), stream.record_event()
            if arriving:
                yield self._arrived(*arriving)
            arriving = following
        if arriving:
            yield self._arrived(*arriving)

    def _copy(self, batches: list[Batch], *, non_blocking: bool) -> list[Batch]:
        return [tuple(column.to(self.device, non_blocking=non_blocking) for column in batch) for batch in batches]

    def _arrived(self, note: Note, batches: list[Batch], copied: Any) -> tuple[Note, list[Batch]]:
        users_stream = self._runtime.current_stream(self.device)
        users_stream.wait_event(copied)
        for batch in batches:
            for column in batch:
                column.record_stream(users_stream)  # or its memory could go to a later copy while a step still reads it
        return note, batches
