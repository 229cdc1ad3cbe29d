"""Match boxes to anchors, and draw crops that depend on boxes."""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.compiler import kernel, subroutine
from stoker.kernels.random import uniform_at

Floats = NDArray[np.float32]
_ZERO = np.float32(0)


@subroutine
def _overlaps(anchors: Floats, box: Floats, out: Floats) -> None:
    lefts, tops, rights, bottoms = anchors[0], anchors[1], anchors[2], anchors[3]
    left, top, right, bottom = box[0], box[1], box[2], box[3]
    area = (right - left) * (bottom - top)
    for at in range(out.size):
        width = max(min(right, rights[at]) - max(left, lefts[at]), _ZERO)
        shared = width * max(min(bottom, bottoms[at]) - max(top, tops[at]), _ZERO)
        out[at] = shared / (area + (rights[at] - lefts[at]) * (bottoms[at] - tops[at]) - shared)


@subroutine
def _first_highest(values: Floats) -> int:
    """Floats that are not negative order as their bits do, and only integer reductions vectorise."""
    bits = values.view(np.int32)
    highest, first = bits[0], np.int32(bits.size)
    for at in range(bits.size):
        highest = max(highest, bits[at])
    for at in range(bits.size):
        first = min(first, np.int32(at) if bits[at] == highest else np.int32(bits.size))
    return int(first)


@kernel
def match_anchors(
    anchors: Floats,
    anchor_corners: Floats,
    corners: Floats,
    labels: NDArray[np.int64],
    starts: NDArray[np.int64],
    threshold: np.float32,
    overlaps: Floats,
    owners: NDArray[np.int32],
    favourites: NDArray[np.int64],
    out_boxes: Floats,
    out_labels: NDArray[np.int64],
    out_overlaps: Floats,
) -> None:
    """See `Anchors.match`. `anchor_corners` is 4 x A. Scratch: `overlaps` (2 x A), `owners` (A), `favourites` (M)."""
    current, best, own_values = overlaps[0], overlaps[1], anchors.reshape(anchors.size)
    for row in range(len(starts) - 1):
        for at in range(best.size):
            best[at], owners[at] = threshold, -1
        for box in range(starts[row], starts[row + 1]):
            _overlaps(anchor_corners, corners[box], current)
            for at in range(best.size):
                owners[at] = np.int32(box) if current[at] > best[at] else owners[at]
                best[at] = max(best[at], current[at])
            favourites[box] = _first_highest(current)
            out_overlaps[box] = current[favourites[box]]
        for box in range(starts[row], starts[row + 1]):
            owners[favourites[box]] = box
        values = out_boxes[row].reshape(anchors.size)
        for at in range(values.size):
            values[at] = own_values[at]
        for at in range(best.size):
            out_labels[row, at] = 0
            owner = owners[at]
            if owner >= 0:
                out_labels[row, at] = labels[owner]
                for axis in range(2):
                    near, far = corners[owner, axis], corners[owner, axis + 2]
                    out_boxes[row, at, axis], out_boxes[row, at, axis + 2] = (near + far) / 2, far - near


@subroutine
def _accepts(corners: np.ndarray, top: int, left: int, height: int, width: int, threshold: float, every: bool) -> bool:
    """Whether a box has its centre in the window, and every box, or the best such one, overlaps it enough."""
    right, bottom, accepted = left + width, top + height, False
    for box in range(len(corners)):
        x0, y0, x1, y1 = corners[box, 0], corners[box, 1], corners[box, 2], corners[box, 3]
        shared = max(min(x1, right) - max(x0, left), 0.0) * max(min(y1, bottom) - max(y0, top), 0.0)
        overlap = shared / ((x1 - x0) * (y1 - y0) + height * width - shared)
        if every and threshold > 0 and overlap <= threshold:
            return False
        accepted |= 2 * left < x0 + x1 < 2 * right and 2 * top < y0 + y1 < 2 * bottom and overlap >= threshold
    return accepted


@kernel
def draw_ssd_crops(
    keys: NDArray[np.uint64],
    corners: NDArray[np.float64],
    starts: NDArray[np.int64],
    thresholds: NDArray[np.float64],
    mlperf: bool,
    windows: NDArray[np.int64],
) -> None:
    """Narrow `windows` (N x 4: top, left, height, width) around `corners` (M x 4, in pixels). See `SSDCrop`."""
    for row in range(len(keys)):
        key, counter, done = keys[row], 0, starts[row] == starts[row + 1]
        top, left, height, width = windows[row, 0], windows[row, 1], windows[row, 2], windows[row, 3]
        while not done:
            option = int(uniform_at(key, counter) * (len(thresholds) + 1))
            counter, trials, done = counter + 1, 1 if mlperf else 40, option == len(thresholds)
            while trials and not done:
                across, down = 0.3 + 0.7 * uniform_at(key, counter), 0.3 + 0.7 * uniform_at(key, counter + 1)
                new_width, new_height = max(int(across * width), 1), max(int(down * height), 1)
                new_left = left + int(uniform_at(key, counter + 2) * (width - new_width))
                new_top = top + int(uniform_at(key, counter + 3) * (height - new_height))
                counter, trials = counter + 4, trials - 1
                ratio, boxes = (
                    across / down if mlperf else new_width / new_height,
                    corners[starts[row] : starts[row + 1]],
                )
                if 0.5 <= ratio <= 2 and _accepts(
                    boxes, new_top, new_left, new_height, new_width, thresholds[option], mlperf
                ):
                    windows[row, 0], windows[row, 1], windows[row, 2], windows[row, 3] = (
                        new_top,
                        new_left,
                        new_height,
                        new_width,
                    )
                    done = True
