"""Boxes in a table with a row for each, and in Hugging Face's shards, which have a row for each image."""

import json
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from stoker.errors import DataError
from stoker.formats.boxes.conventions import from_xywh, to_xywh
from stoker.formats.boxes.dataset import Sources
from stoker.formats.boxes.indexing import BoxSource, version_of
from stoker.formats.boxes.records import Records
from stoker.formats.shards.dataset import indexed, shards_version
from stoker.formats.shards.finding import Shards, by_split
from stoker.formats.shards.huggingface import schema_of
from stoker.formats.tables import headers
from stoker.formats.tables.cells import classes, number_in, numbers_in
from stoker.formats.tables.headers import TableOptions, simplified
from stoker.formats.tables.locating import LocatedRows, Locator, Tables
from stoker.formats.tables.reading import features_of, from_records, inside_list, names_in
from stoker.formats.tables.table import Table, is_empty
from stoker.stores.members import Members
from stoker.stores.scanning import list_images

LAYOUTS = {
    **dict.fromkeys(("xmin ymin xmax ymax", "x1 y1 x2 y2", "left top right bottom"), "xyxy"),
    **dict.fromkeys(("xcenter ycenter width height", "xcenter ycenter w h", "cx cy w h"), "cxcywh"),
    **dict.fromkeys(("bboxx bboxy bboxwidth bboxheight", "x y w h", "x y width height"), "xywh"),
    **dict.fromkeys(("xmin ymin w h", "left top width height"), "xywh"),
}
CELL_HEADERS = {"bbox", "box"}
SIZE_HEADERS = (("imageheight", "imagewidth"), ("height", "width"))
ONLY_CLASS = "object"
NO_LABELS = np.empty(0, np.int64)


class BoxTables:
    """The images under `root` that the tables list. A row with an empty box is an image with no objects."""

    def __init__(self, root: Path, tables: Tables, options: TableOptions, box_format: str | None) -> None:
        self._listing, self._tables, self._options, self._box_format = list_images(root), tables, options, box_format

    def sources(self) -> Sources:
        is_one_each = None not in self._tables and not self._options.split_column
        splits = self._tables if is_one_each else (split for part in self._parts for split in part.splits)
        return {str(split): partial(self._source, str(split)) for split in dict.fromkeys(splits)}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_parts"}

    @cached_property
    def _parts(self) -> list[LocatedRows]:
        locator = Locator(self._listing, self._options)
        return [locator.rows_of(source, split) for split, source in self._tables.items()]

    def _source(self, split: str) -> BoxSource:
        paths = [source for source in self._tables.values() if isinstance(source, Path)]
        version = version_of(paths, self._listing) if len(paths) == len(self._tables) else 0
        return BoxSource((paths, split, self._options.key), version, partial(self._read, split), self._listing.root)

    def _read(self, split: str) -> tuple[Records, Members]:
        part = next(part for part in self._parts if split in part.splits)
        rows = [row for row, own in enumerate(part.splits) if own == split]
        keys = [part.stated(row) if part.files[row] is None else (part.files[row],) for row in rows]
        firsts = dict(zip(reversed(keys), reversed(rows), strict=True))
        images = sorted(firsts.values(), key=lambda row: (part.files[row] is None, row))
        store = Members.among(self._listing, [file for row in images if (file := part.files[row]) is not None])
        place_of = {row: place for place, row in enumerate(images)}
        names = [*store.names, *map(part.describe, images[len(store) :])]
        files = np.where(np.arange(len(images)) < len(store), np.arange(len(images)), -1)

        table = part.table.take(rows)
        layout, columns = _box_columns(table) if split != "test" or _has_boxes(table) else ("xywh", [])
        filled = [row for row in range(len(table)) if not all(is_empty(table.columns[name][row]) for name in columns)]
        table = table.take(filled)
        class_names, labels = _classes_of(table, self._options, [*part.taken, *columns]) if filled else ([], NO_LABELS)
        image_rows = [place_of[firsts[keys[row]]] for row in filled]
        boxes = self._boxes(table, layout, columns) if filled else np.empty((0, 4))
        records = Records.plain(table.title, class_names, names, files, image_rows, labels, boxes)
        return replace(records, sizes=_stated_sizes(part.table.take(images), columns)), store

    def _boxes(self, table: Table, layout: str, columns: list[str]) -> np.ndarray:
        if len(columns) == 1:
            return _boxes_in_cells(table, columns[0])
        values = np.array([numbers_in(table, name) for name in columns]).T
        # The headers give the layout, so of the user's `box_format` only the unit counts.
        return from_xywh(to_xywh(values, layout, np.empty(0)), (self._box_format or "xywh").partition("_")[0])


def _has_boxes(table: Table) -> bool:
    known = set(map(simplified, table.columns))
    return bool(known & CELL_HEADERS) or any(known >= set(names.split()) for names in LAYOUTS)


def _box_columns(table: Table) -> tuple[str, list[str]]:
    """The layout of the boxes, and their four columns, or the one whose cells hold all four numbers."""
    if not _has_boxes(table):
        raise table.doubt("Which columns hold the boxes", "Name them xmin, ymin, xmax and ymax; or x, y, w and h.")
    by_header = {simplified(name): name for name in table.columns}
    for names, layout in LAYOUTS.items():
        if by_header.keys() >= set(names.split()):
            return layout, [by_header[name] for name in names.split()]
    return "xywh", headers.among(table.columns, CELL_HEADERS)[:1]


def _boxes_in_cells(table: Table, column: str) -> np.ndarray:
    boxes = np.empty((len(table), 4))
    for row, cell in enumerate(table.columns[column]):
        try:
            left, top, width, height = json.loads(cell) if isinstance(cell, str) else cell
            boxes[row] = left, top, width, height
        except (ValueError, TypeError, RecursionError):
            boxes[row] = np.nan
    if len(wrong := np.flatnonzero(~np.isfinite(boxes).all(1))):
        raise table.fault(int(wrong[0]), column, "a box is a list of four numbers")
    return boxes


def _classes_of(table: Table, options: TableOptions, taken: list[str]) -> tuple[list[str], np.ndarray]:
    """With no column for them, or with an empty list as the target, all boxes have one class."""
    sizes = {name for pair in SIZE_HEADERS for name in pair}
    others = [name for name in table.columns if name not in taken and simplified(name) not in sizes]
    found = [table.named("target", name) for name in options.named_targets]
    if options.target is None:
        found = headers.among(others, {*headers.TARGET_HEADERS, "categories", "labelname", "name"})
        found = found or [name for name in others if headers.names_classes(name) and not name.lower().endswith("id")]
    if len(found) > 1 or (others and not found and options.target is None):
        raise table.doubt("Which column has the boxes' classes", "Set target to it, or to [] if all are of one class.")
    if not found:
        return [ONLY_CLASS], np.zeros(len(table), np.int64)
    field = classes(table, found[0])
    if (field.labels < 0).any():
        raise table.fault(int(field.labels.argmin()), found[0], "the box has no class")
    return field.names, field.labels


def _stated_sizes(table: Table, box_columns: list[str]) -> np.ndarray:
    by_header = {simplified(name): name for name in table.columns if name not in box_columns}
    for pair in SIZE_HEADERS:
        if by_header.keys() >= set(pair):
            return np.array(
                [[number_in(table, cell) for cell in table.columns[by_header[name]]] for name in pair], np.float64
            ).T
    return np.full((len(table), 2), np.nan)


def shard_sources(shards: Shards, options: TableOptions) -> Sources:
    splits = by_split(shards).items()
    return {name or "train": partial(_shard_source, shards._replace(files=own), options) for name, own in splits}


def _shard_source(shards: Shards, options: TableOptions) -> BoxSource:
    read = partial(_read_shards, shards, replace(options, task="detection", target=None), options)
    return BoxSource((shards.files, options.key), shards_version(shards), read, shards.root)


def _read_shards(shards: Shards, for_index: TableOptions, options: TableOptions) -> tuple[Records, Members]:
    store, table, _ = indexed(shards, for_index)
    if "objects" not in table.columns:
        raise DataError(
            f"{table.title} has no column named objects, only: {table.listed}.\nFor classes, use data=images."
        )
    objects, image_rows = _objects(table)
    features = inside_list(features_of(schema_of(shards.root / shards.files[0])).get("objects")) or {}
    objects.class_names = {key: names for key, feature in features.items() if (names := names_in(feature))}
    boxes, class_names, labels = np.empty((0, 4)), next(iter(objects.class_names.values()), []), NO_LABELS
    if len(objects):
        _, columns = _box_columns(objects)
        boxes = _boxes_in_cells(objects, columns[0])
        class_names, labels = _classes_of(objects, options, [*columns, "id", "bbox_id", "area", "iscrowd"])
    records = Records.plain(
        table.title, class_names, list(store.names), np.arange(len(store)), image_rows, labels, boxes
    )
    stated: dict[str, Any] = {"sizes": _stated_sizes(table, [])}
    ids = table.columns.get("image_id", ())
    if all(isinstance(each, int) for each in ids) and len(set(ids)) == len(store):
        stated["image_ids"] = np.array(ids, np.int64)
    for key, name, kind in (("area", "areas", np.float64), ("iscrowd", "crowd", np.bool_)):
        if key in objects.columns:
            stated[name] = np.array(objects.columns[key], kind)
    return replace(records, **stated), store


def _objects(table: Table) -> tuple[Table, list[int]]:
    """A row for each object, and its image's row. A cell is a list of structs, or a struct of lists."""
    records: list[dict[str, Any]] = []
    image_rows = []
    for row, cell in enumerate(table.columns["objects"]):
        try:
            if isinstance(cell, dict):
                lists = {key: values for key, values in cell.items() if values is not None}
                cell = [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
            records += map(dict, cell or ())
        except (ValueError, TypeError) as error:
            raise table.fault(row, "objects", "it must give each object a bbox and a class") from error
        image_rows += [row] * len(cell or ())
    return from_records(f"the objects of {table.title}", records, lambda box: table.where(image_rows[box])), image_rows
