"""LightningDataModules. The base class owns loaders, sharding and state; a dataset adds its sources and splits."""

from stoker.datamodules.base import StokerDataModule
from stoker.datamodules.cifar import CIFARDataModule

__all__ = ["CIFARDataModule", "StokerDataModule"]
