"""Run a trained model on new images, with the preprocessing that it was trained with."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from PIL import Image, ImageOps
from torch import Tensor

from stoker import checks
from stoker.arguments import from_plain
from stoker.checkpoint_files import read_checkpoint, section
from stoker.datamodules import StokerDataModule
from stoker.datamodules.bad_images import BadImages
from stoker.datamodules.options import PathLike
from stoker.datamodules.splitting import Splitting
from stoker.detection import Found, place
from stoker.errors import ConfigError, ResumeError
from stoker.formats.boxes.conventions import from_xywh
from stoker.formats.boxes.dataset import split_of_boxes
from stoker.formats.boxes.indexing import empty_annotations
from stoker.formats.dataset import Dataset, Split
from stoker.formats.opening import as_it_is
from stoker.images.decoding import Decoding, open_image
from stoker.images.fetching import fetch, naming
from stoker.models import ConsistencyModel, SimCLR
from stoker.models.base import StokerModule, check_checkpoint_fits
from stoker.stores.base import Store, Stored
from stoker.stores.roots import user_location
from stoker.targets.boxes import Boxes, boxes_in
from stoker.targets.shapes import Shapes
from stoker.tasks.segmentation import Segmentation, narrowed
from stoker.tools.predictions import (
    ClassPrediction,
    LabelsPrediction,
    MaskPrediction,
    NumbersPrediction,
    ObjectsPrediction,
    Prediction,
)
from stoker.tools.saved_runs import LEFT_BEHIND, SavedRun

FROM_A_ROW = {"classification": ClassPrediction, "multilabel": LabelsPrediction, "regression": NumbersPrediction}
# These say which of the stored images a run took, or how a Trainer got its batches.
NOT_FOR_NEW_IMAGES = {"classes", "worker_type", "mask_folder", "group_by", "device_batches", "dtype", "predict_on"}


class Predictor:
    """Call it with a list of paths, Pillow images or uint8 arrays, and get one result for each.

    Args:
        checkpoint: of a run with one of Stoker's DataModules. The training data need not be there.
        model: a new instance of the run's model, if that is your own. It gets the checkpoint's weights, and is called
            with a batch's images.
        data: the run's DataModule, if the checkpoint cannot hold its arguments, such as arrays or a `PerSample`.
        device: by default a GPU if there is one.
        min_confidence: a detector's other boxes are dropped.

    Attributes:
        class_names: by label, less a detector's background.
    """

    def __init__(
        self,
        checkpoint: PathLike,
        *,
        model: LightningModule | None = None,
        data: StokerDataModule | None = None,
        device: str | torch.device | None = None,
        batch_size: int = 32,
        min_confidence: float = 0.3,
    ) -> None:
        saved = SavedRun(read_checkpoint(user_location(checkpoint)))
        if saved.state is None:
            raise ResumeError(f"{checkpoint} is not from a run with one of Stoker's DataModules.")
        self._task = saved.state.get("task") or (
            "detection" if "CocoDataModule" in saved.checkpoint else "classification"
        )
        self._data = data or _saved_data(saved)
        self._batch_size = checks.integer("batch_size", batch_size, 1)
        self._min_confidence = checks.number("min_confidence", min_confidence, 0, 1)
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.model = model or _saved_model(saved)
        if self._task not in (*FROM_A_ROW, "detection", "segmentation") or isinstance(
            self.model, SimCLR | ConsistencyModel
        ):
            raise ResumeError(f"The model in {checkpoint} was not trained to predict any target.")
        check_checkpoint_fits(self.model, saved.checkpoint)
        self.model.load_state_dict(section(saved.checkpoint, "state_dict"))
        self.model.to(self.device).eval()
        self.class_names = saved.classes

    def __call__(self, images: Iterable[Stored]) -> list[Prediction]:
        if isinstance(images, str | bytes | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4:
            raise ConfigError("A Predictor takes a list of images. For one, write [image].")
        given = list(images)
        if not given:
            return []
        split = self._split_of(given)
        results: list[Prediction] = []
        with torch.inference_mode():
            for batch in self._batches(split):
                results += self._predict(batch, split)
        return results

    def _split_of(self, images: list[Stored]) -> Split:
        decoding, evaluation = self._data.contents.base_decoding, self._data.loaders.pipelines.evaluation
        has_one_size = not hasattr(self._data, "image_size")  # as CIFAR and arrays have, which resize nothing
        store = _Given(images, decoding, evaluation.read_size if has_one_size else None)
        if self._task != "detection":
            return Split(store)
        groups = fetch(store, np.arange(len(store)), np.zeros(len(store), np.uint64), decoding)
        split = split_of_boxes(store, Boxes.of(empty_annotations(np.concatenate([each.sizes for each in groups]))))
        split.upright = decoding.exif_orientation
        return split

    def _batches(self, split: Split) -> Iterator[Any]:
        contents = replace(
            self._data.contents,
            open_dataset=partial(as_it_is, Dataset({"unlabelled": split})),
            splitting=Splitting(val_size=0, seed=0),
            given_classes=self.class_names or None,
            wanted_task=None,
            wanted_columns=(),
            bad_images=BadImages(),
        )
        loaders = replace(self._data.loaders, contents=contents, device_batches=None, eval_cache_gb=0)
        return iter(loaders.loader_for_predicting("unlabelled", self.device, self._batch_size))

    def _predict(self, batch: Any, split: Split) -> Sequence[Prediction]:
        images, is_ours = batch[0], isinstance(self.model, StokerModule)
        if is_ours:
            images = self._data.loaders.pipelines.evaluation.output.as_nchw(images)
        if self._task == "detection":
            batch = batch._replace(images=images)
            found = self.model.predict_step(batch, 0) if is_ours else place(self.model(list(images)), batch.targets)
            ids = batch.ids if hasattr(batch, "ids") else torch.stack([target["id"] for target in batch.targets])
            return [self._objects(Found.of(found), split, sample) for sample in ids.tolist()]
        if is_ours and images.shape[1] == 1:
            images = images.expand(-1, self.model.input_channels, -1, -1)
        outputs = self.model(images)
        outputs = outputs["out"] if isinstance(outputs, dict) else outputs
        names = self.class_names or list(map(str, range(outputs.shape[1])))
        if self._task == "segmentation":
            return [self._mask(*pair, split, names) for pair in zip(outputs, batch[-1].tolist(), strict=True)]
        return [FROM_A_ROW[self._task].of(row, names) for row in outputs.float().cpu()]  # type: ignore[attr-defined]

    def _objects(self, found: Found, split: Split, sample: int) -> ObjectsPrediction:
        annotations = boxes_in(split.target).annotations
        owners, boxes, scores, labels = (column.cpu().numpy() for column in found.detections)
        rows = np.flatnonzero((owners == annotations.image_ids[sample]) & (scores >= self._min_confidence))
        rows, (height, width) = rows[np.argsort(-scores[rows], kind="stable")], annotations.sizes[sample].tolist()
        corners = from_xywh(boxes[rows], "xyxy").clip(0, [width, height, width, height]).astype(np.float32)
        masks = None if found.masks is None else Shapes.of(found.masks[row] for row in rows).dense((height, width)) > 0
        names = [self.class_names[label - 1] if self.class_names else str(label) for label in labels[rows].tolist()]
        return ObjectsPrediction(corners, names, labels[rows], scores[rows], masks)

    def _mask(self, logits: Tensor, sample: int, split: Split, names: list[str]) -> MaskPrediction:
        task = self._data.contents.tasks["segmentation"]
        assert isinstance(task, Segmentation)
        size = self._data.loaders.pipelines.evaluation.size
        labels = torch.nn.functional.interpolate(logits[None].float(), size, mode="bilinear")[0].max(0).indices
        return MaskPrediction(np.asarray(task.at_own_size(split, sample, narrowed(labels.cpu().numpy()))), names)


class _Given(Store):
    """The caller's images. With a `size`, each is cut to its shape about the centre and scaled to it."""

    def __init__(self, images: list[Stored], decoding: Decoding, size: tuple[int, int] | None) -> None:
        self._images, self._decoding, self._size = images, decoding, size

    def __len__(self) -> int:
        return len(self._images)

    def read(self, sample: int) -> Stored:
        if self._size is None:
            return self._images[sample]
        with naming(self, sample):
            pixels = np.ascontiguousarray(open_image(self._images[sample], self._decoding).whole())
        return ImageOps.fit(Image.fromarray(pixels), self._size[::-1], Image.Resampling.BILINEAR)

    def name(self, sample: int) -> str:
        image = self._images[sample]
        return str(image) if isinstance(image, str | os.PathLike) else str(sample)


def _saved_data(saved: SavedRun) -> StokerDataModule:
    """The run's DataModule, for its preprocessing. It opens nothing until it is asked for its own images."""
    if saved.data_module is None:
        raise ResumeError("The checkpoint does not hold its DataModule's arguments.\nPass the DataModule as data=.")
    # A demo's would write its images.
    kind: Any = next(each for each in saved.data_module.__mro__ if not each.__name__.startswith("Demo"))
    arguments = saved.data_module.saved_arguments(
        saved.checkpoint, {*kind.data_arguments, *LEFT_BEHIND, *NOT_FOR_NEW_IMAGES}
    )
    try:
        return kind(**{key: from_plain(key, value) for key, value in arguments.items()} | {"root": os.devnull})
    except ResumeError as error:
        raise ResumeError(f"{str(error).splitlines()[0]}\nPass the run's DataModule as data=.") from None


def _saved_model(saved: SavedRun) -> LightningModule:
    if saved.model is None:
        raise ResumeError("The checkpoint's model is not one of Stoker's own.\nPass a new instance of it as model=.")
    return saved.model(**saved.model.saved_arguments(saved.checkpoint, ()))
