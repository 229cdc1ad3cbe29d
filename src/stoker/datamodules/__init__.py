"""LightningDataModules. One class has Lightning's hooks, and each public one chooses a dataset and a recipe."""

from stoker.datamodules.arrays import ArrayDataModule
from stoker.datamodules.base import StokerDataModule
from stoker.datamodules.cifar import CIFARDataModule
from stoker.datamodules.coco import CocoDataModule, DemoCocoDataModule
from stoker.datamodules.detection import DemoDetectionDataModule, DetectionDataModule
from stoker.datamodules.images import DemoImageNetDataModule, ImageDataModule, ImageNetDataModule
from stoker.datamodules.segmentation import DemoSegmentationDataModule, SegmentationDataModule
from stoker.loading.device_batches import DeviceBatches

__all__ = [
    "ArrayDataModule",
    "CIFARDataModule",
    "CocoDataModule",
    "DemoCocoDataModule",
    "DemoDetectionDataModule",
    "DemoImageNetDataModule",
    "DemoSegmentationDataModule",
    "DetectionDataModule",
    "DeviceBatches",
    "ImageDataModule",
    "ImageNetDataModule",
    "SegmentationDataModule",
    "StokerDataModule",
]
