"""LightningDataModules. The base class owns loaders, sharding and state; a dataset adds its sources and splits."""

from stoker.datamodules.arrays import ArrayDataModule
from stoker.datamodules.base import StokerDataModule
from stoker.datamodules.cifar import CIFARDataModule
from stoker.datamodules.coco import CocoDataModule, DemoCocoDataModule
from stoker.datamodules.imagenet import DemoImageNetDataModule, ImageNetDataModule
from stoker.loading.device_batches import DeviceBatches

__all__ = [
    "ArrayDataModule",
    "CIFARDataModule",
    "CocoDataModule",
    "DemoCocoDataModule",
    "DemoImageNetDataModule",
    "DeviceBatches",
    "ImageNetDataModule",
    "StokerDataModule",
]
