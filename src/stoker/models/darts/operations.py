"""The candidate operations on a cell's edges."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import pad


def projection(inputs: int, outputs: int, affine: bool) -> nn.Module:
    return nn.Sequential(nn.ReLU(), nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs, affine=affine))


class Halve(nn.Module):
    """Halves the resolution with two strided projections, one pixel apart."""

    def __init__(self, inputs: int, outputs: int, affine: bool) -> None:
        super().__init__()
        self.even = nn.Conv2d(inputs, outputs // 2, 1, stride=2, bias=False)
        self.odd = nn.Conv2d(inputs, outputs - outputs // 2, 1, stride=2, bias=False)
        self.norm = nn.BatchNorm2d(outputs, affine=affine)

    def forward(self, features: Tensor) -> Tensor:
        features = features.relu()
        return self.norm(torch.cat([self.even(features), self.odd(pad(features, (-1, 1, -1, 1)))], 1))


def _depthwise(channels: int, kernel: int, stride: int, dilation: int, affine: bool) -> nn.Module:
    return nn.Sequential(
        nn.ReLU(),
        nn.Conv2d(channels, channels, kernel, stride, dilation * (kernel // 2), dilation, groups=channels, bias=False),
        nn.Conv2d(channels, channels, 1, bias=False),
        nn.BatchNorm2d(channels, affine=affine),
    )


def _separable(channels: int, kernel: int, stride: int, affine: bool) -> nn.Module:
    return nn.Sequential(_depthwise(channels, kernel, stride, 1, affine), _depthwise(channels, kernel, 1, 1, affine))


# Each takes the channels, the stride, and whether its norms learn a scale.
OPERATIONS: dict[str, Callable[[int, int, bool], nn.Module]] = {
    "max_pool_3x3": lambda channels, stride, affine: nn.MaxPool2d(3, stride, 1),
    "avg_pool_3x3": lambda channels, stride, affine: nn.AvgPool2d(3, stride, 1, count_include_pad=False),
    "skip_connect": lambda channels, stride, affine: Halve(channels, channels, affine) if stride > 1 else nn.Identity(),
    "sep_conv_3x3": lambda channels, stride, affine: _separable(channels, 3, stride, affine),
    "sep_conv_5x5": lambda channels, stride, affine: _separable(channels, 5, stride, affine),
    "dil_conv_3x3": lambda channels, stride, affine: _depthwise(channels, 3, stride, 2, affine),
    "dil_conv_5x5": lambda channels, stride, affine: _depthwise(channels, 5, stride, 2, affine),
}
