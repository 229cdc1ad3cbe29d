"""Pascal VOC's format: an XML file for each image, in `Annotations` or beside the image."""

import math
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from stoker.errors import DataError
from stoker.formats.boxes.dataset import Sources
from stoker.formats.boxes.indexing import BoxSource, version_of
from stoker.formats.boxes.records import Records
from stoker.formats.boxes.small_files import contents_of
from stoker.formats.folder_names import TARGET_WORDS, FolderName
from stoker.formats.tables.locating import split_of_folder
from stoker.stores.files import Listing
from stoker.stores.finding import FileFinder
from stoker.stores.scanning import is_hidden, list_images
from stoker.stores.texts import read_text
from stoker.targets.class_maps import normalised

SPLIT_LISTS = {"train": ("train", "trainval"), "val": ("val", "valid"), "test": ("test",)}
CORNERS = ("xmin", "ymin", "xmax", "ymax")


class _Annotation(NamedTuple):
    """Flat tuples, as the garbage collector would spend seconds on a list for each box."""

    file_name: str
    size: tuple[float, float]
    names: tuple[str, ...]
    corners: tuple[float, ...]
    difficult: tuple[bool, ...]


def xml_files(root: Path) -> Iterator[str]:
    """Their paths from `root`, found as they are asked for."""
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if not is_hidden(name))
        prefix = Path(folder).relative_to(root).as_posix() + "/"
        yield from (prefix.removeprefix("./") + name for name in sorted(files) if _is_xml(name))


def _is_xml(name: str) -> bool:
    return name.lower().endswith(".xml") and not is_hidden(name)


def sources(root: Path) -> Sources:
    """The splits that `ImageSets/Main` lists, or else those that the folders are named for."""
    if len(years := sorted(root.glob("*/ImageSets"))) > 1:
        raise DataError(f"{years[0].parent} and {years[1].parent} are two datasets.\nSet root to one of them.")
    root = years[0].parent if years else root
    home = root / "Annotations" if (root / "Annotations").is_dir() else root
    prefix = "" if home == root else f"{home.name}/"
    files = [prefix + file for file in xml_files(home)]
    if not files:
        raise DataError(f"There are no XML files in {root}.\nCheck root and format.")
    images = root / "JPEGImages" if (root / "JPEGImages").is_dir() else root
    splits = _listed(root, files) or _by_folders(files)
    return {name: partial(_source, root, own, images) for name, own in splits.items()}


def _listed(root: Path, files: list[str]) -> dict[str, list[str]]:
    by_stem, splits = {normalised(_stem(file)): file for file in files}, {}
    for split, names in SPLIT_LISTS.items():
        path = next(filter(Path.is_file, (root / f"ImageSets/Main/{name}.txt" for name in names)), None)
        lines = [normalised(line.strip()) for line in read_text(path).splitlines() if line.strip()] if path else []
        lines = list(dict.fromkeys(lines))
        own = [by_stem.get(line) or by_stem.get(_stem(line.replace("\\", "/"))) for line in lines]
        if None in own and (split != "test" or any(own)):  # VOC 2012's test annotations are not public
            raise DataError(
                f"{path} lists {lines[own.index(None)]!r}, which has no XML file.\nAdd it, or remove the line."
            )
        if any(own):
            splits[split] = list(filter(None, own))
        if path and path.stem == "trainval" and (root / "ImageSets/Main/val.txt").is_file():
            held_out = set(read_text(root / "ImageSets/Main/val.txt").split())
            splits[split] = [file for file in splits[split] if _stem(file) not in held_out]
    return splits


def _by_folders(files: list[str]) -> dict[str, list[str]]:
    splits = defaultdict(list)
    for file in files:
        splits[split_of_folder(file.rpartition("/")[0]) or "train"].append(file)
    return splits


def _stem(path: str) -> str:
    return posixpath.splitext(path.rpartition("/")[2])[0]


def _source(root: Path, files: list[str], images: Path) -> BoxSource:
    listing, paths = list_images(images), [f"{root}/{file}" for file in files]
    read = partial(_records, root, files, listing)
    return BoxSource(("voc", files[0]), version_of(paths, listing), read, images, listing, box_format="xyxy")


def _records(root: Path, files: list[str], listing: Listing) -> tuple[Records, Listing]:
    paths, finder = [f"{root}/{file}" for file in files], FileFinder(listing.names)
    parsed = list(map(_parsed, paths, contents_of(paths, "Reading annotations")))
    found = [_image_for(finder, file, each.file_name, root) for file, each in zip(files, parsed, strict=True)]
    owners: dict[str, str] = {}
    for file, image in zip(files, found, strict=True):
        if image and owners.setdefault(image, file) != file:
            raise DataError(f"Both {owners[image]} and {file} in {root} describe {image}.\nName each like its image.")
    names = [name for each in parsed for name in each.names]
    label_of = {name: label for label, name in enumerate(sorted(set(names)))}
    corners = np.fromiter(chain.from_iterable(each.corners for each in parsed), np.float64).reshape(-1, 4)
    near = corners[:, :2]
    corners[:, :2] = np.where(near >= 0, np.maximum(near - 1, 0), near)  # VOC counts from 1, though not all tools do
    records = Records.plain(
        root,
        list(label_of),
        [image or file for image, file in zip(found, files, strict=True)],
        [finder.numbers[image] if image else -1 for image in found],
        np.arange(len(files)).repeat([len(each.names) for each in parsed]),
        [label_of[name] for name in names],
        corners,
    )
    difficult = np.array([flag for each in parsed for flag in each.difficult], np.bool_)
    return replace(records, sizes=np.array([each.size for each in parsed]), difficult=difficult), listing


def _image_for(finder: FileFinder, file: str, stated: str, root: Path) -> str | None:
    """The image that is named like the XML file. The name inside that is often out of date, so it comes second."""
    folder = file.rpartition("/")[0]
    found = finder.candidates(_stem(file)) or finder.candidates(stated)
    if len(found) > 1:
        split = split_of_folder(folder)
        beside = [path for path in found if path.rpartition("/")[0] == folder]
        pictures = [path for path in found if not FolderName(path.rpartition("/")[0]).has(TARGET_WORDS)]
        found = beside or [path for path in pictures if split_of_folder(path.rpartition("/")[0]) == split] or found
    if len(found) > 1:
        raise DataError(f"Both {found[0]} and {found[1]} could be the image of {root / file}.\nRemove or rename one.")
    return found[0] if found else None


def _parsed(path: str, contents: bytes) -> _Annotation:
    try:
        if b"<!ENTITY" in contents.replace(b"\0", b""):
            raise ValueError("it defines XML entities, which are not expanded")
        top = ElementTree.fromstring(contents.lstrip())
        if top.tag != "annotation":
            raise ValueError(f"it holds <{top.tag}>, not <annotation>")
        names, corners, difficult = [], [], []
        for number, found in enumerate(top.findall("object"), 1):  # direct children, as parts have boxes too
            names.append(normalised((found.findtext("name") or "").strip()))
            if not names[-1] or (box := found.find("bndbox")) is None:
                raise ValueError(f"its object {number} lacks a name or a bndbox")
            corners += [float(box.findtext(corner) or "nan") for corner in CORNERS]
            if not math.isfinite(sum(corners[-4:])):
                raise ValueError(f"its object {number} lacks one of {', '.join(CORNERS)}")
            difficult.append((found.findtext("difficult") or "").strip().lower() in ("1", "true"))
        size = top.find("size")
        height, width = (float((size is not None and size.findtext(side)) or "nan") for side in ("height", "width"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(f"Cannot read {path}: {error}.\nCorrect it, and save it as UTF-8.") from error
    file_name = (top.findtext("filename") or "").strip()
    return _Annotation(file_name, (height, width), tuple(names), tuple(corners), tuple(difficult))
