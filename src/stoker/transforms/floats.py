"""The primitives that float transforms are made of, each as a kernel for the host and in torch for other devices.

On the host, torch needs several passes over the batch where a kernel needs one: with kernels CIFAR loads twice as fast.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from stoker import buffers
from stoker.kernels import floats
from stoker.transforms.draws import Draws

Boxes = NDArray[np.int64]  # N x 4: top, left, bottom, right, the last two exclusive; they may overhang


def beside(images: Tensor, values: ArrayLike) -> Tensor:
    """Draws, or any array, as a tensor on the device of `images`. Floats become float32."""
    values = np.asarray(values)
    tensor = torch.from_numpy(np.array(values, np.float32 if values.dtype.kind == "f" else None, order="C"))
    return tensor.to(images.device, non_blocking=images.is_cuda)  # only CUDA is known to stage unpinned memory at once


def _suits_kernels(images: Tensor) -> bool:
    return images.is_cpu and images.is_contiguous()


def scaled(images: Tensor, scale: Sequence[float], shift: Sequence[float]) -> Tensor:
    """images * scale + shift as float32, for N x C x H x W and one term for each channel. Floats change in place."""
    count, channels = images.shape[:2]
    terms = np.array([scale[:channels], shift[:channels]], np.float32)
    if _suits_kernels(images) and images.dtype == torch.uint8:
        out = buffers.empty(images.shape, np.float32)
        floats.scale_planes(images.numpy().reshape(count, channels, -1), *terms, out.reshape(count, channels, -1))
        return torch.from_numpy(out)
    factors, offsets = beside(images, terms.reshape(2, channels, 1, 1))
    return images.float().mul_(factors).add_(offsets)


def widened(values: Tensor) -> Tensor:
    """As int64."""
    if not values.is_cpu:
        return values.long()
    out = buffers.empty(values.shape, np.int64)
    np.copyto(out, values.numpy())
    return torch.from_numpy(out)


def dequantized(images: Tensor, draws: Draws) -> Tensor:
    """From uint8 v to float32 (v + u) * 255 / 256."""
    if _suits_kernels(images):
        out = buffers.empty(images.shape, np.float32)
        floats.dequantize(images.numpy().reshape(len(images), -1), _noise_keys(draws), out.reshape(len(images), -1))
        return torch.from_numpy(out)
    return (_noise_levels(images, draws) + 0.5).div_(floats.NOISE_LEVELS).add_(images).mul_(255 / 256)


def fill_boxes(images: Tensor, boxes: Boxes, value: float) -> Tensor:
    """Set one box of each float32 image to `value`, in place."""
    if _suits_kernels(images):
        floats.fill_boxes(images.numpy(), boxes, np.float32(value))
        return images
    return images.masked_fill_(_inside(images, boxes), value)


def fill_boxes_with_noise(images: Tensor, boxes: Boxes, draws: Draws) -> Tensor:
    """Fill one box of each float32 image with standard normal noise."""
    if _suits_kernels(images):
        floats.fill_boxes_with_noise(images.numpy(), boxes, _noise_keys(draws), _normal_quantiles())
        return images
    return torch.where(
        _inside(images, boxes), beside(images, _normal_quantiles())[_noise_levels(images, draws)], images
    )


def blend_with_previous(images: Tensor, share: float) -> None:
    """Move each float32 image `share` of the way to the one before it, in place. The first takes the last."""
    if _suits_kernels(images):
        rows = images.numpy().reshape(len(images), -1)
        floats.blend_with_previous(rows, rows[-1].copy(), np.float32(share))
    else:
        images.lerp_(images.roll(1, 0), share)


def blend_with_opposite(images: Tensor, share: float) -> None:
    """The same with the batch in reverse: the first and the last move towards each other."""
    if _suits_kernels(images):
        floats.blend_with_opposite(images.numpy().reshape(len(images), -1), np.float32(share))
    else:
        images.lerp_(images.flip(0), share)


def interleave(images: Tensor, channels: int) -> Tensor:
    """From N x 3 x H x W to contiguous N x H x W x channels, of the same dtype. A fourth channel is 0."""
    count, _, height, width = images.shape
    if not _suits_kernels(images):
        return torch.nn.functional.pad(images.permute(0, 2, 3, 1), (0, channels - 3)).contiguous()
    out = images.new_empty(count, height, width, channels)
    source, target = (tensor.view(torch.uint8).numpy().view(f"u{images.itemsize}") for tensor in (images, out))
    floats.interleave(source.reshape(count, 3, -1), target.reshape(count, -1, channels))
    return out


def _inside(images: Tensor, boxes: Boxes) -> Tensor:
    top, left, bottom, right = beside(images, boxes.T.reshape(4, -1, 1, 1, 1))
    rows, columns = beside(images, np.arange(images.shape[2])[:, None]), beside(images, np.arange(images.shape[3]))
    return ((top <= rows) & (rows < bottom)) & ((left <= columns) & (columns < right))


def _noise_keys(draws: Draws) -> NDArray[np.uint32]:
    return draws.integers(2**32, count=2).astype(np.uint32)


def _noise_levels(images: Tensor, draws: Draws) -> Tensor:
    """The kernels' hash for every value. torch has no uint32, but int32 wraps alike once its shifts are masked."""
    first, second = beside(images, _noise_keys(draws).view(np.int32).T[:, :, None])
    spread, scramble, finish = np.array(floats.NOISE_MULTIPLIERS, np.uint32).view(np.int32).tolist()
    bits = torch.arange(images[0].numel(), dtype=torch.int32, device=images.device) * spread + first
    bits = (bits ^ ((bits >> 16) & 0xFFFF)) * scramble + second
    bits = (bits ^ ((bits >> 16) & 0xFFFF)) * finish
    return ((bits >> (32 - floats.NOISE_BITS)) & (floats.NOISE_LEVELS - 1)).view(images.shape)


@cache
def _normal_quantiles() -> NDArray[np.float32]:
    shares = torch.from_numpy((np.arange(floats.NOISE_LEVELS) + 0.5) / floats.NOISE_LEVELS)
    return torch.special.ndtri(shares).float().numpy()
