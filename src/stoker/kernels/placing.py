"""Render the rows of a plan from a piece of their image."""

from typing import Any

import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from stoker.kernels.colour import grey_of
from stoker.kernels.compiler import kernel, subroutine
from stoker.kernels.reading import read_into
from stoker.kernels.resize import Axis, Bytes, Taps, resize_height, resize_to_planes
from stoker.kernels.turns import Box
from stoker.kernels.vectors import LANES

PLACEMENT = np.dtype(
    [
        ("needed", np.int64, 4),  # the box of the image that it depends on
        ("read", np.int64, 4),  # the same with what overhangs the image
        ("rows", np.int64, 5),  # the axes, as `resize` describes them
        ("columns", np.int64, 5),
        *((name, np.int64) for name in ("top", "left", "mirrored", "upside_down", "output")),
    ]
)
Colour = tuple[int, ...]
Style = tuple[bool, bool, Colour, Colour]  # bicubic, grey, and the fills around a window and around an image
Workspace = tuple[Taps, Taps, Bytes, Bytes, Bytes]  # two tables of taps, a canvas, a lowered image, and scratch

# Each image's box, where each image's rows start among the placements, and the rest of what `render_piece` takes.
Job = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.void], Style, Workspace, Bytes]


@intrinsic
def read_only(_: Any, array: Any) -> Any:
    """The same array under the type that Pillow's have, so that what takes it is compiled only once."""
    return array.copy(readonly=True)(array), lambda _context, _builder, _signature, values: values[0]


@kernel
def render_piece(
    piece: Bytes, top: int, left: int, placements: NDArray[np.void], style: Style, workspace: Workspace, out: Bytes
) -> bool:
    """Write each placement to its image in `out` (N x 3 x h x w). It returns False if `piece` lacks a pixel.

    `piece` is contiguous H x W x 3, and starts at `top` and `left` in its image.
    """
    cubic, grey, fill, _ = style
    row_taps, column_taps, canvas, lowered, scratch = workspace
    for placement in placements:
        needed, read = _box(placement.needed), _box(placement.read)
        pixels, y, x = piece, top, left
        if grey or needed != read or min(piece.shape[0], piece.shape[1]) < LANES:
            height, width = max(read[2] - read[0], LANES), max(read[3] - read[1], LANES)
            copy = canvas[: 3 * height * width].reshape(height, width, 3)  # which raises if it is too small
            _fill_canvas(piece, top, left, needed, read, style, copy)
            pixels, y, x = read_only(copy), read[0], read[1]
        rows, columns = _axis(placement.rows, y), _axis(placement.columns, x)

        # Pillow 13 scales such an image's height first. Each pass rounds and clips, so the order shows.
        if rows[1] - rows[2] > max(0, 2 * (columns[1] - columns[2])) and rows[4] and columns[4]:
            height, width = max(rows[4], LANES), max(read[3] - read[1], LANES)
            first = min(read[1] - x, pixels.shape[1] - width)
            lower = lowered[: 3 * height * width].reshape(height, width, 3)
            if not resize_height(pixels, rows, first, cubic, row_taps, lower):
                return False
            pixels, columns = read_only(lower), _axis(placement.columns, x + first)
            rows = (np.int64(0), rows[4], rows[4], np.int64(0), rows[4])

        image, corner, mirrored = out[placement.output], (placement.top, placement.left), placement.mirrored != 0
        if not resize_to_planes(
            pixels, rows, columns, cubic, mirrored, corner, fill, row_taps, column_taps, scratch, image
        ):
            return False
        if placement.upside_down:
            _turn_upside_down(image)
    return True


@kernel
def read_and_render(
    extents: NDArray[np.int64], widths: NDArray[np.int64], buffer: Bytes, job: Job, done: NDArray
) -> None:
    """Render images that are stored as RGB, each at a descriptor and an offset. Only their boxes' rows are read."""
    boxes, starts, placements, style, workspace, out = job
    for image in range(len(extents)):
        top, height, stride = boxes[image, 0], boxes[image, 2] - boxes[image, 0], 3 * widths[image]
        if read_into(extents[image, 0], extents[image, 1] + top * stride, height * stride, buffer, 0):
            piece = read_only(buffer[: height * stride].reshape(height, widths[image], 3))
            own_placements = placements[starts[image] : starts[image + 1]]
            done[image] = render_piece(piece, top, np.int64(0), own_placements, style, workspace, out)


@kernel
def render_kept(pixels: Bytes, offsets: NDArray[np.int64], sizes: NDArray[np.int64], job: Job) -> bool:
    """Render whole RGB images of these sizes (N x 2), which lie at these offsets in `pixels`."""
    _, starts, placements, style, workspace, out = job
    for image in range(len(offsets)):
        height, width = sizes[image, 0], sizes[image, 1]
        whole = read_only(pixels[offsets[image] : offsets[image] + 3 * height * width].reshape(height, width, 3))
        own_placements = placements[starts[image] : starts[image + 1]]
        if not render_piece(whole, np.int64(0), np.int64(0), own_placements, style, workspace, out):
            return False
    return True


@subroutine
def _box(values: NDArray[np.int64]) -> Box:
    return values[0], values[1], values[2], values[3]


@subroutine
def _axis(values: NDArray[np.int64], start: int) -> Axis:
    return values[0] - start, values[1], values[2], values[3], values[4]


@subroutine
def _fill_canvas(piece: Bytes, top: int, left: int, needed: Box, read: Box, style: Style, copy: Bytes) -> None:
    """With the box `read`, filled where it overhangs the image, and perhaps in grey."""
    (_, grey, _, fill), (height, width, _) = style, copy.shape
    source, canvas = piece.reshape(piece.size), copy.reshape(copy.size)
    for place in range(height * width if needed != read else 0):
        for channel in range(3):
            canvas[np.uint64(3 * place + channel)] = fill[channel]
    first, count = max(read[1], needed[1]), min(read[3], needed[3]) - max(read[1], needed[1])
    for y in range(max(read[0], needed[0]), min(read[2], needed[2]) if count > 0 else 0):
        row = source[3 * ((y - top) * piece.shape[1] + first - left) :]
        target = canvas[3 * ((y - read[0]) * width + first - read[1]) :]
        if grey:
            for x in range(count):
                level = grey_of(row[3 * x], row[3 * x + 1], row[3 * x + 2])
                target[3 * x] = target[3 * x + 1] = target[3 * x + 2] = level
        else:
            for place in range(3 * count):
                target[place] = row[place]


@subroutine
def _turn_upside_down(image: Bytes) -> None:
    for plane in image:
        for y in range(len(plane) // 2):
            upper, lower = plane[y], plane[len(plane) - 1 - y]
            for x in range(len(upper)):
                upper[x], lower[x] = lower[x], upper[x]
