"""Lead one lane through its image's scan, run by run: skip to the MCUs that are needed, and decode those to planes.

Bounds: a run starts only while the position is at most the lane's limit, which is within the file. Runs are written to
the planes only inside the area. Restarts are noted only as far as there is room, and a scan must have exactly as many
as its MCUs call for.
"""

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.bits import Bytes, U, set_word, word_at
from stoker.kernels.compiler import routine, subroutine
from stoker.kernels.jpeg.areas import PADDING, Area
from stoker.kernels.jpeg.arithmetic import inverse_dct
from stoker.kernels.jpeg.frames import GREY, Frame
from stoker.kernels.jpeg.huffman import (
    BATCH,
    BLOCKS,
    LOOKUP,
    PLACES,
    ROUTE_STARTS,
    ROUTES,
    RUN,
    Coefficients,
    Lookups,
    build_lookup,
)

FIRST_RESTART, END_OF_IMAGE = 0xD0, 0xD9

LANE = np.dtype(
    [
        *((name, np.int64) for name in ("position", "cursor", "end")),  # as `huffman` moves them
        ("area", np.int64),  # its number, or -1 while the lane is idle
        ("limit", np.int64),  # the last position that a valid run can end at
        ("mcu", np.int64),  # the first of the run, counted row by row
        ("count", np.int64),  # the run's MCUs
        ("is_needed", np.int64),  # whether they are in the area
        ("waiting", np.int64),  # the MCUs before them whose coefficients are not transformed yet
        ("dc", np.int64, 3),
    ]
)
Lane = np.record
Places = NDArray[np.int64]


@routine
def begin_scan(data: Bytes, frame: Frame, lane: Lane, lookups: Lookups, restarts: Places) -> bool:
    """Set a lane to the start of an image, whose scan loses its stuffing in `data`. False if it is not valid."""
    for table in range(2 if frame.layout == GREY else 4):
        if not build_lookup(data, frame.huffman[table], table % 2 == 0, lookups[table * LOOKUP : (table + 1) * LOOKUP]):
            return False
    end = frame.end if frame.is_indexed else _unstuff(data, frame, restarts)
    lane.position, lane.limit, lane.mcu, lane.waiting = 8 * frame.scan, 8 * end, 0, 0
    lane.dc[0] = lane.dc[1] = lane.dc[2] = 0
    return end >= 0


@subroutine
def _unstuff(data: Bytes, frame: Frame, restarts: Places) -> int:
    """Drop the zero after each 0xFF and the restart markers. Returns the new end, or -1 if the scan is not whole.

    `restarts` gets the start of each interval, and the end.
    """
    intervals = -(-frame.rows * frame.columns // frame.interval) if frame.interval else 1
    if intervals >= len(restarts):
        return -1
    source, target, end, found = frame.scan, frame.scan, frame.end, 1
    restarts[0] = target
    while source + 2 <= end:
        word = word_at(data, source)
        if source + 8 <= end and not (~word - U(0x0101010101010101)) & word & U(0x8080808080808080):
            set_word(data, target, word)
            source, target = source + 8, target + 8
            continue
        while source + 2 < end and data[U(source)] != 0xFF:
            data[U(target)] = data[U(source)]
            source, target = source + 1, target + 1
        marker = data[source + 1] if data[source] == 0xFF else 0xFF
        source += 2
        if marker == 0:
            data[target] = 0xFF
            target += 1
        elif marker == END_OF_IMAGE and found == intervals:
            restarts[found] = target
            return target
        elif marker == FIRST_RESTART + (found - 1) % 8 and found < intervals:
            restarts[found] = target
            found += 1
        else:
            return -1
    return -1


@routine
def begin_run(data: Bytes, frame: Frame, area: Area, lane: Lane, restarts: Places) -> bool:
    """Set the lane's next run. It returns False if the area is complete."""
    row, column = divmod(lane.mcu, frame.columns)
    if row < area.first_row or column >= area.end_column:
        row, column = max(row + 1, area.first_row), 0
    if row >= area.end_row:
        return False
    column = max(column, area.first_column)
    needed = row * frame.columns + column
    _jump_towards(data, frame, row, column, lane, restarts)

    lane.is_needed = lane.mcu == needed
    lane.count = min(RUN - lane.waiting, area.end_column - column if lane.is_needed else needed - lane.mcu)
    if frame.interval:
        lane.count = min(lane.count, frame.interval - lane.mcu % frame.interval)
    per_mcu = 64 * BLOCKS[frame.layout]
    lane.cursor = ROUTE_STARTS[frame.layout] + lane.waiting * per_mcu
    lane.end = lane.cursor + lane.count * per_mcu
    return True


@subroutine
def _jump_towards(data: Bytes, frame: Frame, row: int, column: int, lane: Lane, restarts: Places) -> None:
    """Go to the last restart or checkpoint up to this MCU, unless the lane is past it."""
    if frame.interval:
        number = (row * frame.columns + column) // frame.interval
        if number * frame.interval >= lane.mcu:
            lane.mcu, lane.position, lane.limit = (
                number * frame.interval,
                8 * restarts[number],
                8 * restarts[number + 1],
            )
            lane.dc[0] = lane.dc[1] = lane.dc[2] = 0
    elif frame.is_indexed:
        in_row = column // frame.spacing
        mcu = row * frame.columns + in_row * frame.spacing
        if mcu > lane.mcu:
            checkpoint = word_at(data, frame.checkpoints + 8 * (row * -(-frame.columns // frame.spacing) + in_row))
            lane.mcu, lane.position = mcu, min(8 * frame.scan + np.int64(checkpoint >> U(36)), lane.limit)
            for component in range(3):
                lane.dc[component] = np.int64(checkpoint >> U(24 - 12 * component) & U(0xFFF)) - 1024


@routine
def end_run(data: Bytes, frame: Frame, area: Area, lane: Lane, coefficients: Coefficients, planes: Bytes) -> bool:
    """Take in the run that the lane has decoded. It returns False if the scan is damaged."""
    if lane.position > lane.limit or coefficients[-1]:
        return False
    _add_up_dc(frame, lane, coefficients)
    row, column = divmod(lane.mcu, frame.columns)
    first_column = column - lane.waiting
    lane.mcu += lane.count
    if not lane.is_needed:
        for place in range(BLOCKS[frame.layout] * BATCH):
            coefficients[U(place)] = 0
        return True
    lane.waiting += lane.count
    if lane.waiting < RUN and column + lane.count < area.end_column:
        return True
    lane.waiting = 0
    return _transform(data, frame, area, row - area.first_row, first_column - area.first_column, coefficients, planes)


@subroutine
def _add_up_dc(frame: Frame, lane: Lane, coefficients: Coefficients) -> None:
    """A block's first coefficient is coded as its difference from the one before of its component."""
    blocks, luma_blocks = BLOCKS[frame.layout], frame.across * frame.down
    luma, blue, red = lane.dc[0], lane.dc[1], lane.dc[2]
    for mcu in range(PLACES + lane.end - 64 * blocks * lane.count, PLACES + lane.end, 64 * blocks):
        for block in range(luma_blocks):
            luma = _added(coefficients, mcu + 64 * block, luma)
        if blocks > 1:
            blue = _added(coefficients, mcu + 64 * luma_blocks, blue)
            red = _added(coefficients, mcu + 64 * luma_blocks + 64, red)
    lane.dc[0], lane.dc[1], lane.dc[2] = luma, blue, red


@subroutine
def _added(coefficients: Coefficients, route: int, before: int) -> int:
    place = U(ROUTES[U(route)])
    total = before + coefficients[place]
    coefficients[place] = total
    return total


@subroutine
def _transform(
    data: Bytes, frame: Frame, area: Area, row: int, column: int, coefficients: Coefficients, planes: Bytes
) -> bool:
    """`row` and `column` are those of the first MCU, within the area."""
    luma_batches, is_safe = frame.across * frame.down, True
    for batch in range(BLOCKS[frame.layout]):
        component = max(batch - luma_batches + 1, 0)
        if component:
            stride = area.colour_stride
            at = (area.blue if component == 1 else area.red) + 8 * (row * stride + column)
        else:
            stride, (y, x) = area.luma_stride, divmod(batch, frame.across)
            at = PADDING + 8 * ((row * frame.down + y) * stride + column * frame.across + x * RUN)
        is_safe &= inverse_dct(coefficients, batch * BATCH, data, frame.quantization[component], planes, at, stride)
    return is_safe
