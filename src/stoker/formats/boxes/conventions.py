"""The conventions in which files give boxes, and the signs that a file is not in COCO's own."""

import numpy as np
from numpy.typing import NDArray

from stoker.errors import DataError
from stoker.formats.boxes.frames import OVERHANG

UNITS = {"": None, "_fractions": 1, "_percent": 100}  # what a whole side measures, if not its pixels
BOX_FORMATS = tuple(layout + unit for unit in UNITS for layout in ("xywh", "xyxy", "cxcywh"))

MOSTLY = 0.95
# In a file of corners or centres that is read as xywh, far more than this share of the boxes leave their image.
SUSPECT_OVERHANG = 0.2
FEW = 3
ENOUGH_TO_TELL_PERCENT = 20

Boxes = NDArray[np.float64]


def has_pixel_units(box_format: str) -> bool:
    return "_" not in box_format


def to_xywh(boxes: Boxes, box_format: str, limits: np.ndarray) -> Boxes:
    """M x 4 boxes as left, top, width and height in pixels. `limits` is M x 2: their images' width and height."""
    layout, mark, unit = box_format.partition("_")
    if side := UNITS[mark + unit]:
        boxes = boxes * np.tile(limits, 2) / side
    first, second = boxes[:, :2], boxes[:, 2:]
    if layout == "xyxy":
        return np.column_stack([first, second - first])
    if layout == "cxcywh":
        return np.column_stack([first - second / 2, second])
    return boxes


def from_xywh(boxes: np.ndarray, layout: str) -> np.ndarray:
    """... x 4 boxes in the layout `xywh`, `xyxy` or `cxcywh`, in the same unit."""
    corners, sizes = boxes[..., :2], boxes[..., 2:]
    if layout == "xyxy":
        return np.concatenate([corners, corners + sizes], -1)
    return np.concatenate([corners + sizes / 2, sizes], -1) if layout == "cxcywh" else boxes


def check_is_xywh(origin: object, boxes: Boxes, areas: NDArray[np.float64], limits: np.ndarray) -> None:
    """Refuse a file whose boxes, taken together, are in another convention. Clipping them would hide it."""
    real = boxes.any(1) & (limits > 1).all(1)
    suspicion = _other_convention(boxes[real], areas[real], limits[real]) if real.any() else None
    if suspicion:
        raise DataError(
            f"The boxes in {origin} do not look like COCO's [left, top, width, height] in pixels: {suspicion}.\n"
            f"Set box_format to one of {', '.join(BOX_FORMATS)}. `stoker preview` shows the result."
        )


def _other_convention(boxes: Boxes, areas: NDArray[np.float64], limits: np.ndarray) -> str | None:
    first, second = boxes[:, :2], boxes[:, 2:]
    if (boxes <= OVERHANG).all(1).mean() >= MOSTLY:
        return "their numbers end at 1, as with box_format=xywh_fractions"
    is_large = np.median(limits.min(1)) > 300
    if len(boxes) >= ENOUGH_TO_TELL_PERCENT and is_large and 90 < (first + second).max() <= 101:
        return "they all end at 100 in far larger images, as with box_format=xywh_percent"
    overhanging = (first + second > limits * OVERHANG + 1).any(1)
    leaving = f"{overhanging.sum():,} of {len(boxes):,} would leave their image"
    if _fit(first, second, limits):
        if overhanging.mean() > SUSPECT_OVERHANG:
            return f"{leaving}, but they fit as two corners, box_format=xyxy"
        of_corners = np.isclose(areas, (second - first).prod(1), rtol=0.001) & ~np.isclose(areas, second.prod(1))
        if len(boxes) >= FEW and of_corners.mean() >= MOSTLY:
            return "their areas are those of two corners, box_format=xyxy"
    if overhanging.sum() >= FEW:
        if overhanging.mean() > SUSPECT_OVERHANG / 2 and _fit(first - second / 2, first + second / 2, limits):
            return f"{leaving}, but they fit as a centre and a size, box_format=cxcywh"
        if overhanging.mean() > 0.5:
            return f"{leaving}; box_format=xywh clips them"
    return None


def _fit(near: np.ndarray, far: np.ndarray, limits: np.ndarray) -> bool:
    """Whether nearly all boxes with these M x 2 corners are inside their images, and not inside out."""
    slack = limits * (OVERHANG - 1) + 1
    return bool(((near >= -slack) & (near < far) & (far <= limits + slack)).all(1).mean() >= MOSTLY)
