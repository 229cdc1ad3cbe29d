"""Transforms that mix each image with the one before it in its batch, as torchvision's do. Labels become soft."""

import math
import random
from abc import ABC, abstractmethod

from torch import Tensor

from stoker import checks
from stoker.transforms.base import Stage, Transform
from stoker.transforms.floats import blend_with_previous


class MixTransform(Transform, ABC):
    """Of several in one pipeline, each batch gets the next in turn.

    Args:
        alpha: a batch's share of its own images is drawn from Beta(alpha, alpha). 0 mixes nothing.
        p: the probability that a batch is mixed.
    """

    stage = Stage.MIX

    def __init__(self, alpha: float = 1.0, p: float = 1.0) -> None:
        self.alpha = checks.number(f"{type(self).__name__} alpha", alpha, 0)
        self.p = checks.number(f"{type(self).__name__} p", p, 0, 1)

    def apply(self, images: Tensor, targets: Tensor, generator: random.Random) -> None:
        """Mix one batch in place: float32 images (N x 3 x H x W) and class probabilities (N x classes)."""
        if self.alpha and generator.random() < self.p:
            taken = self._mix(images, 1 - generator.betavariate(self.alpha, self.alpha), generator)
            targets.lerp_(targets.roll(1, 0), taken)

    @abstractmethod
    def _mix(self, images: Tensor, share: float, generator: random.Random) -> float:
        """Take about `share` of each image from its neighbour. Returns the share really taken."""


class Mixup(MixTransform):
    """Blend whole images (Zhang et al., 2018)."""

    def _mix(self, images: Tensor, share: float, generator: random.Random) -> float:
        blend_with_previous(images, share)
        return share


class CutMix(MixTransform):
    """Paste in a rectangle of the image's proportions, centred on any pixel and clipped (Yun et al., 2019)."""

    def _mix(self, images: Tensor, share: float, generator: random.Random) -> float:
        spans = []
        for side in images.shape[-2:]:
            centre, reach = int(generator.random() * side), int(side * math.sqrt(share) / 2)
            spans.append(slice(max(centre - reach, 0), centre + reach))
        patches = images[:, :, spans[0], spans[1]]
        patches.copy_(patches.roll(1, 0))
        return patches.numel() / images.numel()
