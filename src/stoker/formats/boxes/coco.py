"""Read a COCO annotation file into arrays, skipping what boxes do not need."""

import json
import re
from collections import Counter
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stoker.errors import DataError
from stoker.formats.boxes.records import Category, Id, Records

MAX_FILE_BYTES = 16 * 2**30  # Objects365's train file has 5 GB
RECORDS_AT_ONCE = 20_000
NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # in quotes. With zeros in front it is text
REMEDY = "Correct the record, or export the annotations again in COCO's format."


class _Image(msgspec.Struct, gc=False):
    id: Id | str
    file_name: str = ""
    coco_url: str | None = None  # LVIS has no file_name
    height: float | None = None
    width: float | None = None


class _Box(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """Not a list, as a million of those would keep the garbage collector busy."""

    left: float | None = None
    top: float | None = None
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id | str
    category_id: Id
    bbox: _Box
    area: float | None = None
    iscrowd: bool | float | None = None


class _Outlined(msgspec.Struct):
    segmentation: Any = None


class _File(msgspec.Struct):
    images: list[msgspec.Raw]
    categories: list[Category] = []
    annotations: list[msgspec.Raw] | None = None


def read_records(path: Path) -> Records:
    file = _outline(path)
    images: list[_Image] = _decoded(path, "images", file.images, 0, len(file.images), _Image)
    image_ids, text_ids = _image_ids(path, [image.id for image in images])
    numbers = dict(zip(text_ids, image_ids.tolist(), strict=False))
    raw = file.annotations or []
    # A part at a time, since each number is an object until it is in an array.
    parts = [_columns(path, raw, first, numbers) for first in range(0, max(len(raw), 1), RECORDS_AT_ONCE)]
    of_images, of_categories, boxes, areas, crowd = map(np.concatenate, zip(*parts, strict=True))
    category_ids = np.array([category.id for category in file.categories], np.int64)
    return Records(
        origin=path,
        categories=file.categories,
        image_ids=image_ids,
        text_ids=text_ids,
        file_names=[image.file_name or image.coco_url or "" for image in images],
        sizes=np.array([(image.height, image.width) for image in images], np.float64).reshape(-1, 2),
        image_rows=_rows(path, "image", image_ids, of_images),
        category_rows=_rows(path, "category", category_ids, of_categories),
        boxes=boxes,
        areas=areas,
        crowd=crowd,
        outline=lambda box, _size: msgspec.json.decode(raw[box], type=_Outlined).segmentation,
    )


def _image_ids(path: Path, stated: list[int | str]) -> tuple[NDArray[np.int64], list[str]]:
    """The numbers, and the ids as text if they are not all numbers. Such images are numbered from 1."""
    if all(isinstance(each, int) or NUMBER.fullmatch(each) for each in stated):
        return np.array(list(map(int, stated)), np.int64), []
    texts = list(map(str, stated))
    if repeated := [text for text, count in Counter(texts).items() if count > 1]:
        raise DataError(f"The image id {repeated[0]!r} occurs twice in {path}.\n{REMEDY}")
    return np.arange(1, len(texts) + 1), texts


def _of_images(path: Path, first: int, stated: list[int | str], numbers: dict[str, int]) -> NDArray[np.int64]:
    """The numbers of the images that annotations name. `numbers` has those of ids that are text."""
    try:
        return np.array([numbers[str(each)] for each in stated] if numbers else stated, np.int64)
    except (KeyError, ValueError, OverflowError) as error:
        row = next(
            row
            for row, each in enumerate(stated)
            if str(each) not in numbers and (numbers or not NUMBER.fullmatch(str(each)))
        )
        raise DataError(
            f"annotations[{first + row}] in {path} has the image_id {stated[row]!r}, which no image has.\n{REMEDY}"
        ) from error


def _outline(path: Path) -> _File:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError("it is larger than 16 GiB")
        contents = path.read_bytes()
        try:
            return msgspec.json.decode(contents, type=_File, strict=False)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # The slower parser also takes byte order marks, UTF-16 and NaN, and names the line of a real fault.
            return msgspec.json.decode(msgspec.json.encode(json.loads(contents)), type=_File, strict=False)
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise DataError(
            f"Cannot read {path}: {error}.\nIt must be JSON in UTF-8, with COCO's images, annotations and categories."
        ) from error


def _decoded(path: Path, key: str, raw: list[msgspec.Raw], first: int, stop: int, kind: type) -> list[Any]:
    decode: Any = msgspec.json.Decoder(kind, strict=False).decode
    records = []
    try:
        for record in raw[first:stop]:
            records.append(decode(record))
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise DataError(f"Cannot read {key}[{first + len(records)}] in {path}: {error}.\n{REMEDY}") from error
    return records


def _columns(path: Path, raw: list[msgspec.Raw], first: int, numbers: dict[str, int]) -> tuple[np.ndarray, ...]:
    records = _decoded(path, "annotations", raw, first, first + RECORDS_AT_ONCE, _Annotation)

    def column(name: str, dtype: type) -> np.ndarray:
        return np.array(list(map(attrgetter(name), records)), dtype)

    boxes = np.column_stack([column(f"bbox.{name}", np.float64) for name in _Box.__struct_fields__])
    boxes[np.isnan(boxes).all(1)] = 0  # tools write [] for a shape that was deleted
    if not np.isfinite(boxes).all():
        row = int(np.isfinite(boxes).all(1).argmin())
        raise DataError(f"The bbox of annotations[{first + row}] in {path} is not four finite numbers.\n{REMEDY}")
    ids = _of_images(path, first, [record.image_id for record in records], numbers), column("category_id", np.int64)
    return *ids, boxes, column("area", np.float64), column("iscrowd", np.bool_)


def _rows(path: Path, kind: str, ids: NDArray[np.int64], wanted: NDArray[np.int64]) -> NDArray[np.int64]:
    order = ids.argsort(kind="stable")
    repeated = ids[order][1:][np.diff(ids[order]) == 0]
    if len(repeated):
        raise DataError(f"The {kind} id {repeated[0]} occurs twice in {path}.\n{REMEDY}")
    known = np.isin(wanted, ids)
    if not known.all():
        row = known.argmin()
        raise DataError(f"annotations[{row}] in {path} has the {kind}_id {wanted[row]}, which no {kind} has.\n{REMEDY}")
    return order[ids[order].searchsorted(wanted)]
