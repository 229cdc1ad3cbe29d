"""Batch transforms. Each image gets its own draw, keyed on the seed, the epoch and the sample."""

from stoker.transforms.autoaugment import AutoAugment
from stoker.transforms.base import NoAugmentation, Transform
from stoker.transforms.erasing import Cutout
from stoker.transforms.geometry import RandomCrop, RandomHorizontalFlip
from stoker.transforms.normalize import Normalize

__all__ = ["AutoAugment", "Cutout", "NoAugmentation", "Normalize", "RandomCrop", "RandomHorizontalFlip", "Transform"]
