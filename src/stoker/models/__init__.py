"""The LightningModules that `train.py` runs."""

from stoker.models.classifier import Classifier
from stoker.models.consistency import ConsistencyModel
from stoker.models.darts.modules import DartsClassifier, DartsSearch
from stoker.models.detector import Detector
from stoker.models.resnet9 import ResNet9Classifier
from stoker.models.segmenter import Segmenter
from stoker.models.simclr import SimCLR
from stoker.models.ssd import SSD
from stoker.models.timm_models import TimmClassifier

__all__ = [
    "SSD",
    "Classifier",
    "ConsistencyModel",
    "DartsClassifier",
    "DartsSearch",
    "Detector",
    "ResNet9Classifier",
    "Segmenter",
    "SimCLR",
    "TimmClassifier",
]
