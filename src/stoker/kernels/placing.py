"""Render the rows of a plan from a piece of their image."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from stoker.kernels.colour import grey_of
from stoker.kernels.compiler import brief_kernel, kernel, subroutine
from stoker.kernels.crop import reflect_around
from stoker.kernels.reading import read_into
from stoker.kernels.resize import Axis, Bytes, Taps, resize_height, resize_to_planes
from stoker.kernels.runs import fill_run
from stoker.kernels.turns import Box
from stoker.kernels.vectors import LANES

# Each pair has the vertical axis first. A row of a plan gives the first part, and `resolve` the rest.
PLACEMENT = np.dtype(
    [
        *((name, np.int64) for name in ("image", "address", "is_cubic", "is_reflected")),
        *((name, np.int64, 2) for name in ("image_size", "size", "place", "is_flipped", "output_size")),
        *((name, np.int64, 4) for name in ("region", "window")),
        *((name, np.int64, 3) for name in ("fill", "region_fill")),
        ("needed", np.int64, 4),  # the box of the image that it depends on
        ("read", np.int64, 4),  # the same with what overhangs the image
        ("rows", np.int64, 5),  # the axes, as `resize` describes them
        ("columns", np.int64, 5),
        ("corner", np.int64, 2),  # in the output, of the pixels that are not fill
    ]
)
Placements = NDArray[np.void]
Workspace = tuple[Taps, Taps, Bytes, Bytes, Bytes]  # two tables of taps, a canvas, a lowered image, and scratch

# Each image's box, where each image's rows start among the placements, and the rest of what `render_piece` takes.
Job = tuple[NDArray[np.int64], NDArray[np.int64], Placements, bool, Workspace]


@intrinsic
def _planes_at(_: Any, address: Any, height: Any, width: Any) -> Any:
    """The 3 x H x W bytes at an address. Numba's `carray` needs the reference counts that the kernels do without."""
    planes = types.Array(types.uint8, 3, "C")

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        array, (start, rows, columns) = context.make_array(planes)(context, builder), values
        shape, strides = [rows.type(3), rows, columns], [builder.mul(rows, columns), columns, rows.type(1)]
        data = builder.inttoptr(start, array.data.type)
        context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=rows.type(1), meminfo=None)
        return array._getvalue()

    return planes(types.int64, types.int64, types.int64), generate


@intrinsic
def read_only(_: Any, array: Any) -> Any:
    """The same array under the type that Pillow's have, so that what takes it is compiled only once."""
    return array.copy(readonly=True)(array), lambda _context, _builder, _signature, values: values[0]


@brief_kernel
def resolve(placements: Placements, boxes: NDArray[np.int64]) -> tuple[bool, float, int, int, int, int]:
    """Complete the placements, and widen each image's box in `boxes` to hold what they need.

    Returns:
        Whether all windows are inside their outputs. Then the largest reach of a filter, area and side of what is read,
        and height and width of a window.
    """
    fits, widest_reach, area, side, height, width = True, 0.0, 0, 0, 0, 0
    for placement in placements:
        box, needed, read = boxes[placement.image], placement.needed, placement.read
        for axis in range(2):
            origin, length, size = placement.region[axis], placement.region[axis + 2], placement.size[axis]
            start, extent, place = placement.window[axis], placement.window[axis + 2], placement.place[axis]
            fits &= 0 <= place <= place + extent <= placement.output_size[axis] and size > 0 and length > 0
            first = min(max(start, 0), size)
            count = min(max(start + extent, 0), size) - first
            margin = min(max(first - start, 0), extent - count)
            placement.corner[axis] = place + (extent - count - margin if placement.is_flipped[axis] else margin)
            described = placement.columns if axis else placement.rows
            described[0], described[1], described[2], described[3], described[4] = origin, length, size, first, count

            scale = length / size
            reach = (1 + placement.is_cubic) * max(scale, 1.0)
            read[axis] = origin + int(max(first * scale - reach - 1, 0.0))
            read[axis + 2] = origin + int(min((first + count) * scale + reach + 1, length))
            needed[axis] = min(max(read[axis], 0), placement.image_size[axis] - 1)
            needed[axis + 2] = min(max(read[axis + 2], needed[axis] + 1), placement.image_size[axis])
            box[axis], box[axis + 2] = min(box[axis], needed[axis]), max(box[axis + 2], needed[axis + 2])
            widest_reach = max(widest_reach, reach)
        rows, columns = max(read[2] - read[0], LANES), max(read[3] - read[1], LANES)
        area, side = max(area, rows * columns), max(side, rows, columns)
        height, width = max(height, placement.window[2]), max(width, placement.window[3])
    return fits, widest_reach, area, side, height, width


@kernel
def render_piece(piece: Bytes, top: int, left: int, placements: Placements, grey: bool, workspace: Workspace) -> bool:
    """Write each placement to its output, which is 3 x h x w at its address. It returns False if `piece` lacks a pixel.

    `piece` is contiguous H x W x 3, and starts at `top` and `left` in its image.
    """
    row_taps, column_taps, canvas, lowered, scratch = workspace
    for placement in placements:
        out = _planes_at(placement.address, placement.output_size[0], placement.output_size[1])
        corner, cubic = (placement.corner[0], placement.corner[1]), placement.is_cubic != 0
        covered = corner[0], corner[1], corner[0] + placement.rows[4], corner[1] + placement.columns[4]
        place, extent = placement.place, placement.window[2:]
        window = place[0], place[1], place[0] + extent[0], place[1] + extent[1]
        _fill_around(out, covered, window, placement.fill)
        if not (placement.rows[4] and placement.columns[4]):
            continue

        needed, read = _box(placement.needed), _box(placement.read)
        pixels, y, x = piece, top, left
        if grey or needed != read or min(piece.shape[0], piece.shape[1]) < LANES:
            height, width = max(read[2] - read[0], LANES), max(read[3] - read[1], LANES)
            copy = canvas[: 3 * height * width].reshape(height, width, 3)  # which raises if it is too small
            _fill_canvas(piece, top, left, needed, read, grey, placement.region_fill, copy)
            pixels, y, x = read_only(copy), read[0], read[1]
        rows, columns = _axis(placement.rows, y), _axis(placement.columns, x)

        # Pillow 13 scales such an image's height first. Each pass rounds and clips, so the order shows.
        if rows[1] - rows[2] > max(0, 2 * (columns[1] - columns[2])):
            height, width = max(rows[4], LANES), max(read[3] - read[1], LANES)
            first = min(read[1] - x, pixels.shape[1] - width)
            lower = lowered[: 3 * height * width].reshape(height, width, 3)
            if not resize_height(pixels, rows, first, cubic, row_taps, lower):
                return False
            pixels, columns = read_only(lower), _axis(placement.columns, x + first)
            rows = (np.int64(0), rows[4], rows[4], np.int64(0), rows[4])

        flips = placement.is_flipped[0] != 0, placement.is_flipped[1] != 0
        if not resize_to_planes(pixels, rows, columns, cubic, flips, corner, row_taps, column_taps, scratch, out):
            return False
        if placement.is_reflected:
            reflect_around(out, covered, window)
    return True


@kernel
def read_and_render(
    extents: NDArray[np.int64], widths: NDArray[np.int64], buffer: Bytes, job: Job, done: NDArray
) -> None:
    """Render images that are stored as RGB, each at a descriptor and an offset. Only their boxes' rows are read."""
    boxes, starts, placements, grey, workspace = job
    for image in range(len(extents)):
        top, height, stride = boxes[image, 0], boxes[image, 2] - boxes[image, 0], 3 * widths[image]
        if read_into(extents[image, 0], extents[image, 1] + top * stride, height * stride, buffer, 0):
            piece = read_only(buffer[: height * stride].reshape(height, widths[image], 3))
            own_placements = placements[starts[image] : starts[image + 1]]
            done[image] = render_piece(piece, top, np.int64(0), own_placements, grey, workspace)


@kernel
def render_kept(pixels: Bytes, offsets: NDArray[np.int64], sizes: NDArray[np.int64], job: Job) -> bool:
    """Render whole RGB images of these sizes (N x 2), which lie at these offsets in `pixels`."""
    _, starts, placements, grey, workspace = job
    for image in range(len(offsets)):
        height, width = sizes[image, 0], sizes[image, 1]
        whole = read_only(pixels[offsets[image] : offsets[image] + 3 * height * width].reshape(height, width, 3))
        own_placements = placements[starts[image] : starts[image + 1]]
        if not render_piece(whole, np.int64(0), np.int64(0), own_placements, grey, workspace):
            return False
    return True


@kernel
def render_planar(images: Bytes, ids: NDArray[np.int64], piece: Bytes, job: Job) -> bool:
    """Render `images[ids]`, which are 3 x H x W. `piece` is room for one as H x W x 3."""
    _, starts, placements, grey, workspace = job
    values, area = piece.reshape(piece.size), piece.shape[0] * piece.shape[1]
    for image in range(len(ids)):
        planes = images[ids[image]].reshape(3, area)
        red, green, blue = planes[0], planes[1], planes[2]
        for at in range(area):
            values[3 * at], values[3 * at + 1], values[3 * at + 2] = red[at], green[at], blue[at]
        own_placements = placements[starts[image] : starts[image + 1]]
        if not render_piece(read_only(piece), np.int64(0), np.int64(0), own_placements, grey, workspace):
            return False
    return True


@subroutine
def _box(values: NDArray[np.int64]) -> Box:
    return values[0], values[1], values[2], values[3]


@subroutine
def _axis(values: NDArray[np.int64], start: int) -> Axis:
    return values[0] - start, values[1], values[2], values[3], values[4]


@subroutine
def _fill_canvas(
    piece: Bytes, top: int, left: int, needed: Box, read: Box, grey: bool, fill: NDArray[np.int64], copy: Bytes
) -> None:
    """With the box `read`, filled where it overhangs the image, and perhaps in grey."""
    height, width, _ = copy.shape
    red, green, blue = np.uint8(fill[0]), np.uint8(fill[1]), np.uint8(fill[2])
    source, canvas = piece.reshape(piece.size), copy.reshape(copy.size)
    for place in range(height * width if needed != read else 0):
        canvas[3 * place], canvas[3 * place + 1], canvas[3 * place + 2] = red, green, blue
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
def _fill_around(out: Bytes, covered: Box, window: Box, fill: NDArray[np.int64]) -> None:
    (_, height, width), target = out.shape, out.reshape(out.size)
    for channel in range(3 if covered != window else 0):
        level = np.uint8(fill[channel])
        for y in range(window[0], window[2]):
            at = (channel * height + y) * width
            if covered[0] <= y < covered[2]:
                fill_run(target, at + window[1], covered[1] - window[1], level)
                fill_run(target, at + covered[3], window[3] - covered[3], level)
            else:
                fill_run(target, at + window[1], window[3] - window[1], level)
