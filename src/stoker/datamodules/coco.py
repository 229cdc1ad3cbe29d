"""Images with boxes, for SSD."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stoker import checks
from stoker.datamodules.boxes import BoxDataModule
from stoker.datamodules.options import Normalization
from stoker.datamodules.recipes import SingleShot, traits_of
from stoker.detection import Anchors, Detections, scoring
from stoker.errors import ConfigError
from stoker.formats.boxes.coco_layouts import NamedFiles
from stoker.formats.demo import write_demo_scenes


@dataclass(eq=False, repr=False)
class CocoDataModule(BoxDataModule):
    """Images with boxes. Training is MLPerf's SSD recipe: crop, flip, resize, jitter, normalise, match to anchors.

    Its batches are those of `stoker.detection.batches`.

    Args:
        image_size: a side; without matching also a height and width. Images are squashed to it.
        match: whether training boxes are matched to anchors. If not, all batches are torchvision's (images, targets).
        anchors: an `Anchors`, or its table. By default those for `image_size`.
        crop: the rule of `SSDCrop`, `mlperf` or `torchvision`, or None for no crop.
        zoom_out: whether `ZoomOut` comes before it.
        jitter: whether training has the recipe's colour jitter. One in `aug` takes its place.
        normalize: by default `dataset`, and without matching `none`, as torchvision's detectors normalise themselves.
    """

    image_size: int | Sequence[int] = 300
    _: KW_ONLY
    match: bool = True
    anchors: Anchors | Mapping[str, Any] | None = None
    crop: str | None = "mlperf"
    zoom_out: bool = False
    jitter: bool = True
    normalize: Normalization | None = None
    batch_size: int = 32

    def __post_init__(self) -> None:
        checks.flags(self, "match", "zoom_out", "jitter")
        self.image_size = size = checks.image_size("image_size", self.image_size)
        if self.match and len(set(size)) > 1:
            raise ConfigError(f"Anchors need a square image_size, not {size}. Or set match=false.")
        self.anchors = anchors = Anchors.for_size(size[0], self.anchors) if self.match else None
        if self.normalize is None:
            self.normalize = "dataset" if self.match else "none"

        crop = checks.choice("crop", self.crop, ("mlperf", "torchvision", None))
        traits = replace(traits_of(size, self.data_config), placed_targets="boxes")
        recipe = SingleShot(traits=traits, crop=crop, zoom_out=self.zoom_out, jitter=self.jitter)
        self._assemble_for(*self._files(), recipe, anchors=anchors)
        train, evaluation = self.loaders.pipelines.train[0], self.loaders.pipelines.evaluation
        if anchors and ({train.size, evaluation.size} != {size} or train.is_padded or self.size_schedule):
            raise ConfigError(f"The geometry gives images of {train.size}, not always of image_size={size}.")

    def score(self, detections: Detections, split: str = "val", image_ids: ArrayLike | None = None) -> dict[str, float]:
        """COCO's twelve scores and each class's AP, on all of the split's images or on those with `image_ids`."""
        rows, annotations, labels = self._truth(split)
        if image_ids is not None:
            rows = rows[np.isin(annotations.image_ids[rows], np.asarray(image_ids))]
        return scoring.score(annotations, labels, rows, detections, self.class_names)


@dataclass(eq=False, repr=False)
class DemoCocoDataModule(CocoDataModule):
    """Generated scenes of shapes, in COCO's layout under `root`: by default the cache folder."""

    written_arguments = ("root",)

    def _root(self, named: NamedFiles) -> Path:
        return write_demo_scenes(self.root)
