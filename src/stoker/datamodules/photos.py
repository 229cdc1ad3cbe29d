"""What the datasets of image files share: bad files, held-out splits, class maps and the evaluation cache."""

import logging
import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from stoker import checks
from stoker.checkpoint_files import section
from stoker.datamodules.base import StokerDataModule
from stoker.datamodules.splits import Split
from stoker.errors import ConfigError, DataError
from stoker.loading import memory
from stoker.sources.base import Source
from stoker.sources.class_maps import load_class_map
from stoker.sources.conversion import ALPHA_RULES
from stoker.sources.decoding import Decoding
from stoker.sources.depth import DepthSurvey
from stoker.sources.listing import Listing
from stoker.sources.packs.datasets import PackContents
from stoker.sources.remembered import PixelMemory, RememberedSource
from stoker.sources.screening import bad_images
from stoker.storage import user_path

log = logging.getLogger(__name__)

AUTO_VAL_SIZE = 0.1
PathLike = str | os.PathLike[str]


class PhotoDataModule(StokerDataModule):
    """
    Args:
        classes: the class map: `imagenet1k`, a file, or names. By default the train split's, or a checkpoint's.
        unlabelled: a folder of images to predict on.
        on_bad_image: `error`, or `skip` to decode all images once beforehand and leave out those that fail.
        max_bad_images: the most that a split may lose so.
        max_pixels: a larger image is a bad one, and is not decoded.
        bit_depth: how many of their bits the 16-bit images use, from 8 to 16. By default all, unless none does.
        alpha: `drop` transparency, or put images on `white` or `black`. By default it is dropped, unless that would
            leave one flat colour.
        eval_cache_gb: memory for evaluation pixels, on the whole node. By default what the job can spare, at most 8.
        val_size: held out of the train set; a validation split on disk then serves as the test. `auto` holds out a
            tenth only if there is none.
        options: those of `StokerDataModule`.
    """

    root: Path | None

    def __init__(
        self,
        *,
        classes: PathLike | Sequence[str] | None = None,
        unlabelled: PathLike | None = None,
        on_bad_image: str = "error",
        max_bad_images: int = 100,
        max_pixels: int = 250_000_000,
        bit_depth: int | None = None,
        alpha: str | None = None,
        eval_cache_gb: float | None = None,
        val_size: int | float | str | None = None,
        **options: Any,
    ) -> None:
        self.unlabelled = None if unlabelled is None else user_path(unlabelled)
        self.on_bad_image = checks.choice("on_bad_image", on_bad_image, ("error", "skip"))
        self.max_bad_images = checks.integer("max_bad_images", max_bad_images, 0)
        self.max_pixels = checks.integer("max_pixels", max_pixels, 1)
        self.bit_depth = checks.optional_integer("bit_depth", bit_depth, 8, 16)
        self.alpha = checks.choice("alpha", alpha, (None, *ALPHA_RULES))
        self.eval_cache_gb = None if eval_cache_gb is None else checks.number("eval_cache_gb", eval_cache_gb, 0)
        self.bad_images: dict[str, str] = {}  # path: cause, for the splits read so far
        self._given_classes = None if classes is None else load_class_map(classes)
        self._checkpoint_classes: list[str] | None = None
        self._faults: dict[str, dict[int, str]] = {}
        self._stops_at_faults = True
        self._auto_val_size = val_size == "auto"
        held_out: Any = None if self._auto_val_size else val_size
        super().__init__(val_size=held_out, **options)

    @property
    @abstractmethod
    def _stored_splits(self) -> Collection[str]:
        """Which of train, val, test and unlabelled are on disk."""

    @property
    @abstractmethod
    def _own_classes(self) -> list[str]: ...

    @property
    @abstractmethod
    def _all_listings(self) -> Callable[[], Iterable[Listing]]:
        """Gives the images of every split. It goes to worker processes, so it must not hold the DataModule."""

    @cached_property
    def decoding(self) -> Decoding:
        """How its files become pixels, with EXIF orientation applied."""
        return Decoding(
            exif_orientation=True,
            max_pixels=self.max_pixels,
            bit_depth=self.bit_depth,
            alpha=self.alpha,
            dataset_is_deep=DepthSurvey(self._all_listings, self.max_pixels),
        )

    @classmethod
    def saved_arguments(cls, checkpoint: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
        saved = super().saved_arguments(checkpoint, given)
        if isinstance(saved.get("classes"), str) and cls.__qualname__ in checkpoint:
            # The state has the names, and the file may be gone.
            saved["classes"] = section(checkpoint, cls.__qualname__).get("classes")
        return saved

    @abstractmethod
    def _images_of(self, stored: str) -> tuple[Listing, Decoding]: ...

    @abstractmethod
    def _read(self, stored: str) -> Split: ...

    @abstractmethod
    def pack_contents(self) -> PackContents: ...

    @property
    def class_names(self) -> list[str]:
        return self._given_classes or self._checkpoint_classes or self._own_classes

    @property
    def split_names(self) -> tuple[str, ...]:
        return tuple(name for name in ("train", "val", "test", "unlabelled") if name in self._origins)

    def prepare_data(self) -> None:
        """Index the labelled splits, and check their images if bad ones are to be skipped."""
        fitting = self.trainer is None or self.trainer.state.fn == "fit"
        for stored in self._stored_splits if fitting else ():
            if stored != "unlabelled":
                self._skipped(stored)

    def tolerant(self) -> Self:
        """A copy that reads its splits anew, and lists missing files in `bad_images` where this one would stop."""
        other = copy(self)
        vars(other).pop("_splits", None)
        other.bad_images, other._stops_at_faults = {}, False
        return other

    def _take_classes(self, state: Mapping[str, Any]) -> None:
        """The checkpoint's class map replaces the data's, which may lack classes."""
        if self._given_classes is None and self.class_names != state["classes"]:
            self._checkpoint_classes = state["classes"]
            self._splits.clear()
        super()._take_classes(state)

    def _evaluation_source(self, name: str) -> Source:
        source = self.samples(name).source
        if self._eval_pipeline.holds_gil or self._only_evaluating:
            return source  # it would be read in other processes, or only once
        return RememberedSource(source, self._memory, (name, self._seed))

    @cached_property
    def _memory(self) -> PixelMemory:
        ranks = self._context.ranks_on_node
        if self.eval_cache_gb is None:
            return PixelMemory(memory.budget(ranks).evaluation_cache)
        return PixelMemory(self.eval_cache_gb * 1e9 / ranks)

    @property
    def _preprocessing(self) -> str:
        return f"{super()._preprocessing}, bit_depth={self.bit_depth}, alpha={self.alpha}"

    @property
    def _held_out(self) -> int | float:
        return (0 if "val" in self._stored_splits else AUTO_VAL_SIZE) if self._auto_val_size else self.val_size

    @cached_property
    def _origins(self) -> dict[str, str]:
        """For each split, the one on disk that it is read from."""
        origins = {name: name for name in self._stored_splits}
        if self._held_out and "train" in origins:
            if {"val", "test"} <= set(origins):
                raise ConfigError("The dataset has a validation and a test split already. Leave val_size unset.")
            origins |= {"test": "val", "val": "train"} if "val" in origins else {"val": "train"}
        return origins

    def _read_splits(self, name: str) -> dict[str, Split]:
        if self._origins[name] == "train":
            return self._read("train").with_validation(self._held_out, self.split_seed)
        return {name: self._read(self._origins[name])}

    def _skipped(self, stored: str, missing: Sequence[str] = ()) -> list[int]:
        """The files to leave out. `missing` are images that the split should have, and count as bad ones."""
        listing, decoding = self._images_of(stored)
        if self.on_bad_image == "error" and missing and self._stops_at_faults:
            raise DataError(
                f"There is no file under {listing.root} for {missing[0]} ({len(missing)} such).\n"
                "Check the folder of images, or set on_bad_image=skip."
            )
        named = dict.fromkeys(missing, "the file is missing")
        if self.on_bad_image == "error":
            self.bad_images |= named
            return []
        if stored not in self._faults:
            self._faults[stored] = bad_images(listing, decoding)
        named |= {listing.describe(file): cause for file, cause in self._faults[stored].items()}
        lines = [f"\n  {path}: {cause}" for path, cause in named.items()]
        if len(named) > self.max_bad_images:
            raise DataError(
                f"{len(named)} of the {stored} images cannot be read, more than max_bad_images={self.max_bad_images}:"
                f"{''.join(lines[:3])}\nRepair them, or raise max_bad_images."
            )
        if named.keys() - self.bad_images.keys():
            log.warning("Skipping %d of the %s images, which cannot be read:%s", len(named), stored, "".join(lines))
        self.bad_images |= named
        return list(self._faults[stored])
