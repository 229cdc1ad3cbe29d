"""From a format's records to `Annotations`: parsed once, repaired, and cached."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.errors import DataError
from stoker.formats.boxes.conventions import check_is_xywh, has_pixel_units, to_xywh
from stoker.formats.boxes.frames import find_files, find_frames
from stoker.formats.boxes.records import Records
from stoker.images.decoding import measure
from stoker.progress import progress_bar
from stoker.stores.caching import Arrays, cache_path, cached_for
from stoker.stores.files import Files, Listing
from stoker.stores.locations import Location
from stoker.stores.members import Members
from stoker.stores.stamps import digest, stamps
from stoker.targets.annotations import IGNORED_AREA, Annotations
from stoker.targets.class_maps import normalised
from stoker.targets.shapes import Runs, Shapes, runs_of
from stoker.workers import WAITING_THREADS, map_ahead

CACHE_VERSION = 3
ROUNDING = 0.011  # pixels; COCO's coordinates have two decimals


class BoxSource(NamedTuple):
    """One split of some format, before it is read.

    Attributes:
        key: tells it from other splits and datasets in the cache.
        version: changes when its annotations or its images do.
        read: gives its records, and the store that their images are in.
        listing: that store, if it is known beforehand.
        box_frame, box_format: what the format itself says of its boxes.
    """

    key: object
    version: int
    read: Callable[[], tuple[Records, Listing | Members]]
    root: Location
    listing: Listing | None = None
    box_frame: str | None = None
    box_format: str | None = None


class BoxReading(NamedTuple):
    """The DataModules' options of these names."""

    box_frame: str
    box_format: str | None
    masks: bool = False


def load_annotations(source: BoxSource, reading: BoxReading) -> tuple[Files, Annotations]:
    """The images that a source names, and what it says of them. They are cached under its version, unless that is 0."""
    box_frame = source.box_frame if source.box_frame and reading.box_frame == "auto" else reading.box_frame
    reading = BoxReading(box_frame, source.box_format or reading.box_format, reading.masks)

    def index() -> Arrays:
        records, store = source.read()
        arrays = _index(records, store, reading)
        return arrays | store.take(arrays["files"]).to_arrays() if isinstance(store, Members) else arrays

    path = cache_path("annotations", source.key, source.root.resolve(), *reading, CACHE_VERSION)
    arrays = cached_for(path, source.version, index) if source.version else index()
    store = Members.from_arrays(source.root, arrays) if source.listing is None else source.listing.take(arrays["files"])
    return store, Annotations.from_arrays(arrays)


def version_of(paths: Iterable[str | Path], listing: Listing) -> int:
    """For a source whose annotations are in these files."""
    return digest(np.concatenate([stamps(paths), listing.stamps])) ^ listing.version()


def without_boxes(listing: Listing) -> Annotations:
    """For a folder of images alone. Their ids count from 1."""
    stored, turned = _measured(listing, np.arange(len(listing)))
    return empty_annotations(np.where(turned[:, None], stored[:, ::-1], stored))


def empty_annotations(sizes: NDArray[np.int64]) -> Annotations:
    """For upright images of these heights and widths (N x 2)."""
    return Annotations(
        image_ids=np.arange(1, len(sizes) + 1),
        sizes=np.maximum(sizes, 1),
        pixel_sizes=sizes,
        box_starts=np.zeros(len(sizes) + 1, np.int64),
        boxes=np.empty((0, 4)),
        areas=np.empty(0),
        crowd=np.empty(0, np.bool_),
        category_rows=np.empty(0, np.int64),
        categories=[],
        text_ids=[],
        upright=True,
        repairs={},
        missing=[],
    )


def _measured(listing: Files, files: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Each file's stored height and width, and whether EXIF swaps them."""

    def read(file: int) -> tuple[int, int, int]:
        return measure(listing, file) if file >= 0 else (0, 0, 1)

    measured = map_ahead(read, files.tolist(), WAITING_THREADS if listing.is_remote else 0)
    headers = np.array(list(progress_bar(measured, f"Measuring {listing.root}", len(files), unit=" images")), np.int64)
    return headers.reshape(-1, 3)[:, :2], headers.reshape(-1, 3)[:, 2] >= 5


def _in_xywh(records: Records, box_format: str, file_sizes: NDArray[np.int64]) -> Records:
    """The records with COCO's own kind of boxes. `file_sizes` (N x 2) stand in for sizes that are not stated."""
    sizes = np.where(records.sizes >= 1, records.sizes, file_sizes)
    boxes = to_xywh(records.boxes, box_format, sizes[records.image_rows, ::-1])
    areas = records.areas if has_pixel_units(box_format) else np.full_like(records.areas, np.nan)
    return replace(records, boxes=boxes, areas=areas)


def _index(records: Records, listing: Files, reading: BoxReading) -> dict[str, np.ndarray]:
    box_frame, box_format, with_masks = reading
    files = find_files(records, listing) if records.files is None else records.files
    stored, turned = _measured(listing, files)
    if box_format:
        is_turned = turned[:, None] & (box_frame != "stored")
        records = _in_xywh(records, box_format, np.where(is_turned, stored[:, ::-1], stored))
    sizes, upright = find_frames(records, stored, turned, box_frame)
    if box_format is None:
        check_is_xywh(records.origin, records.boxes, records.areas, sizes[records.image_rows, ::-1])
    pixel_sizes = np.where(turned[:, None] & upright, stored[:, ::-1], stored)
    boxes, clipped = _inside(records.boxes, sizes[records.image_rows, ::-1])
    filled, found = (boxes[:, 2:] > 0).all(1), files >= 0

    box_areas = boxes[:, 2] * boxes[:, 3]
    # MLPerf's bbox_only files set every area to 1, which would make every object small.
    has_area = (records.areas > 0) & np.isfinite(records.areas) & (records.areas != 1).any()
    areas = np.where(has_area & ~(clipped & (records.areas > box_areas)), records.areas, box_areas)
    if records.difficult is not None:
        areas[records.difficult] = IGNORED_AREA

    images = np.lexsort((records.image_ids, files))[np.count_nonzero(~found) :]
    places = np.full(len(files), -1)
    places[images] = np.arange(len(images))
    kept = np.flatnonzero(filled & found[records.image_rows])
    kept = kept[places[records.image_rows[kept]].argsort(kind="stable")]
    repairs = {
        "boxes clipped to their image": clipped & filled,
        "empty boxes dropped": ~filled,
        "image sizes that differ from the file's": (abs(records.sizes - pixel_sizes) > 0).any(1) & pixel_sizes.all(1),
    }
    annotations = Annotations(
        image_ids=records.image_ids[images],
        sizes=sizes[images],
        pixel_sizes=pixel_sizes[images],
        box_starts=places[records.image_rows[kept]].searchsorted(np.arange(len(images) + 1)),
        boxes=boxes[kept],
        areas=areas[kept],
        crowd=records.crowd[kept],
        category_rows=records.category_rows[kept],
        categories=[
            {
                "id": category.id,
                "name": normalised(str("" if category.name is None else category.name)).strip() or str(category.id),
                "supercategory": normalised(str(category.supercategory or "")).strip(),
            }
            for category in records.categories
        ],
        text_ids=[records.text_ids[row] for row in images.tolist()] if records.text_ids else [],
        upright=upright,
        repairs={kind: int(faults.sum()) for kind, faults in repairs.items() if faults.any()},
        missing=[records.describe(row) for row in np.flatnonzero(~found).tolist()],
        shapes=Shapes.of(_outlines(records, kept, sizes)) if with_masks else None,
    )
    return annotations.to_arrays() | {"files": files[images]}


def _outlines(records: Records, boxes: NDArray[np.int64], sizes: NDArray[np.int64]) -> Iterator[Runs]:
    """The masks of these boxes, in images of these sizes."""
    if records.outline is None:
        raise DataError(f"{records.origin} has boxes but no masks.\nMasks come from COCO's files and YOLO's polygons.")
    for box in progress_bar(boxes.tolist(), f"Reading the masks of {records.origin}", unit=" masks"):
        height, width = sizes[records.image_rows[box]].tolist()
        try:
            yield runs_of(records.outline(box, (height, width)), (height, width))
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise DataError(
                f"An object of {records.describe(records.image_rows[box])} has no usable mask: {error}.\n"
                "Correct it, or train on the boxes alone."
            ) from error


def _inside(boxes: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, NDArray[np.bool_]]:
    """The boxes clipped to `limits` (M x 2: width, height), and which of them that changed."""
    near, far = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
    clipped = ((near < 0) | (far > limits + ROUNDING) | (near >= limits)).any(1)
    near, far = near[clipped].clip(0, limits[clipped]), far[clipped].clip(0, limits[clipped])
    boxes = boxes.copy()
    boxes[clipped] = np.column_stack([near, far - near])
    return boxes, clipped
