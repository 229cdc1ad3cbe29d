"""Images with boxes and perhaps their masks, under today's recipes."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from stoker import checks
from stoker.datamodules.boxes import PATHS, BoxDataModule
from stoker.datamodules.options import Normalization
from stoker.datamodules.own import OWN_SPLITS, OwnDatasetOptions
from stoker.datamodules.scenes import BOX_RECIPES, scene_traits
from stoker.detection import Found, place, scoring
from stoker.distributed import gathered
from stoker.errors import ConfigError
from stoker.formats.boxes.coco_layouts import NamedFiles
from stoker.formats.boxes.conventions import BOX_FORMATS
from stoker.formats.demo import write_demo_scenes
from stoker.formats.opening import open_own_placed
from stoker.formats.own_placed import PlacedOptions
from stoker.storage import optional_path

TARGET_FORMATS = [name for name in BOX_FORMATS if not name.endswith("percent")]


@dataclass(eq=False, repr=False)
class DetectionDataModule(OwnDatasetOptions, BoxDataModule):
    """Batches of `(images, targets)`, as torchvision's detectors take them.

    Each target is a dict of `boxes` (float32 M x 4), `labels` (int64 M, from 1), `image_id`, `image_size` (the height
    and width in the annotations) and `size` (those delivered, less any padding). In evaluation it has `image_box` too:
    the corners of the whole image in the pixels delivered.

    Args:
        image_size: a side, or a height and width. By default the recipe's.
        recipe: `yolo`, `detr`, `lsj` or `multiscale`.
        eval_image_size: the size for evaluation, if it is to differ.
        masks: whether each target has `masks` too: uint8 M x H x W, with 1 inside.
        target_format: that of `boxes`: `xyxy`, `xywh` or `cxcywh`, in pixels or with `_fractions` of `size`.
        normalize: by default `none`, as torchvision's detectors normalise themselves.
    """

    image_size: int | Sequence[int] | None = None
    _: KW_ONLY
    recipe: str = "yolo"
    eval_image_size: int | Sequence[int] | None = None
    masks: bool = False
    target_format: str = "xyxy"
    normalize: Normalization | None = "none"
    batch_size: int = 16

    data_arguments = (*BoxDataModule.data_arguments, *OWN_SPLITS)

    def __post_init__(self) -> None:
        masks, kind = checks.flag("masks", self.masks), BOX_RECIPES[checks.choice("recipe", self.recipe, BOX_RECIPES)]
        self.image_size = size = checks.image_size(
            "image_size", kind.usual_size if self.image_size is None else self.image_size
        )
        traits = scene_traits(size, self.eval_image_size, self.data_config, "boxes")
        if own := self._own(*PATHS[1:]):
            options = PlacedOptions(
                task="detection",
                image_column=self.image_column,
                target=None if self.target is None else str(self.target),
                worker_type=self.worker_type,
                box_format=self._box_format,
                masks=masks,
            )
            open_dataset, origin = partial(open_own_placed, own, options, optional_path(self.unlabelled)), ""
        else:
            open_dataset, origin = self._files(masks=masks)  # type: ignore[assignment]
        target_format = checks.choice("target_format", self.target_format, TARGET_FORMATS)
        recipe = kind(traits=traits)
        self._assemble_for(open_dataset, origin, recipe, anchors=None, target_format=target_format, masks=masks)

    def score(
        self,
        outputs: Sequence[Mapping[str, Tensor]] | Sequence[Found],
        targets: Sequence[Mapping[str, Tensor]] | None = None,
        split: str = "val",
        *,
        all_ranks: bool = True,
    ) -> dict[str, float]:
        """COCO's twelve scores and each class's AP, on the images that were seen. With `masks`, those of masks too.

        Args:
            outputs: a detector's, one for each image; or what `stoker.detection.place` has made of each batch's.
            targets: with the former, those of the same images, from the split's evaluation batches.
            all_ranks: whether the ranks of a process group each call this with their part, and all get the whole score.
        """
        parts: list = list(outputs) if targets is None else [place(outputs, targets)]  # type: ignore[arg-type]
        parts = gathered(parts) if all_ranks else parts
        if not parts or not all(isinstance(part, Found) for part in parts):
            raise ConfigError("score takes a detector's outputs with their targets, or a list of what place has given.")
        found, (rows, annotations, labels) = Found.joined(parts), self._truth(split)
        rows = rows[np.isin(annotations.image_ids[rows], found.image_ids.numpy())]
        if len(rows) != len(found.image_ids):
            raise ConfigError(f"Each output must be for another image of the {split} split. Check split.")
        return scoring.score(
            annotations, labels, rows, found.detections, self.class_names, found.masks if self.masks else None
        )


@dataclass(eq=False, repr=False)
class DemoDetectionDataModule(DetectionDataModule):
    """Generated scenes of shapes, in COCO's layout under `root`: by default the cache folder."""

    written_arguments = ("root",)

    def _root(self, named: NamedFiles) -> Path:
        return write_demo_scenes(self.root)
