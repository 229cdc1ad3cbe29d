"""YOLO's format: a text file of boxes or polygons for each image, and mostly a YAML file that names the splits."""

import math
import os
import posixpath
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from stoker.errors import ConfigError, DataError
from stoker.formats.boxes.dataset import Sources
from stoker.formats.boxes.indexing import BoxSource, version_of
from stoker.formats.boxes.records import Records
from stoker.formats.boxes.small_files import contents_of
from stoker.formats.folder_contents import Folder, files_under
from stoker.formats.folder_names import SPLIT_WORDS
from stoker.formats.tables.locating import split_of_folder
from stoker.stores.files import Listing
from stoker.stores.finding import FileFinder
from stoker.stores.locations import relative
from stoker.stores.scanning import list_images
from stoker.stores.stamps import stamps
from stoker.stores.texts import decoded, read_text

NAME_FILES = ("classes.txt", "obj.names", "_darknet.labels", "labels/classes.txt")
MAX_YAML_BYTES, MAX_CLASSES = 2**22, 10**6
BEYOND_IMAGE = 1.5  # a fraction above this is in pixels
ROW = "A row is `class x y width height`, with the box's centre and size as fractions of the image, or a polygon."


@dataclass(frozen=True)
class _Export:
    """`names` is None if the classes are only numbered. `described_in` is the file that they are from."""

    names: list[str] | None
    described_in: Path
    has_keypoints: bool = False


def description_in(root: Path) -> Path | None:
    """The YAML file in a folder that names splits and classes."""
    found = [path for path in sorted(root.glob("*.y*ml")) if _describes_data(path)]
    if len(found) > 1:
        raise ConfigError(f"Both {found[0]} and {found[1]} describe a dataset.\nSet root to one of these files.")
    return found[0] if found else None


def has_label_files(root: Path) -> bool:
    image = next(files_under(root), None)
    if image is None:
        return False
    folder = Path(_label_path(image)).parent
    return (
        folder.is_dir()
        and any(name.endswith(".txt") for name in Folder(folder).files)
        and (folder != Path(image).parent or Path(_label_path(image)).is_file())
    )


def sources(root: Path) -> Sources:
    """For a folder, or for a YAML file. Only such a file that the user has named may lead out of its folder."""
    path = root if root.is_file() else description_in(root)
    if path is None:
        return _by_folders(root)
    description = _loaded(path)
    export = _Export(_names_in(path, description), path, "kpt_shape" in description)
    found = {}
    for key, entries in description.items():
        if (split := SPLIT_WORDS.get(key)) and entries:
            stated = entries if isinstance(entries, list) else [entries]
            places = [_place(path, description.get("path"), entry, may_leave=path == root) for entry in stated]
            if None in places and split != "test":  # exports name a test split that they lack
                raise DataError(
                    f"{path} names {stated[places.index(None)]!r} for {key}, which is not under {path.parent}.\n"
                    "Correct it. To follow paths that lead elsewhere, set root to the YAML file."
                )
            if None not in places:
                found[split] = partial(_listed_source, list(filter(None, places)), export)
    return found


def _loaded(path: Path) -> dict[Any, Any]:
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise ValueError("it is larger than 4 MiB")
        # As text throughout, or a class named `no` or `007` would lose its name.
        description = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise DataError(f"Cannot read {path}: {' '.join(str(error).split())}.\nCorrect its YAML.") from error
    return (
        {key: value for key, value in description.items() if value not in ("null", "~")}
        if isinstance(description, dict)
        else {}
    )


def _describes_data(path: Path) -> bool:
    description = _loaded(path)
    return bool(description.keys() & {"names", "nc"} and description.keys() & SPLIT_WORDS.keys())


def _names_in(path: Path, description: dict[Any, Any]) -> list[str] | None:
    names, count = description.get("names"), str(description.get("nc", ""))
    if names is None:
        return list(map(str, range(int(count)))) if count.isdecimal() and int(count) <= MAX_CLASSES else None
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(label)] for label in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise DataError(f"The names in {path} are neither a list, nor numbered from 0 with no gap.\nCorrect them.")
    return names


def _place(description: Path, base: object, entry: object, *, may_leave: bool) -> Path | None:
    """Paths were often written on another machine, or as Roboflow's are, so their first folders may be dropped."""
    if not isinstance(entry, str) or not isinstance(base, str | None):
        raise DataError(f"The paths in {description} must be text.\nCorrect them.")
    home, stated = description.parent, posixpath.join(base or "", entry).replace("\\", "/")
    parts = stated.split("/")
    for tail in (stated, *("/".join(parts[first:]) for first in range(1, len(parts) - (parts[-1] == "images")))):
        path = Path(os.path.normpath(home / tail))
        if tail and (may_leave or path.is_relative_to(home)) and os.path.exists(path):  # noqa: PTH110 (odd text)
            return path
    return None


def _by_folders(root: Path) -> Sources:
    named = next((root / name for name in NAME_FILES if (root / name).is_file()), None)
    named = named or next(root.glob("*/_darknet.labels"), None)
    names = [line.strip() for line in read_text(named).rstrip().splitlines()] if named else None
    export, listing = _Export(names, named or root), list_images(root)
    of_folders = np.array([split_of_folder(folder) or "" for folder in listing.names.folders.tolist()])
    splits = of_folders.repeat(listing.names.group_sizes)
    if not (splits == "train").any():
        splits = np.where(splits == "", "train", splits)
    return {
        name: partial(_source, listing, np.flatnonzero(splits == name), [], export)
        for name in set(splits.tolist()) - {""}
    }


def _listed_source(places: list[Path], export: _Export) -> BoxSource:
    """For folders of images, and text files that list images."""
    lists = [place for place in places if not place.is_dir()]
    homes = [export.described_in.parent if place in lists else place for place in places]
    listing = list_images(Path(os.path.commonpath(homes)))
    folders = [listing.root / folder for folder in listing.names.folders.tolist()]
    is_named = [any(map(folder.is_relative_to, places)) for folder in folders]
    files = set(np.flatnonzero(np.repeat(is_named, listing.names.group_sizes)).tolist())
    missing, finder = [], FileFinder(listing.names if lists else ())
    for path in lists:
        prefix = relative(path.parent, listing.root)
        for line in filter(None, map(str.strip, read_text(path).splitlines())):
            beside = posixpath.normpath(f"{prefix}/{line}")
            found = [beside] if beside in finder.numbers else finder.candidates(line)
            if len(found) > 1:
                raise DataError(f"Both {found[0]} and {found[1]} could be {line} in {path}.\nGive its whole path.")
            files.update(map(finder.numbers.__getitem__, found))
            missing += [] if found else [line]
    return _source(listing, np.array(sorted(files), np.int64), missing, export, places)


def _source(
    listing: Listing, files: np.ndarray, missing: list[str], export: _Export, places: Sequence[Path] = ()
) -> BoxSource:
    listing = listing.take(files)
    names = list(listing.names)
    if not names:
        raise DataError(
            f"There are no images in {places[0] if places else listing.root}.\nCheck {export.described_in}."
        )
    labels = [_label_path(f"{listing.root}/{name}") for name in names]
    version = version_of([export.described_in, *places, *labels], listing)
    key = "yolo", places, names[0]
    read = partial(_records, listing, names, labels, missing, export)
    return BoxSource(key, version, read, listing.root, listing, "upright", "cxcywh_fractions")


def _label_path(image: str) -> str:
    """In `labels` in place of the last folder named `images`, or else beside the image."""
    before, found, after = image.replace(os.sep, "/").rpartition("/images/")
    return f"{before}{found and '/labels/'}{after.rpartition('.')[0]}.txt"


def _records(
    listing: Listing, names: list[str], label_paths: list[str], missing: list[str], export: _Export
) -> tuple[Records, Listing]:
    sizes = stamps(label_paths)[:, 0]
    if (sizes < 0).all() and split_of_folder(str(listing.root / names[0])) != "test":
        raise DataError(f"No image in {listing.root} has a label file, such as {label_paths[0]}.\nPut them there.")
    filled = np.flatnonzero(sizes > 0).tolist()
    values, counts = array("d"), np.zeros(len(names), np.int64)
    for image, contents in zip(
        filled, contents_of([label_paths[image] for image in filled], "Reading labels"), strict=True
    ):
        own = _boxes_in(decoded(contents, label_paths[image]), label_paths[image], export)
        values.extend(chain.from_iterable(own))
        counts[image] = len(own)
    rows = np.array(values).reshape(-1, 5)
    labels = rows[:, 0].astype(np.int64)
    class_names = export.names or list(map(str, range(labels.max(initial=-1) + 1)))
    files, image_rows = [*range(len(names)), *[-1] * len(missing)], np.arange(len(names)).repeat(counts)
    records = Records.plain(listing.root, class_names, [*names, *missing], files, image_rows, labels, rows[:, 1:])

    @lru_cache(1)
    def rows_of(image: int) -> list[list[str]]:
        lines = read_text(Path(label_paths[image])).removesuffix("\x1a").splitlines()
        return list(filter(None, map(str.split, lines)))

    def outline(box: int, size: tuple[int, int]) -> list[list[float]]:
        words = rows_of(image_rows[box])[box - image_rows.searchsorted(image_rows[box])][1:]
        is_polygon = len(words) > 4 and not export.has_keypoints
        return [(np.array(words, np.float64).reshape(-1, 2) * size[::-1]).ravel().tolist()] if is_polygon else []

    return replace(records, outline=outline), listing


def _boxes_in(text: str, path: str, export: _Export) -> list[list[float]]:
    """Each row as a class, a centre and a size."""
    rows, limit = [], len(export.names) if export.names else MAX_CLASSES
    for number, line in enumerate(text.removesuffix("\x1a").splitlines(), 1):
        if not (words := line.split()):
            continue
        try:
            label, *values = map(float, words[:5] if export.has_keypoints else words)
            if len(values) < 4 or len(values) % 2:
                raise ValueError(f"it has {len(words)} numbers")
            if not (-BEYOND_IMAGE < min(values) <= max(values) < BEYOND_IMAGE and math.isfinite(sum(values))):
                raise ValueError("its numbers are no fractions")
            if not (0 <= label < limit and label.is_integer()):
                raise ValueError(f"{export.described_in} has no class {words[0]}")
        except ValueError as error:
            raise DataError(f"Cannot use line {number} of {path}: {error}.\n{ROW}") from error
        if len(values) > 4:
            left, right, top, bottom = min(values[::2]), max(values[::2]), min(values[1::2]), max(values[1::2])
            values = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
        rows.append([label, *values])
    return rows
