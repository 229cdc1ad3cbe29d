"""Carry out a plan on decoded images, or on just the pieces of them that it needs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.errors import ConfigError
from stoker.kernels.colour import make_grey
from stoker.kernels.crop import copy_in_tiles
from stoker.kernels.placing import PLACEMENT, Job, Workspace, render_piece
from stoker.kernels.resize import scratch_size, taps_width
from stoker.kernels.turns import Box
from stoker.kernels.vectors import LANES
from stoker.plans import Plan


class Piece(NamedTuple):
    """An H x W x 3 view of a part of an image, and where in the image it starts."""

    pixels: NDArray[np.uint8]
    top: int = 0
    left: int = 0

    def cut(self, box: Box) -> NDArray[np.uint8]:
        top, left, bottom, right = box
        return self.pixels[top - self.top : bottom - self.top, left - self.left : right - self.left]


class Rendering:
    """A plan as the kernels take it, for outputs of 3 x `size`.

    Attributes:
        boxes: for each image, the box that its rows depend on. It is inside the image and never empty.
        starts: where each image's rows begin among `placements`, and where the last end.
    """

    def __init__(self, plan: Plan, size: tuple[int, ...], *, grey: bool = False) -> None:
        windows = plan.windows
        corners, extents = windows[:, :2], windows[:, 2:]
        if (extents != size).any():
            raise ConfigError("The geometry leaves images of different sizes. End it with a crop of a given size.")
        origins, lengths = plan.regions[:, :2], plan.regions[:, 2:]
        firsts = corners.clip(0, plan.sizes)
        counts = (corners + extents).clip(0, plan.sizes) - firsts
        places = firsts - corners
        places[:, 1] = np.where(plan.mirrored, size[1] - counts[:, 1] - places[:, 1], places[:, 1])
        cubic, scales = plan.interpolation == "bicubic", lengths / plan.sizes
        reach = (1 + cubic) * np.maximum(scales, 1) + 1
        near = origins + np.maximum(firsts * scales - reach, 0).astype(np.int64)
        far = origins + np.minimum((firsts + counts) * scales + reach, lengths).astype(np.int64)
        near_inside = near.clip(0, plan.image_sizes - 1)
        far_inside = far.clip(near_inside + 1, plan.image_sizes)

        axes = np.stack([origins, lengths, plan.sizes, firsts, counts], 2).reshape(-1, 10)
        columns = [near_inside, far_inside, near, far, axes, places, plan.mirrored, plan.upside_down, plan.outputs]
        self.placements = np.column_stack(columns).view(PLACEMENT)[:, 0]
        self.starts = plan.images.searchsorted(np.arange(plan.images[-1] + 2))
        self.boxes = np.hstack(
            [np.minimum.reduceat(near_inside, self.starts[:-1]), np.maximum.reduceat(far_inside, self.starts[:-1])]
        )
        self.style = cubic, grey, tuple(plan.fill), tuple(plan.region_fill)
        self._size, self._largest_scale = size, scales.max()
        self._canvases = np.maximum(far - near, LANES)
        self._workspace: Workspace | None = None
        self._side = 0

    def workspace(self, side: int) -> Workspace:
        """Room for rendering from any piece whose sides are at most `side`."""
        if self._workspace is None or side > self._side:
            self._side = max(side, int(self._canvases.max()), *self._size)
            taps = np.empty((2, max(self._size), taps_width(self._largest_scale, self.style[0])), np.int32)
            canvas = np.empty(3 * self._canvases.prod(1).max(), np.uint8)
            lowered = np.empty(3 * max(self._size[0], LANES) * self._canvases[:, 1].max(), np.uint8)
            scratch = np.empty(scratch_size((self._side, self._side), self._size[1]), np.uint8)
            self._workspace = taps[0], taps[1], canvas, lowered, scratch
        return self._workspace

    def job(self, side: int, out: NDArray[np.uint8]) -> Job:
        """All that a kernel needs to render many images, from pieces whose sides are at most `side`."""
        return self.boxes, self.starts, self.placements, self.style, self.workspace(side), out

    def box(self, image: int) -> Box:
        top, left, bottom, right = self.boxes[image].tolist()
        return top, left, bottom, right

    def render(self, image: int, piece: Piece, out: NDArray[np.uint8]) -> None:
        """Write an image's rows to their outputs in `out` (N x 3 x `size`). `piece` must hold the image's box."""
        if not piece.pixels.flags.c_contiguous:
            box = self.box(image)
            piece = Piece(_contiguous(piece.cut(box)), box[0], box[1])
        pixels = piece.pixels.view()
        pixels.flags.writeable = False  # as Pillow's are, so that the kernels are compiled once
        placements, workspace = (
            self.placements[self.starts[image] : self.starts[image + 1]],
            self.workspace(max(pixels.shape)),
        )
        complete = render_piece(pixels, piece.top, piece.left, placements, self.style, workspace, out)
        assert complete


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
    sizes, out = np.array([pixels.shape[:2]]), np.empty((3, *size), np.uint8)
    plan = Plan.whole(sizes)
    plan.resize(plan.windows, np.array([size]), interpolation)
    Rendering(plan, size).render(0, Piece(pixels), out[None])
    return out
