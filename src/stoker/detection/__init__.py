"""Anchors, matching, decoding and scoring for single-shot detectors."""

from stoker.detection.anchors import Anchors
from stoker.detection.batches import EvaluationBatch, TrainingBatch
from stoker.detection.decoding import Detections, decode, to_offsets
from stoker.detection.placing import Found, place

__all__ = ["Anchors", "Detections", "EvaluationBatch", "Found", "TrainingBatch", "decode", "place", "to_offsets"]
