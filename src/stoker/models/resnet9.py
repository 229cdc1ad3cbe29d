"""The ResNet-9 of David Page's "How to Train Your ResNet" (2018), for 32-pixel images."""

from typing import Any

import torch
from torch import Tensor, nn

from stoker import checks
from stoker.models.classifier import Classifier

LOGIT_SCALE = 0.125  # keeps the first steps stable at a high learning rate


def _convolution(inputs: int, outputs: int, *, pool: bool = False) -> nn.Sequential:
    pooling = [nn.MaxPool2d(2)] if pool else []  # before the norm and ReLU, which then have a quarter of the work
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, *pooling, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(_convolution(channels, channels), _convolution(channels, channels))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.branch(features)


class ResNet9(nn.Module):
    def __init__(self, num_classes: int, width: int, dropout: float) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _convolution(3, width),
            _convolution(width, 2 * width, pool=True),
            _Residual(2 * width),
            _convolution(2 * width, 4 * width, pool=True),
            _convolution(4 * width, 8 * width, pool=True),
            _Residual(8 * width),
        )
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(8 * width, num_classes))

    def forward(self, images: Tensor) -> Tensor:
        if images.device.type in ("cpu", "cuda"):  # where convolutions are faster so
            images = images.contiguous(memory_format=torch.channels_last)
        return self.head(self.features(images).amax((2, 3))) * LOGIT_SCALE


class ResNet9Classifier(Classifier):
    """`width` is the first layer's channels; the last has eight times as many. `training` is for `Classifier`."""

    def __init__(self, num_classes: int, width: int = 64, dropout: float = 0.0, **training: Any) -> None:
        network = ResNet9(
            checks.integer("num_classes", num_classes, 1),
            checks.integer("width", width, 1, 1024),
            checks.number("dropout", dropout, 0, 1),
        )
        super().__init__(network, **training)
        self.save_hyperparameters()
