"""The iterable that users and Lightning get."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stoker import checks
from stoker.loading.state import check_resumable, check_state, state_of
from stoker.loading.streams import Stream


class Place(NamedTuple):
    """A batch of a run: its epoch, and how many batches of that epoch come before it."""

    epoch: int
    step: int = 0


class Feed(Protocol):
    """What a loader asks of the DataModule that made it."""

    @property
    def stream(self) -> Stream:
        """The batches for the ranks and the device of its last consumer."""

    def meet_consumer(self) -> None:
        """Fit `stream` to whoever is calling. A loader may be made before its Trainer or process group exists."""

    @property
    def task_name(self) -> str:
        """The name of the task that the batches are for."""

    def identity(self) -> dict[str, Any]:
        """Describes the data, so that a place is not restored into other data."""

    def trainer_place(self, loader: "Loader") -> Place | None:
        """Where a pass that starts now must begin, if a Trainer is training on this loader."""


@dataclass(eq=False)
class _Pass:
    """An iteration that has begun and not ended."""

    start: Place
    reached: Place


class Loader:
    """Finished batches, with a length and a place that can be saved.

    A completed pass moves on to the next epoch, an unfinished one does not, and `set_epoch` overrides both. It is no
    `DataLoader` and has no `sampler`, so Lightning neither shards it again nor rebuilds it.
    """

    def __init__(self, feed: Feed, *, epoch: int = 0) -> None:
        self.seconds_waited = 0.0  # inside `next`, over all passes
        self._feed = feed
        self._start = Place(epoch)  # of the next pass; its step is above 0 only in an epoch that was resumed
        self._reached = Place(epoch)
        self._open_passes: list[_Pass] = []

    @property
    def stream(self) -> Stream:
        return self._feed.stream

    @property
    def name(self) -> str:
        """The split: train, arch, val or test."""
        return self.stream.order.name

    @property
    def task_name(self) -> str:
        """What the targets are for, as a DataModule's `task_name` says."""
        return self._feed.task_name

    @property
    def epoch(self) -> int:
        """The epoch of the pass under way, or of the next one."""
        return self._start.epoch

    @property
    def dataset(self) -> NDArray[np.int64]:
        """The ids of the split's samples. Lightning's batch-size finder reads its length."""
        return self.stream.order.ids

    @cached_property
    def present_labels(self) -> NDArray[np.int64]:
        """The classes that the split has any sample of, on all ranks together."""
        labels = np.unique(self.stream.plain.builder.split.target.strata()[self.dataset])
        return labels[labels >= 0]

    @property
    def batch_sampler(self) -> SimpleNamespace:
        """Where DeepSpeed looks for a rank's batch size, and Lightning for `set_epoch`."""
        return SimpleNamespace(sampler=self, batch_size=self.stream.plain.batch_size)

    def __len__(self) -> int:
        """Steps in a whole epoch, also when resuming part of one."""
        self._feed.meet_consumer()
        return len(self.stream)

    def __iter__(self) -> Iterator[Any]:
        # A generator, so nothing happens before the first `next`: Lightning makes iterators that it never uses.
        steps = len(self)
        start = self._feed.trainer_place(self) or self._start
        current = _Pass(start, start)
        self._open_passes.append(current)
        try:
            asked = time.perf_counter()
            with closing(self.stream.batches(*start)) as batches:
                for done, batch in enumerate(batches, start.step + 1):
                    if done < steps:
                        current.reached, self._start = Place(start.epoch, done), start
                    else:
                        current.reached = self._start = Place(start.epoch + 1)
                    self._reached = current.reached
                    self.seconds_waited += time.perf_counter() - asked
                    yield batch
                    asked = time.perf_counter()
        finally:
            self._close(current)

    def _close(self, ended: _Pass) -> None:
        """After a pass inside another, such as one for BatchNorm's statistics, the place to save is the outer one's.

        An iterator that has given just one batch is taken for a look at the data, and not for a loop.
        """
        if ended not in self._open_passes:
            return
        earlier = self._open_passes[: self._open_passes.index(ended)]
        self._open_passes.remove(ended)
        for outer in earlier:
            if outer.reached.epoch == ended.start.epoch and outer.reached.step > outer.start.step + 1:
                self._reached = outer.reached
                return

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Naming the epoch that was just restored keeps the place in it."""
        epoch = checks.integer("epoch", epoch, 0)
        self._go_to(self._start if epoch == self._start.epoch else Place(epoch))

    def _go_to(self, place: Place) -> None:
        self._start = self._reached = place
        self._open_passes.clear()

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered, in plain values. It is the same on every rank."""
        state = state_of(self._data_identity, self.stream.order.seed, self.stream.global_batch_size)
        return state | self._reached._asdict()

    @cached_property
    def _data_identity(self) -> dict[str, Any]:
        """Its checksums take too long for a loop that saves its place at every step."""
        return self._feed.identity()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved place."""
        self._feed.meet_consumer()
        if self._feed.trainer_place(self):
            return  # the Trainer's own progress decides, and the DataModule has checked the data
        check_state(state)
        check_resumable(state, self.state_dict(), mid_epoch=state["step"] > 0)
        self._go_to(Place(state["epoch"], state["step"]))
