"""Find the annotation files and image folders of a detection dataset, as COCO and the labelling tools lay them out."""

import difflib
import logging
import re
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from stoker.errors import ConfigError, DataError
from stoker.formats.boxes.coco import read_records
from stoker.formats.boxes.dataset import Sources
from stoker.formats.boxes.indexing import BoxSource, version_of
from stoker.formats.folder_contents import broken_link_error
from stoker.formats.folder_names import SPLIT_WORDS
from stoker.stores.scanning import is_hidden, list_images

log = logging.getLogger(__name__)

SPLIT = re.compile(rf"({'|'.join(SPLIT_WORDS)})(-dev)?(\d{{4}})?", re.I)
PREFIX = re.compile(r"(bbox_only_)?(instances_|annotations_|image_info_)?", re.I)
# Roboflow's, Label Studio's, labelme2coco's, labelme's and FiftyOne's, and other plain names.
UNTAGGED = ("_annotations.coco", "result", "dataset", "annotations", "labels", "instances", "coco")


NamedFiles = Mapping[str, tuple[Path | None, Path | None]]  # for each split an annotation file and a folder of images


class SplitFiles(NamedTuple):
    annotations: Path
    images: Path


def has_annotations(root: Path) -> bool:
    return bool(_candidates(root))


def sources(root: Path | None, named: NamedFiles) -> Sources:
    """The splits under `root`. The `named` files take the place of those that are found there."""
    files = {}
    if root is not None and root.is_file():
        files["train"] = SplitFiles(root, images_beside(root))
    elif root is not None:
        with_annotations = {split for split, (annotations, _) in named.items() if annotations}
        files = find_splits(root, with_annotations, {split: images for split, (_, images) in named.items() if images})
    for name, (annotations, images) in named.items():
        if annotations:
            files[name] = SplitFiles(annotations, images or images_beside(annotations))
        elif images and name in files:
            files[name] = files[name]._replace(images=images)
        elif images:
            raise ConfigError(f"{name}_images needs {name}_annotations. For images alone, set unlabelled.")
    return {name: partial(_source, *paths) for name, paths in files.items()}


def _source(path: Path, images: Path) -> BoxSource:
    if not path.is_file():
        raise DataError(f"There is no file {path}.\nCheck the path.")
    listing = list_images(images)
    return BoxSource(
        path.resolve(), version_of([path], listing), lambda: (read_records(path), listing), images, listing
    )


def find_splits(root: Path, named: Collection[str], images: Mapping[str, Path]) -> dict[str, SplitFiles]:
    """Train, val and test, as far as they have both annotations and images. A lone file is the train split.

    Args:
        named: the splits whose annotations the user has named. They are not looked for.
        images: the folders of images that the user has named, by split.
    """
    if not root.exists():
        raise DataError(
            f"There is no {root}.\nSet root to a folder with annotations/, train2017/ and val2017/ from "
            "cocodataset.org, or to a labelling tool's COCO export."
        )
    tagged: dict[str, list[tuple[str, Path]]] = {"train": [], "val": [], "test": []}
    untagged = []
    for file, tag in _candidates(root):
        match = SPLIT.fullmatch(tag)
        if match:
            tagged[SPLIT_WORDS[match[1].lower()]].append((tag, file))
        else:
            untagged.append((tag, file))
    if not tagged["train"] and (len(untagged) == 1 or not any(tagged.values())):
        tagged["train"] = untagged
    wanted = {split: found for split, found in tagged.items() if found and split not in named}
    splits = {
        split: files for split, found in wanted.items() if (files := _chosen(root, split, found, images.get(split)))
    }
    for split in wanted.keys() - splits.keys():
        _report_missing_images(root, split, wanted[split], taken=[files.images for files in splits.values()])
    # COCO 2017 trains on most of 2014's validation images.
    train_year = _year(splits["train"].annotations.stem) if "train" in splits else ""
    splits = {split: files for split, files in splits.items() if not "" < _year(files.annotations.stem) < train_year}
    if not splits and not named:
        raise DataError(
            f"There are no COCO annotations with a folder of images in {root}, nor boxes in another known format.\n"
            "Set root to the folder above annotations/, or set train_annotations and train_images."
        )
    return splits


def images_beside(annotations: Path) -> Path:
    """Where the images of a file that the user has named would be."""
    root = annotations.parent.parent if annotations.parent.name.lower() == "annotations" else annotations.parent
    return _image_folder(root, _tag(annotations) or "", annotations) or root


def _candidates(root: Path) -> list[tuple[Path, str]]:
    """Each annotation file, with the part of its name or folder that tells its split."""
    folders = [path for path in sorted(root.iterdir()) if path.is_dir() and not is_hidden(path.name)]
    found = []
    for folder in (
        root,
        *(path for path in folders if path.name.lower() == "annotations" or SPLIT.fullmatch(path.name)),
    ):
        for file in sorted(folder.glob("*.[jJ][sS][oO][nN]")):
            if (tag := _tag(file)) is not None:
                found.append((file, folder.name if folder != root and SPLIT.fullmatch(folder.name) else tag))
    return found


def _tag(file: Path) -> str | None:
    """None for other JSON files: captions, keypoints, or labelme's one for each image."""
    if file.stem.lower() in UNTAGGED:
        return ""
    tag = PREFIX.sub("", file.stem, count=1)
    return tag if tag != file.stem or SPLIT.fullmatch(tag) else None


def _report_missing_images(root: Path, split: str, found: list[tuple[str, Path]], taken: list[Path]) -> None:
    """Refuse a split whose folder of images seems to be misnamed, and warn of one that has none at all.

    COCO's annotations come in one archive, so they are often there without a split's images.
    """
    tag, annotations = max(found)
    folders = [path for home in (root, root / "images") if home.is_dir() for path in sorted(home.iterdir())]
    for folder in folders:
        if folder.is_symlink() and not folder.exists() and folder.name == tag:
            raise broken_link_error(folder)
        if folder.is_dir() and folder not in taken and _may_be_meant(folder.name, split, tag):
            raise DataError(
                f"{annotations} has no folder of images named {tag}, but there is {folder}.\n"
                f"Rename that folder, or set {split}_images to it."
            )
    log.warning("There is no %s split, as %s has no folder of images named %s.", split, annotations, tag)


def _may_be_meant(name: str, split: str, tag: str) -> bool:
    if known := SPLIT.fullmatch(name):
        return SPLIT_WORDS[known[1].lower()] == split and not (_year(name) and _year(tag) and _year(name) != _year(tag))
    return split in name.lower() or bool(difflib.get_close_matches(name.lower(), [tag.lower()], cutoff=0.7))


def _chosen(root: Path, split: str, found: list[tuple[str, Path]], given_images: Path | None) -> SplitFiles | None:
    """The latest year's, and the stock file before a reduced one."""

    def rank(tag: str, file: Path) -> tuple[bool | str, ...]:
        return _year(tag), not file.name.startswith("image_info"), "-dev" in tag, not file.name.startswith("bbox_only")

    usable = [
        (rank(tag, file), file, images)
        for tag, file in found
        if (images := given_images or _image_folder(root, tag, file))
    ]
    best = [SplitFiles(file, images) for key, file, images in usable if key == max(usable)[0]]
    if len(best) > 1:
        raise DataError(
            f"Both {best[0].annotations} and {best[1].annotations} could be the {split} split.\n"
            f"Set {split}_annotations to one of them."
        )
    return best[0] if best else None


def _image_folder(root: Path, tag: str, annotations: Path) -> Path | None:
    tag = tag.replace("-dev", "")
    home = annotations.parent if SPLIT.fullmatch(annotations.parent.name) else root
    own = [root / tag, root / "images" / tag] if tag and home == root else []
    # A file with a year is for that year's folder alone, and must not claim the images of another.
    shared = [] if own and _year(tag) else [home / "images", home]
    return next((folder for folder in (*own, *shared) if folder.is_dir()), None)


def _year(name: str) -> str:
    return name[-4:] if name[-4:].isdigit() else ""
