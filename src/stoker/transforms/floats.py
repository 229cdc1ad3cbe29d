"""The two steps that most batches take, for any device.

On the host, torch needs four passes over the batch for them and kernels need one, which doubles CIFAR's speed.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker.kernels import floats


def beside(images: Tensor, values: np.ndarray) -> Tensor:
    """`values` on the device of `images`."""
    return torch.from_numpy(values).to(images.device, non_blocking=True)


def scaled(images: Tensor, scale: Sequence[float], shift: Sequence[float]) -> Tensor:
    """images * scale + shift as float32, for N x 3 x H x W images and one term for each channel."""
    terms = np.array([scale, shift], np.float32)
    if images.is_cpu and images.dtype == torch.uint8:
        planes = images.numpy().reshape(len(images), 3, -1)
        out = np.empty(planes.shape, np.float32)
        floats.scale_planes(planes, terms[0], terms[1], out)
        return torch.from_numpy(out.reshape(images.shape))
    factors, offsets = beside(images, terms.reshape(2, 3, 1, 1))
    return torch.addcmul(offsets, images, factors)


def zero_boxes(images: Tensor, boxes: NDArray[np.int64]) -> Tensor:
    """Clear one box in each float32 image, in place. `boxes` is N x 4: top, left, bottom, right; they may overhang."""
    if images.is_cpu and images.is_contiguous():
        floats.zero_boxes(images.numpy(), boxes)
        return images
    top, left, bottom, right = beside(images, boxes.T.reshape(4, -1, 1, 1, 1))
    rows = torch.arange(images.shape[2], device=images.device)[:, None]
    columns = torch.arange(images.shape[3], device=images.device)
    return images.masked_fill_(((top <= rows) & (rows < bottom)) & ((left <= columns) & (columns < right)), 0)
