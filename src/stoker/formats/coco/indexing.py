"""From an annotation file to `Annotations`: parsed once, repaired, and cached."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from stoker.errors import DataError
from stoker.formats.coco.box_formats import check_is_xywh, has_pixel_units, to_xywh
from stoker.formats.coco.images import find_files, find_frames
from stoker.formats.coco.records import Records, read_records
from stoker.images.decoding import measure
from stoker.stores.caching import cache_path, cached_for
from stoker.stores.files import Listing
from stoker.stores.scanning import list_images
from stoker.stores.stamps import digest, stamps
from stoker.targets.annotations import Annotations
from stoker.targets.class_maps import normalised

CACHE_VERSION = 2
ROUNDING = 0.011  # pixels; COCO's coordinates have two decimals


def load_annotations(path: Path, images: Path, box_frame: str, box_format: str | None) -> tuple[Listing, Annotations]:
    """The images that the file names, and what it says of them. They are cached until it or any image changes."""
    if not path.is_file():
        raise DataError(f"There is no file {path}.\nCheck the path.")
    listing = list_images(images)
    arrays = cached_for(
        cache_path("annotations", path.resolve(), images.resolve(), box_frame, box_format, CACHE_VERSION),
        digest(np.concatenate([stamps([path]), listing.stamps])) ^ listing.version(),
        lambda: _index(read_records(path), listing, box_frame, box_format),
    )
    return listing.take(arrays["files"]), Annotations.from_arrays(arrays)


def without_boxes(listing: Listing) -> Annotations:
    """For a folder of images alone. Their ids count from 1."""
    stored, turned = _measured(listing, np.arange(len(listing)))
    sizes, none = np.where(turned[:, None], stored[:, ::-1], stored), np.empty(0, np.int64)
    return Annotations(
        image_ids=np.arange(1, len(listing) + 1),
        sizes=np.maximum(sizes, 1),
        pixel_sizes=sizes,
        box_starts=np.zeros(len(listing) + 1, np.int64),
        boxes=np.empty((0, 4)),
        areas=np.empty(0),
        crowd=np.empty(0, np.bool_),
        category_rows=none,
        categories=[],
        upright=True,
        repairs={},
        missing=[],
    )


def _measured(listing: Listing, files: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Each file's stored height and width, and whether EXIF swaps them."""
    progress = tqdm(files.tolist(), f"Measuring {listing.root}", unit=" images", delay=1)
    headers = np.array([measure(listing, file) if file >= 0 else (0, 0, 1) for file in progress], np.int64)
    return headers.reshape(-1, 3)[:, :2], headers.reshape(-1, 3)[:, 2] >= 5


def _in_xywh(records: Records, box_format: str, file_sizes: NDArray[np.int64]) -> Records:
    """The records with COCO's own kind of boxes. `file_sizes` (N x 2) stand in for sizes that are not stated."""
    sizes = np.where(records.sizes >= 1, records.sizes, file_sizes)
    boxes = to_xywh(records.boxes, box_format, sizes[records.image_rows, ::-1])
    areas = records.areas if has_pixel_units(box_format) else np.full_like(records.areas, np.nan)
    return replace(records, boxes=boxes, areas=areas)


def _index(records: Records, listing: Listing, box_frame: str, box_format: str | None) -> dict[str, np.ndarray]:
    files = find_files(records, listing)
    stored, turned = _measured(listing, files)
    if box_format:
        is_turned = turned[:, None] & (box_frame != "stored")
        records = _in_xywh(records, box_format, np.where(is_turned, stored[:, ::-1], stored))
    sizes, upright = find_frames(records, stored, turned, box_frame)
    if box_format is None:
        check_is_xywh(records.path, records.boxes, records.areas, sizes[records.image_rows, ::-1])
    pixel_sizes = np.where(turned[:, None] & upright, stored[:, ::-1], stored)
    boxes, clipped = _inside(records.boxes, sizes[records.image_rows, ::-1])
    filled, found = (boxes[:, 2:] > 0).all(1), files >= 0

    box_areas = boxes[:, 2] * boxes[:, 3]
    # MLPerf's bbox_only files set every area to 1, which would make every object small.
    has_area = (records.areas > 0) & np.isfinite(records.areas) & (records.areas != 1).any()
    areas = np.where(has_area & ~(clipped & (records.areas > box_areas)), records.areas, box_areas)

    images = np.lexsort((records.image_ids, files))[np.count_nonzero(~found) :]
    places = np.full(len(files), -1)
    places[images] = np.arange(len(images))
    kept = np.flatnonzero(filled & found[records.image_rows])
    kept = kept[places[records.image_rows[kept]].argsort(kind="stable")]
    repairs = {
        "boxes clipped to their image": clipped & filled,
        "empty boxes dropped": ~filled,
        "image sizes that differ from the file's": (records.sizes != pixel_sizes).any(1) & pixel_sizes.all(1),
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
        upright=upright,
        repairs={kind: int(faults.sum()) for kind, faults in repairs.items() if faults.any()},
        missing=[records.describe(row) for row in np.flatnonzero(~found).tolist()],
    )
    return annotations.to_arrays() | {"files": files[images]}


def _inside(boxes: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, NDArray[np.bool_]]:
    """The boxes clipped to `limits` (M x 2: width, height), and which of them that changed."""
    near, far = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
    clipped = ((near < 0) | (far > limits + ROUNDING) | (near >= limits)).any(1)
    near, far = near[clipped].clip(0, limits[clipped]), far[clipped].clip(0, limits[clipped])
    boxes = boxes.copy()
    boxes[clipped] = np.column_stack([near, far - near])
    return boxes, clipped
