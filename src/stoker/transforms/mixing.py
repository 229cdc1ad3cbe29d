"""Transforms that mix each image with another of its batch. Labels become soft."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from typing import Any, Self

from torch import Tensor

from stoker import checks
from stoker.errors import ConfigError
from stoker.transforms.base import Stage, Transform
from stoker.transforms.choices import RandomChoice
from stoker.transforms.floats import blend_with_opposite, blend_with_previous


class MixTransform(Transform, ABC):
    """Of several in one pipeline, each batch gets the next in turn, unless `switch_prob` chooses.

    Args:
        alpha: a batch's share of its own images is drawn from Beta(alpha, alpha). 0 mixes nothing.
        p: the probability that a batch is mixed.
        switch_prob: with both Mixup and CutMix, the probability that a batch gets CutMix, as in timm.
        label_smoothing: the share of each label that is spread over all classes, in mixed batches and others alike.
        partner: `previous` mixes each image with the one before it, as torchvision does. `opposite` mixes the batch
            with its reverse, as timm does, and is the default with `switch_prob` or repeats.

    What is given to one of Mixup and CutMix for the last three holds for both.
    """

    stage = Stage.MIX

    def __init__(
        self,
        alpha: float = 1.0,
        p: float = 1.0,
        switch_prob: float | None = None,
        label_smoothing: float | None = None,
        partner: str | None = None,
    ) -> None:
        name = type(self).__name__
        self.alpha = checks.number(f"{name} alpha", alpha, 0)
        self.p = checks.number(f"{name} p", p, 0, 1)
        self.switch_prob = None if switch_prob is None else checks.number(f"{name} switch_prob", switch_prob, 0, 1)
        self.label_smoothing = (
            None if label_smoothing is None else checks.number(f"{name} label_smoothing", label_smoothing, 0, 1)
        )
        self.partner = checks.choice(f"{name} partner", partner, (None, "previous", "opposite"))

    def switched_off(self) -> Self:
        """Labels stay soft, so that the loss need not change."""
        other = copy(self)
        other.p = 0
        return other

    def mix(self, images: Tensor, targets: Tensor, generator: random.Random, *, opposite: bool) -> None:
        """Mix one batch in place: float32 images (N x 3 x H x W) and class probabilities (N x classes)."""
        if self.alpha and generator.random() < self.p:
            taken = self._mix(images, 1 - generator.betavariate(self.alpha, self.alpha), generator, opposite)
            targets.lerp_(_partners(targets, opposite), taken)

    @abstractmethod
    def _mix(self, images: Tensor, share: float, generator: random.Random, opposite: bool) -> float:
        """Take about `share` of each image from its partner. Returns the share really taken."""


def _partners(rows: Tensor, opposite: bool) -> Tensor:
    return rows.flip(0) if opposite else rows.roll(1, 0)


class Mixup(MixTransform):
    """Blend whole images (Zhang et al., 2018)."""

    def _mix(self, images: Tensor, share: float, generator: random.Random, opposite: bool) -> float:
        (blend_with_opposite if opposite else blend_with_previous)(images, share)
        return share


class CutMix(MixTransform):
    """Paste in a rectangle of the image's proportions, centred on any pixel and clipped (Yun et al., 2019)."""

    def _mix(self, images: Tensor, share: float, generator: random.Random, opposite: bool) -> float:
        spans = []
        for side in images.shape[-2:]:
            centre, reach = int(generator.random() * side), int(side * math.sqrt(share) / 2)
            spans.append(slice(max(centre - reach, 0), centre + reach))
        patches = images[:, :, spans[0], spans[1]]
        patches.copy_(_partners(patches, opposite))
        return patches.numel() / images.numel()


class Mixing:
    """The transforms of a pipeline's mixing stage, and what they have agreed on."""

    def __init__(self, transforms: Sequence[Any], *, has_repeats: bool) -> None:
        self._turns = list(transforms)
        mixers = [each for given in transforms for each in (given.all if isinstance(given, RandomChoice) else [given])]
        switch_prob = _agreed(mixers, "switch_prob")
        self.label_smoothing: float = _agreed(mixers, "label_smoothing") or 0.0
        default_partner = "opposite" if has_repeats or switch_prob is not None else "previous"
        self._is_opposite = (_agreed(mixers, "partner") or default_partner) == "opposite"
        if switch_prob is not None:
            if sorted(type(each).__name__ for each in transforms) != ["CutMix", "Mixup"]:
                raise ConfigError("switch_prob chooses between one Mixup and one CutMix. Give both, or leave it unset.")
            weights = [switch_prob if isinstance(each, CutMix) else 1 - switch_prob for each in transforms]
            self._turns = [RandomChoice(transforms, weights)]

    def mix(self, images: Tensor, targets: Tensor, key: int, turn: int) -> None:
        """Mix one batch and its class probabilities in place. `turn` counts batches."""
        generator, given = random.Random(key), self._turns[turn % len(self._turns)]
        for mixer in given.drawn_by(generator) if isinstance(given, RandomChoice) else [given]:
            mixer.mix(images, targets, generator, opposite=self._is_opposite)


def _agreed(mixers: Sequence[MixTransform], option: str) -> Any:
    given = {vars(mixer)[option] for mixer in mixers} - {None}
    if len(given) > 1:
        raise ConfigError(f"Mixup and CutMix share {option}, but were given different values. Set it on one of them.")
    return given.pop() if given else None
