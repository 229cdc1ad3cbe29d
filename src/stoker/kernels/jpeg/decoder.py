"""Decode a group of JPEGs on the lanes, and render each as soon as it is complete."""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.bits import Bytes
from stoker.kernels.borders import copy_run
from stoker.kernels.compiler import kernel, routine
from stoker.kernels.jpeg.areas import Area, Areas, planes_to_rgb
from stoker.kernels.jpeg.frames import Frame, Frames
from stoker.kernels.jpeg.huffman import (
    LANE_COEFFICIENTS,
    LANE_LOOKUPS,
    Coefficients,
    Lanes,
    Lookups,
    decode_until_a_run_ends,
)
from stoker.kernels.jpeg.scans import Places, begin_run, begin_scan, end_run
from stoker.kernels.placing import Job, read_only, render_piece
from stoker.kernels.turns import turn_of, turn_upright
from stoker.kernels.vectors import LANES

# All but the last two have a part for each lane. `planes` has a row for each lane that is to be used.
Scratch = tuple[Lanes, Lookups, Coefficients, Places, Bytes, Bytes, Bytes]
# An array that gets each image's whole box as RGB, and the offsets in it. Both are empty if nothing is kept.
Keeping = tuple[Bytes, NDArray[np.int64]]


@kernel
def decode_and_render(
    data: Bytes, frames: Frames, areas: Areas, scratch: Scratch, job: Job, keeping: Keeping, done: NDArray
) -> None:
    """Render the images of `areas`, and set `done` for each that was valid. Their scans in `data` are overwritten."""
    lanes, lookups, coefficients, restarts, planes, canvas, upright = scratch
    for lane in lanes:
        lane.area, lane.cursor, lane.end = -1, 0, 0
    begun, is_busy = 0, True
    while is_busy:
        is_busy = False
        for number in range(len(planes)):
            lane, own = lanes[number], coefficients[number * LANE_COEFFICIENTS : (number + 1) * LANE_COEFFICIENTS]
            while lane.cursor == lane.end and (lane.area >= 0 or begun < len(areas)):
                is_new = lane.area < 0
                if is_new:
                    lane.area, begun = begun, begun + 1
                area = areas[lane.area]
                frame = frames[area.image]
                if is_new:
                    own[:] = 0
                    is_valid = begin_scan(data, frame, lane, lookups[number * LANE_LOOKUPS :], restarts[number])
                    is_valid &= area.plane_bytes <= planes.shape[1]
                else:
                    is_valid = end_run(data, frame, area, lane, own, planes[number])
                if not (is_valid and begin_run(data, frame, area, lane, restarts[number])):
                    done[area.image] = is_valid and _render(planes[number], frame, area, canvas, upright, job, keeping)
                    lane.area = -1
            is_busy |= lane.area >= 0
        if is_busy:
            decode_until_a_run_ends(data, lookups, coefficients, lanes)


@routine
def _render(planes: Bytes, frame: Frame, area: Area, canvas: Bytes, upright: Bytes, job: Job, keeping: Keeping) -> bool:
    boxes, starts, placements, grey, workspace = job
    height, width = area.canvas_height, area.canvas_width
    piece = canvas[: 3 * height * width].reshape(height, width, 3)  # which raises if it is too small
    planes_to_rgb(planes, frame, area, canvas)
    top, left = area.top, area.canvas_left
    if area.orientation != 1:
        stored = area.bottom - top, area.right - area.left
        size = (stored[1], stored[0]) if turn_of(area.orientation)[0] else stored
        height, width = max(size[0], LANES), max(size[1], LANES)
        piece = upright[: 3 * height * width].reshape(height, width, 3)
        turn_upright(canvas[3 * (area.left - left) :], 3 * area.canvas_width, size, area.orientation, piece)
        top, left = boxes[area.image, 0], boxes[area.image, 1]
    kept, offsets = keeping
    if len(offsets):
        row_bytes = 3 * boxes[area.image, 3]  # the box is the whole image
        for y in range(boxes[area.image, 2]):
            copy_run(piece[y].reshape(3 * width), kept[offsets[area.image] + y * row_bytes :], row_bytes)
    own_placements = placements[starts[area.image] : starts[area.image + 1]]
    return render_piece(read_only(piece), top, left, own_placements, grey, workspace)
