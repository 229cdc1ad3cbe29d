"""Batch transforms. Each image gets its own draw, keyed on the seed, the epoch and the sample."""

from stoker.transforms.base import FloatTransform, NoAugmentation, PixelTransform, Transform
from stoker.transforms.blur import GaussianBlur
from stoker.transforms.box_geometry import SSDCrop, ZoomOut
from stoker.transforms.choices import RandomApply, RandomChoice
from stoker.transforms.draws import Draws
from stoker.transforms.erasing import Cutout, RandomErasing
from stoker.transforms.floats import beside
from stoker.transforms.geometry import CenterCrop, RandomCrop, RandomHorizontalFlip, RandomVerticalFlip
from stoker.transforms.jitter import ColorJitter, Grayscale, HSVJitter, PhotometricDistort, Solarize
from stoker.transforms.mixing import CutMix, Mixup
from stoker.transforms.mosaic import Mosaic
from stoker.transforms.normalize import Dequantize, Normalize, Standardize
from stoker.transforms.objects import BoxMixup, FilterBoxes
from stoker.transforms.output import Output
from stoker.transforms.per_sample import PerSample
from stoker.transforms.policy_transforms import AutoAugment, RandAugment, TrivialAugment
from stoker.transforms.resizing import RandomResizedCrop, Resize
from stoker.transforms.scaling import FixedSizeCrop, Letterbox, RandomBatchResize, RandomShortestSize, ScaleJitter
from stoker.transforms.timm_augment import TimmAugment
from stoker.transforms.views import Views
from stoker.transforms.warping import RandomAffine, RandomRotation

__all__ = [
    "AutoAugment",
    "BoxMixup",
    "CenterCrop",
    "ColorJitter",
    "CutMix",
    "Cutout",
    "Dequantize",
    "Draws",
    "FilterBoxes",
    "FixedSizeCrop",
    "FloatTransform",
    "GaussianBlur",
    "Grayscale",
    "HSVJitter",
    "Letterbox",
    "Mixup",
    "Mosaic",
    "NoAugmentation",
    "Normalize",
    "Output",
    "PerSample",
    "PhotometricDistort",
    "PixelTransform",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomBatchResize",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomVerticalFlip",
    "Resize",
    "SSDCrop",
    "ScaleJitter",
    "Solarize",
    "Standardize",
    "TimmAugment",
    "Transform",
    "TrivialAugment",
    "Views",
    "ZoomOut",
    "beside",
]
