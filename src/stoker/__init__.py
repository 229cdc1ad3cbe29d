"""Fast, exact training data for PyTorch Lightning."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from stoker.errors import StokerError
from stoker.importing import import_large

if TYPE_CHECKING:
    from stoker.datamodules import (
        ArrayDataModule,
        CIFARDataModule,
        CocoDataModule,
        DetectionDataModule,
        DeviceBatches,
        ImageDataModule,
        ImageNetDataModule,
        SegmentationDataModule,
    )
    from stoker.tools.checking import check
    from stoker.tools.packing import pack
    from stoker.tools.predicting import Predictor
    from stoker.tools.previewing import preview

_HOMES = {
    **dict.fromkeys(
        (
            "ArrayDataModule",
            "CIFARDataModule",
            "CocoDataModule",
            "DetectionDataModule",
            "DeviceBatches",
            "ImageDataModule",
            "ImageNetDataModule",
            "SegmentationDataModule",
        ),
        "datamodules",
    ),
    "Predictor": "tools.predicting",
    "check": "tools.checking",
    "preview": "tools.previewing",
    "pack": "tools.packing",
}
__all__ = [
    "ArrayDataModule",
    "CIFARDataModule",
    "CocoDataModule",
    "DetectionDataModule",
    "DeviceBatches",
    "ImageDataModule",
    "ImageNetDataModule",
    "Predictor",
    "SegmentationDataModule",
    "StokerError",
    "check",
    "pack",
    "preview",
]

# A wheel holds the configs as stoker/conf; in a checkout they are at the top of the repository.
_package = Path(__file__).parent
if not (_package / "conf").is_dir():
    __path__.append(str(_package.parents[1]))


def __getattr__(name: str) -> Any:
    # Hydra imports this package to find the configs, and `--help` should not wait for torch.
    if name in _HOMES:
        return getattr(import_large(f"stoker.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'stoker' has no attribute {name!r}")
