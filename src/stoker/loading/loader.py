"""The iterable that users and Lightning get."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker import checks
from stoker.loading.state import VERSION, check_resumable, check_version
from stoker.loading.streams import Stream


@dataclass
class _Place:
    epoch: int
    first_step: int = 0  # where passes begin; above 0 only in an epoch that was resumed
    next_step: int = 0


class Loader:
    """Finished batches, with a length and a place that can be saved.

    A completed pass moves on to the next epoch, an unfinished one does not, and `set_epoch` overrides both. It is no
    `DataLoader` and has no `sampler`, so Lightning neither shards it again nor rebuilds it.

    Args:
        identity: describes the data, so that a place is not restored into other data.
        trainer_place: gives the epoch and step while a Trainer decides them, and otherwise None.
    """

    def __init__(
        self,
        stream: Stream,
        identity: Callable[[], dict[str, Any]],
        *,
        epoch: int = 0,
        trainer_place: Callable[[], tuple[int, int] | None] | None = None,
    ) -> None:
        self.stream = stream
        self.seconds_waited = 0.0  # inside `next`, over all passes
        self._identity = identity
        self._trainer_place = trainer_place
        self._place = _Place(epoch)

    @property
    def name(self) -> str:
        """The split: train, arch, val or test."""
        return self.stream.order.name

    @property
    def epoch(self) -> int:
        """The epoch of the pass under way, or of the next one."""
        return self._place.epoch

    @property
    def dataset(self) -> NDArray[np.int64]:
        """The ids of the split's samples. Lightning's batch-size finder reads its length."""
        return self.stream.order.ids

    @property
    def batch_sampler(self) -> SimpleNamespace:
        """Where Lightning looks for `set_epoch`, for a loader that was given to it without the DataModule."""
        return SimpleNamespace(sampler=self)

    def __len__(self) -> int:
        """Steps in a whole epoch, also when resuming part of one."""
        return len(self.stream)

    def __iter__(self) -> Iterator[Any]:
        # A generator, so nothing happens before the first `next`: Lightning makes iterators that it never uses.
        if self._trainer_place and (decided := self._trainer_place()):
            self._place = _Place(*decided)
        place, steps = self._place, len(self)
        epoch, first_step = place.epoch, place.first_step
        asked = time.perf_counter()
        with closing(self.stream.batches(epoch, first_step)) as batches:
            for done, batch in enumerate(batches, first_step + 1):
                place.next_step = done
                if done == steps:
                    place.epoch, place.first_step, place.next_step = epoch + 1, 0, 0
                self.seconds_waited += time.perf_counter() - asked
                yield batch
                asked = time.perf_counter()

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Naming the epoch that was just restored keeps the place in it."""
        epoch = checks.integer("epoch", epoch, 0)
        step = self._place.first_step if epoch == self._place.epoch else 0
        self._place = _Place(epoch, step, step)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered, in plain values. It is the same on every rank."""
        return {
            **self._data_identity,
            "version": VERSION,
            "seed": self.stream.order.seed,
            "global_batch_size": self.stream.global_batch_size,
            "epoch": self._place.epoch,
            "step": self._place.next_step,
        }

    @cached_property
    def _data_identity(self) -> dict[str, Any]:
        """Its checksums take too long for a loop that saves its place at every step."""
        return self._identity()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved place."""
        if self._trainer_place and self._trainer_place():
            return  # the Trainer's own progress decides, and the DataModule has checked the data
        check_version(state)
        check_resumable(state, self.state_dict(), mid_epoch=state["step"] > 0)
        self._place = _Place(state["epoch"], state["step"], state["step"])
