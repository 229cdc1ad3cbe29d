"""Carry out a plan on decoded images, or on just the pieces of them that it needs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.errors import ConfigError
from stoker.kernels.colour import make_grey
from stoker.kernels.crop import copy_in_tiles
from stoker.kernels.placing import PLACEMENT, Job, Placements, Workspace, render_piece, resolve
from stoker.kernels.resize import scratch_size, taps_width
from stoker.kernels.turns import Box
from stoker.kernels.vectors import LANES
from stoker.plans import Plan

_NO_BOX = np.array([2**62, 2**62, 0, 0])
_AS_BYTES = np.dtype((np.void, PLACEMENT.itemsize))  # NumPy would copy records field by field


class Piece(NamedTuple):
    """An H x W x 3 view of a part of an image, and where in the image it starts."""

    pixels: NDArray[np.uint8]
    top: int = 0
    left: int = 0

    def cut(self, box: Box) -> NDArray[np.uint8]:
        top, left, bottom, right = box
        return self.pixels[top - self.top : bottom - self.top, left - self.left : right - self.left]


class Painting(NamedTuple):
    """A plan, and its outputs: contiguous N x 3 x H x W, RGB."""

    plan: Plan
    out: NDArray[np.uint8]


class Rendering:
    """Plans for the same images, as the kernels take them. Each image needs at least one row.

    Attributes:
        boxes: for each image, the box that its rows depend on. It is inside the image and never empty.
        starts: where each image's rows begin among `placements`, and where the last end.
    """

    def __init__(self, *paintings: Painting, grey: bool = False) -> None:
        self._paintings, self._grey = paintings, grey  # the placements hold their outputs' addresses
        placements = np.zeros(sum(len(plan.images) for plan, _ in paintings), PLACEMENT)
        first = 0
        for plan, out in paintings:
            _describe(plan, out, placements[first : first + len(plan.images)])
            first += len(plan.images)
        order = placements["image"].argsort(kind="stable")
        self.placements = placements.view(_AS_BYTES)[order].view(PLACEMENT)
        images = self.placements["image"]
        self.starts = images.searchsorted(np.arange(images[-1] + 2))
        self.boxes = np.tile(_NO_BOX, (images[-1] + 1, 1))
        fits, self._reach, self._read_area, self._read_side, *self._window = resolve(self.placements, self.boxes)
        if not fits:
            raise ConfigError("The geometry leaves images of different sizes. End it with a crop of a given size.")
        self._workspace: Workspace | None = None
        self._side = 0

    def workspace(self, side: int) -> Workspace:
        """Room for rendering from any piece whose sides are at most `side`."""
        if self._workspace is None or side > self._side:
            height, width = self._window
            self._side = max(side, self._read_side, height, width)
            taps = np.empty((2, max(height, width), taps_width(self._reach)), np.int32)
            canvas = np.empty(3 * self._read_area, np.uint8)
            lowered = np.empty(3 * max(height, LANES) * self._read_side, np.uint8)
            scratch = np.empty(scratch_size((self._side, self._side), width), np.uint8)
            self._workspace = taps[0], taps[1], canvas, lowered, scratch
        return self._workspace

    def job(self, side: int) -> Job:
        """All that a kernel needs to render many images, from pieces whose sides are at most `side`."""
        return self.boxes, self.starts, self.placements, self._grey, self.workspace(side)

    def box(self, image: int) -> Box:
        top, left, bottom, right = self.boxes[image].tolist()
        return top, left, bottom, right

    def render(self, image: int, piece: Piece) -> None:
        """Write an image's rows to their outputs. `piece` must hold the image's box."""
        if not piece.pixels.flags.c_contiguous:
            box = self.box(image)
            piece = Piece(_contiguous(piece.cut(box)), box[0], box[1])
        pixels = piece.pixels.view()
        pixels.flags.writeable = False  # as Pillow's are, so that the kernels are compiled once
        placements = self.placements[self.starts[image] : self.starts[image + 1]]
        complete = render_piece(
            pixels, piece.top, piece.left, placements, self._grey, self.workspace(max(pixels.shape))
        )
        assert complete


def _describe(plan: Plan, out: NDArray[np.uint8], placements: Placements) -> None:
    assert out.flags.c_contiguous
    assert out.shape[1] == 3
    placements["image"], placements["image_size"] = plan.images, plan.image_sizes
    placements["address"] = (out.ctypes.data + np.arange(len(out)) * out[0].size)[plan.outputs]
    placements["output_size"], placements["place"] = out.shape[2:], plan.places
    placements["region"], placements["size"], placements["window"] = plan.regions, plan.sizes, plan.windows
    placements["is_flipped"][:, 0], placements["is_flipped"][:, 1] = plan.upside_down, plan.mirrored
    placements["is_cubic"], placements["is_reflected"] = plan.is_cubic, plan.is_reflected
    placements["fill"], placements["region_fill"] = plan.fills, plan.region_fills


def _contiguous(view: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if view.strides[1:] == (3, 1):
        return view.copy()
    view.flags.writeable = False
    pixels = np.empty(view.shape, np.uint8)
    copy_in_tiles(view, pixels, 0, 0)
    return pixels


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
    plan = Plan.stretching(np.array([pixels.shape[:2]]), size, interpolation)
    out = np.empty((3, *size), np.uint8)
    Rendering(Painting(plan, out[None])).render(0, Piece(pixels))
    return out
