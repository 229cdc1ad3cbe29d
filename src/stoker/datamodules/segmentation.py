"""Images with a class for each pixel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from stoker import checks
from stoker.datamodules.base import StokerDataModule
from stoker.datamodules.contents import Contents
from stoker.datamodules.options import FileOptions, PathLike
from stoker.datamodules.own import OWN_SPLITS, OwnDatasetOptions
from stoker.datamodules.scenes import Scenes, scene_traits
from stoker.distributed import gathered
from stoker.errors import ConfigError
from stoker.formats.dataset import Dataset
from stoker.formats.demo import write_demo_scenes
from stoker.formats.masks.values import MaskOptions, checked_values
from stoker.formats.opening import MASK_FORMATS, open_masks, open_own_placed
from stoker.formats.own_placed import PlacedOptions
from stoker.storage import data_folder, optional_path
from stoker.stores.roots import Root
from stoker.targets.masks import MOST_CLASSES, masks_in
from stoker.tasks.segmentation import Segmentation


@dataclass(eq=False, repr=False)
class SegmentationDataModule(OwnDatasetOptions, FileOptions, StokerDataModule):
    """Batches of `(images, masks)`, where the masks are int64 N x H x W.

    Training scales, crops and flips. Evaluation fits each whole image into the size, and pads the rest.

    Args:
        root: a folder with images and masks, Pascal VOC's, one with COCO's or YOLO's polygons, or a pack.
        image_size: a side, or a height and width.
        eval_image_size: the size for evaluation, if it is to differ.
        scale_range: training scales an image's shorter side to so many times that of `image_size`.
        format: `masks`, `coco` or `yolo`, where the root leaves a doubt.
        mask_folder: the name of the masks' folders, unless it is a usual one.
        mask_values: the class of each value, range (`128-255`) or colour (`#804080`) in the masks; None ignores it.
        ignore_value: a value of the masks that is no class, beside 255. If it is 0, the classes count from 1.
        ignore_index: what those pixels and all padding are in a batch.
        exif_orientation: whether the masks were drawn on the upright images, or on their pixels as stored.
    """

    root: PathLike | Root | None = None
    image_size: int | Sequence[int] = 512
    _: KW_ONLY
    eval_image_size: int | Sequence[int] | None = None
    scale_range: Sequence[float] = (0.5, 2.0)
    format: str | None = None
    mask_folder: str | None = None
    mask_values: Mapping[Any, str | None] | None = None
    ignore_value: int | None = None
    ignore_index: int = 255
    exif_orientation: bool = True
    batch_size: int = 16

    data_arguments = ("root", "unlabelled", *OWN_SPLITS, "format", "image_column", "target", "group_by")

    def __post_init__(self) -> None:
        self.image_size = size = checks.image_size("image_size", self.image_size)
        traits = scene_traits(size, self.eval_image_size, self.data_config, "masks")
        recipe = Scenes(traits=traits, scale_range=checks.interval("scale_range", self.scale_range, 0.01, 8))
        handling = self._file_handling(exif_orientation=self.exif_orientation)
        placing = recipe.evaluation_geometry(traits.evaluation_size or size)
        self._task = Segmentation(
            ignore_index=checks.integer("ignore_index", self.ignore_index, -MOST_CLASSES, MOST_CLASSES),
            placing=placing[0],  # type: ignore[arg-type]
            decoding=handling["base_decoding"],
        )
        contents = Contents(
            open_dataset=self._opener(), splitting=self._splitting(), tasks={self._task.name: self._task}, **handling
        )
        origin = f"in {self.root}" if self.root else ""
        self._assemble(contents, recipe, origin, eval_cache_gb=self.eval_cache_gb, train_cache_gb=self.train_cache_gb)

    def confusion(self, logits: Tensor, ids: Tensor, split: str = "val") -> Tensor:
        """Count an evaluation batch's pixels at the masks' own resolution, as int64 true class x predicted class.

        Args:
            logits: N x classes x H x W, at the size delivered or smaller.
            ids: the batch's, which `with_ids` adds.
        """
        masks, classes, evaluation = (
            masks_in(self.contents.samples(split).target),
            self.num_classes,
            self.loaders.pipelines.evaluation,
        )
        if logits.ndim != 4 or logits.shape[:2] != (len(ids), classes):
            raise ConfigError(f"The logits must be {len(ids)} x {classes} x H x W, not {tuple(logits.shape)}.")
        if evaluation.changes_targets:
            raise ConfigError("Evaluation has a transform that moves the masks, so its predictions cannot be placed.")
        counts = torch.zeros(classes**2, dtype=torch.int64, device=logits.device)
        for own, sample in zip(logits.detach(), ids.tolist(), strict=True):
            truth = torch.from_numpy(masks.whole(sample)).to(logits.device).long()
            delivered = interpolate(own[None].float(), evaluation.size, mode="bilinear")
            shown = delivered[:, :, *self._task.image_part(truth.shape)]
            predicted = interpolate(shown, truth.shape, mode="bilinear")[0].max(0).indices
            counts += torch.bincount((truth * classes + predicted)[truth != self.ignore_index], minlength=classes**2)
        return counts.view(classes, classes)

    def score(self, confusion: Tensor, *, all_ranks: bool = True) -> dict[str, float]:
        """From the sum of the batches' `confusion`: `miou`, `pixel_acc`, and `iou/NAME` for the classes that occur.

        With `all_ranks`, the ranks of a process group each call this with their sum, and all get the whole score.
        """
        counts = torch.stack(gathered([confusion.cpu()]) if all_ranks else [confusion.cpu()]).sum(0).double()
        hits = counts.diagonal()
        shares = hits / (counts.sum(0) + counts.sum(1) - hits)
        by_class = {
            f"iou/{name}": share for name, share in zip(self.class_names, shares.tolist(), strict=True) if share >= 0
        }
        return {"miou": shares.nanmean().item(), "pixel_acc": (hits.sum() / counts.sum()).item()} | by_class

    def _opener(self) -> Callable[[Sequence[str]], Dataset]:
        self.unlabelled = unlabelled = optional_path(self.unlabelled)
        reading = MaskOptions(
            folder=None if self.mask_folder is None else str(self.mask_folder),
            values=checked_values(self.mask_values),
            ignore_value=checks.optional_integer("ignore_value", self.ignore_value, -MOST_CLASSES),
            exif_orientation=self.exif_orientation,
        )
        if reading.values and reading.ignore_value is not None:
            raise ConfigError("mask_values says what is ignored, by null. Leave ignore_value unset.")
        if own := self._own("mask_folder"):
            options = PlacedOptions(
                task="segmentation",
                image_column=self.image_column,
                target=None if self.target is None else str(self.target),
                worker_type=self.worker_type,
                mask_reading=reading,
            )
            return partial(open_own_placed, own, options, unlabelled)
        if unread := [
            name for name in ("table", "image_column", "target", "split_column") if vars(self)[name] is not None
        ]:
            raise ConfigError(f"Nothing reads {unread[0]} beside a folder of masks. Leave it unset.")
        self.root = root = self._root()
        return partial(
            open_masks, root, checks.choice("format", self.format, (None, *MASK_FORMATS)), reading, unlabelled
        )

    def _root(self) -> Root:
        if self.root is None and self.unlabelled is None:
            raise ConfigError("Set root to a folder of images and masks, or give a dataset of your own as train.")
        return data_folder() / "scenes" if self.root is None else self._user_root(self.root)


@dataclass(eq=False, repr=False)
class DemoSegmentationDataModule(SegmentationDataModule):
    """Generated scenes of shapes with their outlines, under `root`: by default the cache folder."""

    written_arguments = ("root",)

    def _root(self) -> Path:
        return write_demo_scenes(self.root)
