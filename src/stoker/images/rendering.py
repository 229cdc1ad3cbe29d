"""Carry out a plan on decoded images, or on just the pieces of them that it needs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.errors import ConfigError
from stoker.kernels.colour import make_grey
from stoker.kernels.crop import copy_in_tiles
from stoker.kernels.resize import Axis, resize_height, resize_to_planes, scratch_size, taps_width
from stoker.kernels.vectors import LANES
from stoker.plans import Plan

Box = tuple[int, int, int, int]  # top, left, bottom, right, the last two exclusive


class Piece(NamedTuple):
    """An H x W x 3 view of a part of an image, and where in the image it starts."""

    pixels: NDArray[np.uint8]
    top: int = 0
    left: int = 0

    def cut(self, box: Box) -> NDArray[np.uint8]:
        top, left, bottom, right = box
        return self.pixels[top - self.top : bottom - self.top, left - self.left : right - self.left]


class Rendering:
    """The rows of a plan, each to be written to 3 x `size`.

    Attributes:
        needed: for each row, the box of its image that it depends on. It is inside the image and never empty.
    """

    def __init__(self, plan: Plan, size: tuple[int, ...]) -> None:
        corners, extents = np.hsplit(plan.windows, 2)
        if (extents != size).any():
            raise ConfigError("The geometry leaves images of different sizes. End it with a crop of a given size.")
        origins, lengths = np.hsplit(plan.regions, 2)
        firsts = corners.clip(0, plan.sizes)
        counts = (corners + extents).clip(0, plan.sizes) - firsts
        places = firsts - corners
        places[:, 1] = np.where(plan.mirrored, size[1] - counts[:, 1] - places[:, 1], places[:, 1])
        self._cubic, self._fills = plan.interpolation == "bicubic", (plan.fill, plan.region_fill)
        scales, sizes = lengths / plan.sizes, plan.image_sizes
        reach = (1 + self._cubic) * np.maximum(scales, 1) + 1
        near = origins + np.maximum(firsts * scales - reach, 0).astype(np.int64)
        far = origins + np.minimum((firsts + counts) * scales + reach, lengths).astype(np.int64)
        inside = near.clip(0, sizes - 1)
        self.needed: list[Box] = np.column_stack([inside, far.clip(inside + 1, sizes)]).tolist()
        self._read: list[Box] = np.column_stack([near, far]).tolist()
        self._axes = np.stack([origins, lengths, plan.sizes, firsts, counts], 2).tolist()
        self._places, self._mirrored = places.tolist(), plan.mirrored.tolist()
        self._upside_down = plan.upside_down.tolist()

    def render(self, row: int, piece: Piece, out: NDArray[np.uint8]) -> None:
        """`piece` must hold `needed[row]`."""
        piece, ((y, *down), (x, *across)) = self._for_kernels(row, piece), self._axes[row]
        pixels, rows, columns = piece.pixels.view(), (y - piece.top, *down), (x - piece.left, *across)
        pixels.flags.writeable = False  # as a pack's are, so that the kernels are compiled once
        # Pillow 13 scales such an image's height first. Each pass rounds and clips, so the order shows.
        if rows[1] - rows[2] > max(0, 2 * (columns[1] - columns[2])) and rows[4] and columns[4]:
            width = max(self._read[row][3] - self._read[row][1], LANES)
            left = min(self._read[row][1] - piece.left, pixels.shape[1] - width)
            lower = np.empty((max(rows[4], LANES), width, 3), np.uint8)
            complete = resize_height(pixels, rows, left, self._cubic, self._taps(rows), lower)
            assert complete
            lower.flags.writeable = False
            pixels, rows, columns = lower, (0, rows[4], rows[4], 0, rows[4]), (columns[0] - left, *across)
        scratch = self._taps(rows), self._taps(columns), np.empty(scratch_size(pixels.shape, columns[4]), np.uint8)
        corner, mirrored = tuple(self._places[row]), self._mirrored[row]
        complete = resize_to_planes(pixels, rows, columns, self._cubic, mirrored, corner, self._fills[0], *scratch, out)
        assert complete
        if self._upside_down[row]:
            out[:] = out[:, ::-1]

    def _taps(self, axis: Axis) -> NDArray[np.int32]:
        return np.empty((axis[4], taps_width(axis, self._cubic)), np.int32)

    def _for_kernels(self, row: int, piece: Piece) -> Piece:
        """Contiguous, large enough for their vectors, and filled where the region overhangs the image."""
        needed, read, pixels = self.needed[row], self._read[row], piece.pixels
        if needed == read and pixels.flags.c_contiguous and min(pixels.shape[:2]) >= LANES:
            return piece
        top, left, bottom, right = read
        canvas = Piece(np.empty((max(bottom - top, LANES), max(right - left, LANES), 3), np.uint8), top, left)
        if needed != read:
            canvas.pixels[:] = np.tile(np.array(self._fills[1], np.uint8), (canvas.pixels.shape[1], 1))
        shared = max(top, needed[0]), max(left, needed[1]), min(bottom, needed[2]), min(right, needed[3])
        if shared[0] < shared[2] and shared[1] < shared[3]:
            if pixels.strides[1:] == (3, 1):
                canvas.cut(shared)[:] = piece.cut(shared)
            else:
                copy_in_tiles(piece.cut(shared), canvas.pixels, shared[0] - top, shared[1] - left)
        return canvas


def to_grey(images: NDArray[np.uint8]) -> None:
    """Give all channels of contiguous N x 3 x H x W the grey of Pillow's `convert("L")`, in place."""
    make_grey(images.reshape(len(images), 3, -1))


def grey_image(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A copy of H x W x 3 in the same grey."""
    grey = np.array(pixels, order="C")
    make_grey(grey.reshape(1, -1, 3).transpose(0, 2, 1))
    return grey


def resized(pixels: NDArray[np.uint8], size: tuple[int, int], interpolation: str) -> NDArray[np.uint8]:
    """A whole H x W x 3 image as 3 x `size`."""
    sizes, out = np.array([pixels.shape[:2]]), np.empty((3, *size), np.uint8)
    plan = Plan.whole(sizes)
    plan.resize(plan.windows, np.array([size]), interpolation)
    Rendering(plan, size).render(0, Piece(pixels), out)
    return out
