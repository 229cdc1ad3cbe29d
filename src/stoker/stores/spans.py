"""Join the parts of files that lie close together, so that one read takes several."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

LARGEST_GAP = 2**14  # a tar has headers and labels between its images
LARGEST_SPAN = 2**23


class Extent(NamedTuple):
    path: str
    start: int
    stop: int


@dataclass(slots=True)
class Span:
    path: str
    start: int
    stop: int
    extents: list[Extent]


def spans_of(extents: Iterable[Extent]) -> list[Span]:
    spans: list[Span] = []
    for extent in sorted(set(extents)):
        last = spans[-1] if spans and spans[-1].path == extent.path else None
        if last and extent.start <= last.stop + LARGEST_GAP and extent.stop - last.start <= LARGEST_SPAN:
            last.stop = max(last.stop, extent.stop)
            last.extents.append(extent)
        else:
            spans.append(Span(*extent, [extent]))
    return spans
