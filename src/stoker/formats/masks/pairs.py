"""Find each image's mask, by the names of the files and of their folders."""

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.formats.folder_names import IMAGE_WORDS, TARGET_WORDS, FolderName
from stoker.formats.tables.locating import split_of_folder
from stoker.stores.files import Listing
from stoker.stores.scanning import list_images
from stoker.stores.texts import read_text
from stoker.targets.class_maps import normalised

MASK_WORDS = TARGET_WORDS | {"ann", "seg", "groundtruth", "truth"}
ROLE_WORDS = MASK_WORDS | IMAGE_WORDS | {"dir", "class", "ground"}
OTHER_MASKS = {"object", "objects", "instance", "instances", "panoptic"}
MASK_ENDING = re.compile(r"[_-](mask|gt|label|seg|segmentation|l)$", re.IGNORECASE)


class Pairs(NamedTuple):
    """One split's images, and the place of each one's mask in `masks`. It has none if no image of it has one."""

    images: Listing
    masks: Listing
    places: np.ndarray


def find_pairs(root: Path, mask_folder: str | None) -> dict[str, Pairs]:
    """By split, or nothing if there are no masks. `mask_folder` is the name of their folders, if it is given."""
    listing = list_images(root)
    names = list(listing.names)
    is_mask = [_is_for_masks(name.rpartition("/")[0], mask_folder) for name in names]
    masks = defaultdict(list)
    for file in (file for file, role in enumerate(is_mask) if role):
        masks[_key(names[file], mask_folder)].append(file)
    if not masks:
        return {}
    listed, splits = _listed_by_voc(root), defaultdict(list)
    for file in (file for file, role in enumerate(is_mask) if role is False):
        folder, key = names[file].rpartition("/")[0], _key(names[file], mask_folder)
        is_voc = "JPEGImages" in folder  # of which only a part has masks
        split = listed.get(key[1]) if listed and is_voc else split_of_folder(folder) or "train"
        if split and (key in masks or listed or not is_voc):
            splits[split].append((file, _mask_for(root, names, file, masks.get(key, []))))
    return {_name_for(split, pairs): _checked(listing, split, pairs) for split, pairs in splits.items()}


@lru_cache(2**16)
def _is_for_masks(folder: str, mask_folder: str | None) -> bool | None:
    """None for a folder that holds neither the images nor these masks."""
    parts = folder.split("/")
    if mask_folder in parts:
        return True
    # The innermost folder that tells counts, as a dataset's own may be called `lung_segmentation`.
    for name in map(FolderName, reversed(parts)):
        if name.has(MASK_WORDS):
            return None if mask_folder or name.has(OTHER_MASKS) else True
        if name.has(IMAGE_WORDS):
            return False
    return False


def _key(path: str, mask_folder: str | None) -> tuple[str, str]:
    """What an image's path and its mask's have in common."""
    folder, _, name = path.rpartition("/")
    return _place_of(folder, mask_folder), MASK_ENDING.sub("", normalised(name.rpartition(".")[0]))


@lru_cache(2**16)
def _place_of(folder: str, mask_folder: str | None) -> str:
    parts: list[str] = []
    for name in map(FolderName, (part for part in folder.split("/") if part != mask_folder)):
        own = [*(word for word in name.words if word not in ROLE_WORDS), *re.findall(r"\d+", name.text)]
        parts += own if name.has(ROLE_WORDS) else [name.text.lower()]
    return "/".join(filter(None, parts))


def _mask_for(root: Path, names: list[str], image: int, found: list[int]) -> int:
    if len(found) > 1:
        raise DataError(
            f"Both {names[found[0]]} and {names[found[1]]} in {root} could be the mask of {names[image]}.\n"
            "Set mask_folder to the name of the right folder, or remove one of them."
        )
    return found[0] if found else -1


def _listed_by_voc(root: Path) -> dict[str, str]:
    """Each listed image's split, by its name."""
    lists = {split: path for split in ("train", "val") for path in _voc_lists(root, split)}
    return {normalised(stem): split for split, path in lists.items() for stem in read_text(path).split()}


def _voc_lists(root: Path, split: str) -> list[Path]:
    return [path for above in ("", "*/", "*/*/") for path in root.glob(f"{above}ImageSets/Segmentation/{split}.txt")][
        :1
    ]


def _name_for(split: str, pairs: list[tuple[int, int]]) -> str:
    return "unlabelled" if split == "test" and all(mask < 0 for _, mask in pairs) else split


def _checked(listing: Listing, split: str, pairs: list[tuple[int, int]]) -> Pairs:
    images, masks = np.array(pairs).T
    if _name_for(split, pairs) == "unlabelled":
        return Pairs(listing.take(images), listing.take(masks[:0]), masks[:0])
    if (masks < 0).any():
        raise DataError(
            f"{listing.describe(int(images[masks.argmin()]))} has no mask ({np.count_nonzero(masks < 0)} such).\n"
            "Give it one of the same name, or remove it."
        )
    distinct, places, uses = np.unique(masks, return_inverse=True, return_counts=True)
    if uses.max() > 1:
        first, second, *_ = map(listing.describe, images[places == uses.argmax()].tolist())
        raise DataError(f"{first} and {second} would share one mask.\nRename or remove one of them.")
    return Pairs(listing.take(images), listing.take(distinct), places)
