"""Undo the filters of a PNG's rows."""

import numpy as np

from stoker.kernels.bits import Bytes
from stoker.kernels.compiler import kernel, subroutine

NONE, LEFT, ABOVE, AVERAGE, PAETH = range(5)


@subroutine
def _nearest(left: np.int64, above: np.int64, corner: np.int64) -> np.int64:
    """Paeth's predictor: whichever is nearest to left + above - corner. Two thresholds decide that with no branch."""
    threshold, low, high = 3 * corner - left - above, min(left, above), max(left, above)
    unless_high = low if high <= threshold else corner
    return high if threshold <= low else unless_high


@subroutine
def _undo_paeth_in_colour(source: Bytes, above: Bytes, row: Bytes) -> None:
    """The commonest case, with each channel's last value kept in a register."""
    red = green = blue = red_corner = green_corner = blue_corner = np.int64(0)
    for at in range(0, len(row), 3):
        r, g, b = np.uint64(at), np.uint64(at + 1), np.uint64(at + 2)
        red_above, green_above, blue_above = np.int64(above[r]), np.int64(above[g]), np.int64(above[b])
        red = (source[r] + _nearest(red, red_above, red_corner)) & 255
        green = (source[g] + _nearest(green, green_above, green_corner)) & 255
        blue = (source[b] + _nearest(blue, blue_above, blue_corner)) & 255
        row[r], row[g], row[b] = red, green, blue
        red_corner, green_corner, blue_corner = red_above, green_above, blue_above


@kernel
def unfilter(filtered: Bytes, channels: int, out: Bytes) -> bool:
    """From H rows of a filter's number and B bytes to (1 + H) x B, whose first row gets zeros.

    It returns False if a filter is unknown.
    """
    out[0] = 0
    for y in range(len(filtered)):
        kind, source, above, row = filtered[y, 0], filtered[y, 1:], out[y], out[y + 1]
        if kind > PAETH:
            return False
        if kind == PAETH and channels == 3:
            _undo_paeth_in_colour(source, above, row)
            continue
        for at in range(len(row) if kind == NONE else channels):
            row[at] = source[at]
        for at in range(len(row) if kind == ABOVE else channels * (kind == PAETH)):
            row[at] = source[at] + above[at]
        for at in range(channels if kind == AVERAGE else 0):
            row[at] += above[at] >> 1
        later_source, later_above, later = source[channels:], above[channels:], row[channels:]
        for at in range(len(later) if kind == LEFT else 0):
            later[at] = later_source[at] + row[at]
        for at in range(len(later) if kind == AVERAGE else 0):
            later[at] = later_source[at] + ((row[at] + later_above[at]) >> 1)
        for at in range(len(later) if kind == PAETH else 0):
            later[at] = later_source[at] + _nearest(np.int64(row[at]), np.int64(later_above[at]), np.int64(above[at]))
    return True
