"""The MCUs that a box needs, the planes that they are decoded into, and the RGB pixels that those give.

Bounds: `find_areas` sizes the planes for whole runs, with PADDING on both sides of each row, and the canvas for whole
vectors. The decoder refuses an image whose planes or canvas do not fit its arrays.
"""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.bits import Bytes
from stoker.kernels.compiler import brief_kernel, routine, subroutine
from stoker.kernels.jpeg.arithmetic import PIXELS, full_colour_to_rgb, grey_to_rgb, half_colour_to_rgb
from stoker.kernels.jpeg.frames import FULL_COLOUR, GREY, HALF_SIZE, Frame, Frames
from stoker.kernels.jpeg.huffman import RUN
from stoker.kernels.turns import stored_box
from stoker.kernels.vectors import LANES

PADDING = 32
HALF_WIDTH_BIASES, HALF_SIZE_BIASES = 4 | 8 << 16, 8 | 7 << 16

_FIELDS = (
    *("image", "orientation"),  # the caller sets these: the frame's number, and its EXIF orientation
    *("top", "left", "bottom", "right"),  # the box in the stored image
    *("first_row", "first_column", "end_row", "end_column"),  # the MCUs
    *("luma_stride", "colour_stride", "blue", "red", "plane_bytes"),  # the places are of each plane's first pixel
    *("canvas_left", "canvas_height", "canvas_width"),
)
AREA = np.dtype([(name, np.int64) for name in _FIELDS])
Areas = NDArray[np.void]
Area = np.record


@brief_kernel
def find_areas(frames: Frames, boxes: NDArray[np.int64], areas: Areas) -> None:
    """Fill in `areas`. `boxes` has for each frame its top, left, bottom and right as it is delivered, inside it."""
    for area in areas:
        frame, box = frames[area.image], boxes[area.image]
        box = stored_box((box[0], box[1], box[2], box[3]), frame.height, frame.width, area.orientation)
        area.top, area.left, area.bottom, area.right = box
        _find_area(frame, area)


@subroutine
def _find_area(frame: Frame, area: Area) -> None:
    mcu_height, mcu_width = 8 * frame.down, 8 * frame.across
    reach_down, reach_across = frame.down - 1, frame.across - 1  # as colour is interpolated from the next sample
    area.first_row = max(area.top - reach_down, 0) // mcu_height
    area.first_column = max(area.left - reach_across, 0) // mcu_width
    area.end_row = min(-(-(area.bottom + reach_down) // mcu_height), frame.rows)
    area.end_column = min(-(-(area.right + reach_across) // mcu_width), frame.columns)

    rows, runs = area.end_row - area.first_row, -(-(area.end_column - area.first_column) // RUN)
    area.luma_stride = runs * RUN * mcu_width + 2 * PADDING
    area.colour_stride = 0 if frame.layout == GREY else runs * RUN * 8 + 2 * PADDING
    area.blue = PADDING + rows * mcu_height * area.luma_stride
    area.red = area.blue + rows * 8 * area.colour_stride
    area.plane_bytes = area.red + rows * 8 * area.colour_stride

    area.canvas_left = area.left - area.left % 2
    area.canvas_height = max(area.bottom - area.top, LANES)  # which the resize needs
    area.canvas_width = -(-(area.right - area.canvas_left) // PIXELS) * PIXELS


@routine
def planes_to_rgb(planes: Bytes, frame: Frame, area: Area, canvas: Bytes) -> None:
    """Fill `canvas` (flat, height x width x 3) from the box's top and `canvas_left` on."""
    top, left = area.first_row * 8 * frame.down, area.first_column * 8 * frame.across
    if frame.across == 2:
        _repeat_edges(planes, frame, area)
    last_colour_row, to_red = (frame.height - 1) // frame.down, area.red - area.blue
    width, colour_stride = area.canvas_width, area.colour_stride
    for y in range(area.top, area.bottom):
        luma = PADDING + (y - top) * area.luma_stride + area.canvas_left - left
        blue = area.blue + (y - top) // frame.down * colour_stride + (area.canvas_left - left) // frame.across
        at = 3 * width * (y - area.top)
        if frame.layout == GREY:
            for x in range(0, width, PIXELS):
                grey_to_rgb(planes, luma + x, canvas, at + 3 * x)
        elif frame.layout == FULL_COLOUR:
            for x in range(0, width, PIXELS):
                full_colour_to_rgb(planes, (luma + x, blue + x, blue + to_red + x), canvas, at + 3 * x)
        else:
            to_far_row, biases = 0, HALF_WIDTH_BIASES
            if frame.layout == HALF_SIZE:
                far_row = min(max(y // 2 + (1 if y % 2 else -1), 0), last_colour_row)
                to_far_row, biases = (far_row - y // 2) * colour_stride, HALF_SIZE_BIASES
            for x in range(0, width, PIXELS):
                places = luma + x, blue + x // 2, blue + to_red + x // 2
                half_colour_to_rgb(planes, places, to_far_row, biases, canvas, at + 3 * x)


@subroutine
def _repeat_edges(planes: Bytes, frame: Frame, area: Area) -> None:
    """Beyond the image's sides, its outermost colour samples count again."""
    width = min((frame.width + 1) // 2, 8 * area.end_column) - 8 * area.first_column
    for row in range(area.blue, area.plane_bytes, area.colour_stride):
        planes[row - 1], planes[row + width] = planes[row], planes[row + width - 1]
