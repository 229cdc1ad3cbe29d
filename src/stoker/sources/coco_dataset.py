"""A detection dataset on disk: its splits' images and annotations."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from stoker.errors import ConfigError
from stoker.sources.annotations import Annotations, load_annotations, without_boxes
from stoker.sources.coco_layouts import SplitFiles, find_splits, images_beside
from stoker.sources.listing import Listing
from stoker.sources.packs.datasets import packed_boxes
from stoker.sources.packs.format import is_pack
from stoker.sources.packs.reader import Pack
from stoker.sources.scanning import list_images


class CocoDataset:
    """The splits are train, val, test and unlabelled, as far as they exist. Each is read when it is first needed.

    Args:
        given: for each split an annotation file and a folder of images, which take the place of those under `root`.
    """

    def __init__(
        self,
        root: Path | None,
        given: Mapping[str, tuple[Path | None, ...]],
        unlabelled: Path | None,
        box_frame: str,
        box_format: str | None,
    ) -> None:
        self._box_frame, self._box_format, self._unlabelled = box_frame, box_format, unlabelled
        self._read: dict[str, tuple[Listing, Annotations]] = {}
        self._files: dict[str, SplitFiles] = {}
        self._pack = Pack(root) if root is not None and is_pack(root) else None
        if self._pack:
            self._pack.check_kind("boxes")
            if any(path for paths in given.values() for path in paths):
                raise ConfigError(f"The pack {root} holds its images and annotations. Leave their paths unset.")
        else:
            self._find_files(root, given)
        stored = {*(self._pack.about["splits"] if self._pack else self._files), *["unlabelled"] * bool(unlabelled)}
        self.names = [name for name in ("train", "val", "test", "unlabelled") if name in stored]

    def _find_files(self, root: Path | None, given: Mapping[str, tuple[Path | None, ...]]) -> None:
        named = {split for split, (annotations, _) in given.items() if annotations}
        if root is not None and root.is_file():
            self._files["train"] = SplitFiles(root, images_beside(root))
        elif root is not None and (root.exists() or self._unlabelled is None):
            self._files = find_splits(root, named, {split: images for split, (_, images) in given.items() if images})
        for name, (annotations, images) in given.items():
            if annotations:
                self._files[name] = SplitFiles(annotations, images or images_beside(annotations))
            elif images and name in self._files:
                self._files[name] = self._files[name]._replace(images=images)
            elif images:
                raise ConfigError(f"{name}_images needs {name}_annotations. For images alone, set unlabelled.")
        if "test" in self._files and not len(self.split("test")[1].boxes):  # such as COCO's test-dev
            self._files["unlabelled"] = self._files.pop("test")
            if self._unlabelled is None:
                self._read["unlabelled"] = self._read["test"]

    @property
    def is_packed(self) -> bool:
        return self._pack is not None

    def split(self, name: str) -> tuple[Listing, Annotations]:
        if name in self._read:
            return self._read[name]
        if name == "unlabelled" and self._unlabelled:
            listing = list_images(self._unlabelled)
            self._read[name] = listing, without_boxes(listing)
        elif self._pack:
            self._read[name] = packed_boxes(self._pack, name)
        else:
            self._read[name] = load_annotations(*self._files[name], self._box_frame, self._box_format)
        return self._read[name]

    def listings(self) -> Iterator[Listing]:
        return (self.split(name)[0] for name in self.names)

    def labelled(self, count: int | None = None) -> list[Annotations]:
        """The first `count` of train, val and test."""
        return [self.split(name)[1] for name in self.names[:count] if name != "unlabelled"]
