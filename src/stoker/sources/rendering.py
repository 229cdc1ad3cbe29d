"""Carry out a window on one decoded image."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import interpolate

from stoker.errors import ConfigError
from stoker.kernels.crop import copy_in_tiles, copy_interleaved_window
from stoker.windows import Windows

FILTER_REACH = 3  # output pixels; the bicubic filter's is 2


def rows_needed(windows: Windows, row: int) -> int:
    """How many of an image's rows, from the top, its window depends on."""
    bottom = int(windows.top[row] + windows.height[row])
    if windows.resizing is None:
        return bottom
    top, _, height, _ = windows.resizing.regions[row].tolist()
    scale = height / int(windows.resizing.sizes[row, 0])
    return top + min(height, math.ceil(bottom * scale + FILTER_REACH * max(scale, 1)))


def render(image: NDArray[np.uint8], windows: Windows, row: int, out: NDArray[np.uint8]) -> None:
    """Write window number `row` of an H x W x 3 image, which may be any view, to `out` (3 x h x w)."""
    if (windows.height[row], windows.width[row]) != out.shape[1:]:
        raise ConfigError("The geometry leaves images of different sizes. End it with a crop of a given size.")
    if windows.resizing is None:
        image = np.require(image, requirements=("C", "W"))
    else:
        region = _region(image, windows.resizing.regions[row].tolist(), windows.resizing.fill)
        image = _resized(region, windows.resizing.sizes[row].tolist(), windows.resizing.interpolation)
    scratch, fill = np.empty((3, *image.shape[:2]), np.uint8), np.array(windows.fill, np.uint8)
    copy_interleaved_window(image, windows.top[row], windows.left[row], windows.mirrored[row], fill, scratch, out)


def turn_upside_down(images: NDArray[np.uint8], windows: Windows) -> None:
    """The last step of a read, in place on N x 3 x H x W."""
    if windows.upside_down is not None:
        images[windows.upside_down] = images[windows.upside_down, :, ::-1]


def _region(image: NDArray[np.uint8], region: list[int], fill: tuple[int, ...]) -> NDArray[np.uint8]:
    top, left, height, width = region
    inside = image[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if inside.shape[:2] == (height, width):
        return inside
    canvas = np.empty((height, width, 3), np.uint8)
    canvas[:] = np.tile(np.array(fill, np.uint8), (width, 1))
    canvas[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
    return canvas


def _resized(view: NDArray[np.uint8], size: list[int], interpolation: str) -> NDArray[np.uint8]:
    if view.strides[1:] == (3, 1) and view.strides[0] > 0:
        region = np.require(view, requirements=("C", "W"))
    else:
        region = np.empty(view.shape, np.uint8)
        copy_in_tiles(view, region)
    # torch is fastest with the channels last, which it tells from all four strides: region[None] would give one of 0.
    batch = torch.from_numpy(region.reshape(1, *region.shape).transpose(0, 3, 1, 2))
    (height, width, _), (new_height, new_width) = region.shape, size
    if interpolation == "bicubic" and height - new_height > max(0, 2 * (width - new_width)):
        # Pillow 13 scales such an image's height first. Each pass clips its overshoot, so the order shows at edges.
        batch = interpolate(batch, [new_height, width], mode=interpolation, antialias=True)
    resized = interpolate(batch, size, mode=interpolation, antialias=True)
    return np.ascontiguousarray(resized.numpy()[0].transpose(1, 2, 0))
