"""Read a COCO annotation file into arrays, skipping what boxes do not need."""

import json
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stoker.errors import DataError

MAX_FILE_BYTES = 16 * 2**30  # Objects365's train file has 5 GB
RECORDS_AT_ONCE = 20_000
REMEDY = "Correct the record, or export the annotations again in COCO's format."

Id = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class Category(msgspec.Struct):
    id: Id
    name: str | int | None = None
    supercategory: str | int | None = None


class _Image(msgspec.Struct, gc=False):
    id: Id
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
    image_id: Id
    category_id: Id
    bbox: _Box
    area: float | None = None
    iscrowd: bool | float | None = None


class _File(msgspec.Struct):
    images: list[msgspec.Raw]
    categories: list[Category] = []
    annotations: list[msgspec.Raw] | None = None


@dataclass(frozen=True, kw_only=True)
class Records:
    """A file's N images and M annotations as it states them, in its order. Missing sizes and areas are NaN.

    Attributes:
        sizes: N x 2, height and width.
        image_rows, category_rows: for each annotation, its place among the images and among the categories.
        boxes: M x 4: left, top, width, height.
    """

    path: Path
    categories: list[Category]
    image_ids: NDArray[np.int64]
    file_names: list[str]
    sizes: NDArray[np.float64]
    image_rows: NDArray[np.int64]
    category_rows: NDArray[np.int64]
    boxes: NDArray[np.float64]
    areas: NDArray[np.float64]
    crowd: NDArray[np.bool_]

    def describe(self, row: int) -> str:
        return f"image {self.image_ids[row]} ({self.file_names[row]}) in {self.path}"


def read_records(path: Path) -> Records:
    file = _outline(path)
    images: list[_Image] = _decoded(path, "images", file.images, 0, len(file.images), _Image)
    image_ids = np.array([image.id for image in images], np.int64)
    raw = file.annotations or []
    # A part at a time, since each number is an object until it is in an array.
    parts = [_columns(path, raw, first) for first in range(0, max(len(raw), 1), RECORDS_AT_ONCE)]
    of_images, of_categories, boxes, areas, crowd = map(np.concatenate, zip(*parts, strict=True))
    category_ids = np.array([category.id for category in file.categories], np.int64)
    return Records(
        path=path,
        categories=file.categories,
        image_ids=image_ids,
        file_names=[image.file_name or image.coco_url or "" for image in images],
        sizes=np.array([(image.height, image.width) for image in images], np.float64).reshape(-1, 2),
        image_rows=_rows(path, "image", image_ids, of_images),
        category_rows=_rows(path, "category", category_ids, of_categories),
        boxes=boxes,
        areas=areas,
        crowd=crowd,
    )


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


def _columns(path: Path, raw: list[msgspec.Raw], first: int) -> tuple[np.ndarray, ...]:
    records = _decoded(path, "annotations", raw, first, first + RECORDS_AT_ONCE, _Annotation)

    def column(name: str, dtype: type) -> np.ndarray:
        return np.array(list(map(attrgetter(name), records)), dtype)

    boxes = np.column_stack([column(f"bbox.{name}", np.float64) for name in _Box.__struct_fields__])
    boxes[np.isnan(boxes).all(1)] = 0  # tools write [] for a shape that was deleted
    if not np.isfinite(boxes).all():
        row = int(np.isfinite(boxes).all(1).argmin())
        raise DataError(f"The bbox of annotations[{first + row}] in {path} is not four finite numbers.\n{REMEDY}")
    ids = column("image_id", np.int64), column("category_id", np.int64)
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
