"""What changes from epoch to epoch. It follows from the epoch alone, so that every rank and a resumed run agree."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from stoker import checks
from stoker.errors import ConfigError

Size = tuple[int, int]
Span = tuple[int, int | None]  # the first epoch, and the one after the last; below 0 they count from the run's end


class Phase(NamedTuple):
    """An epoch's image size, unless it is the usual one, and the names of the transforms that are off."""

    size: Size | None = None
    off: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The DataModules' `size_schedule` and `aug_epochs`.

    Attributes:
        usual_spans: the recipe's own, which may name transforms that are not there, and need no known end.
    """

    sizes: Mapping[int, Size]
    spans: Mapping[str, Span]
    usual_spans: Mapping[str, Span]

    @classmethod
    def checked(cls, sizes: Any, spans: Any, usual_spans: Mapping[str, Span]) -> Self:
        for name, given, example in (
            ("size_schedule", sizes, "0: 160, 70: 192"),
            ("aug_epochs", spans, "mixup: [0, 90]"),
        ):
            if not isinstance(given, Mapping | None):
                raise ConfigError(f"{name} takes a mapping such as {{{example}}}, not {given!r}.")
        return cls(
            sizes={_epoch(epoch): checks.image_size("size_schedule", size) for epoch, size in (sizes or {}).items()},
            spans={plain_name(name): _span(name, span) for name, span in (spans or {}).items()},
            usual_spans={plain_name(name): span for name, span in usual_spans.items()},
        )

    def __bool__(self) -> bool:
        return bool(self.sizes or self.spans or self.usual_spans)

    @property
    def extremes(self) -> list[Phase]:
        """Enough phases to find a fault in the schedule before its epoch comes."""
        return [*map(Phase, self.sizes.values()), Phase(off=frozenset(self.spans))]

    def phase(self, epoch: int, epochs: int | None) -> Phase:
        """`epochs` is the length of the run, if that is known."""
        if epochs is None and any(end < 0 for span in self.spans.values() for end in span if end):
            raise ConfigError("aug_epochs counts from the run's end, which is not known here. Set schedule_length.")
        started = [first for first in self.sizes if first <= epoch]
        # A recipe that rests for its last ten epochs is not meant to do so throughout a run of five.
        usual = {name: span for name, span in self.usual_spans.items() if _holds(span, 0, epochs or math.inf)}
        spans = usual | dict(self.spans)
        off = frozenset(name for name, span in spans.items() if not _holds(span, epoch, epochs or math.inf))
        return Phase(self.sizes[max(started)] if started else None, off)


def plain_name(name: object) -> str:
    """So that `color_jitter` is `ColorJitter`."""
    return str(name).lower().replace("_", "")


def _epoch(key: Any) -> int:
    """The command line and checkpoints give keys as text."""
    return checks.integer("An epoch in size_schedule", int(key) if str(key).isdecimal() else key, 0)


def _span(name: str, given: Any) -> Span:
    if not isinstance(given, Sequence) or len(given) != 2:
        raise ConfigError(f"aug_epochs.{name} takes its first epoch and its end, as in [0, 90] or [5, null].")
    title, lowest = f"An epoch in aug_epochs.{name}", -(10**9)
    return checks.integer(title, given[0], lowest), checks.optional_integer(title, given[1], lowest)


def _holds(span: Span, epoch: int, epochs: float) -> bool:
    first, end = (math.inf if each is None else each + epochs if each < 0 else each for each in span)
    return first <= epoch < end
