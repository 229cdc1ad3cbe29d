"""Give a plane a border, so that what reads a pixel's neighbours needs no case for its edges."""

from stoker.kernels.bits import Bytes
from stoker.kernels.compiler import routine, subroutine


@subroutine
def copy_run(source: Bytes, target: Bytes, count: int) -> None:
    for at in range(count):
        target[at] = source[at]


@routine
def extend_sideways(padded: Bytes, margin: int, reflects: bool) -> None:
    """Fill the side borders of the inner rows with their edges, or with the inside mirrored about those."""
    last = padded.shape[1] - margin - 1
    for y in range(margin, len(padded) - margin):
        row = padded[y]
        for step in range(1, margin + 1):
            inward = step if reflects else 0
            row[margin - step], row[last + step] = row[margin + inward], row[last - inward]


@routine
def extend_vertically(padded: Bytes, margin: int, reflects: bool) -> None:
    """The same above and below, for whole rows."""
    last, stride = len(padded) - margin - 1, padded.shape[1]
    for step in range(1, margin + 1):
        inward = step if reflects else 0
        copy_run(padded[margin + inward], padded[margin - step], stride)
        copy_run(padded[last - inward], padded[last + step], stride)


@routine
def add_border(plane: Bytes, margin: int, reflects: bool, padded: Bytes) -> None:
    """Copy H x W into the middle of `padded`, and fill the rest."""
    height, width = plane.shape
    for y in range(height):
        copy_run(plane[y], padded[y + margin, margin:], width)
    extend_sideways(padded, margin, reflects)
    extend_vertically(padded, margin, reflects)
