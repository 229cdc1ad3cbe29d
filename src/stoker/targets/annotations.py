"""All that a detection dataset says of one split, as arrays."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from stoker.targets.shapes import Shapes

IGNORED_AREA = -1  # COCO's scores pass over a box whose area is in none of their ranges


class Category(TypedDict):
    id: int
    name: str
    supercategory: str


@dataclass(frozen=True, kw_only=True)
class Annotations:
    """N images in the order of their files' paths, and M boxes grouped by image.

    Attributes:
        sizes: N x 2, the height and width that the boxes refer to.
        pixel_sizes: N x 2, those of the images, or 0 where they are unknown.
        box_starts: N + 1, where each image's boxes begin.
        boxes: M x 4: left, top, width, height. All are inside their image, and none is empty.
        category_rows: each box's place in `categories`.
        categories: `id`, `name` and `supercategory` of each.
        text_ids: the images' ids as they are written, or none if those are `image_ids`.
        upright: whether the boxes were drawn on images turned by their EXIF orientation.
        repairs: how often each kind of fault was repaired.
        missing: the records whose file was not found. They are left out.
        shapes: each box's mask, if those were read.
    """

    image_ids: NDArray[np.int64]
    sizes: NDArray[np.int64]
    pixel_sizes: NDArray[np.int64]
    box_starts: NDArray[np.int64]
    boxes: NDArray[np.float64]
    areas: NDArray[np.float64]
    crowd: NDArray[np.bool_]
    category_rows: NDArray[np.int64]
    categories: list[Category]
    text_ids: list[str]
    upright: bool
    repairs: dict[str, int]
    missing: list[str]
    shapes: Shapes | None = None

    @property
    def image_rows(self) -> NDArray[np.int64]:
        """Each box's image."""
        return np.repeat(np.arange(len(self.image_ids)), np.diff(self.box_starts))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """These names are part of the pack format, in versions 1 and 2. They must not follow the attributes'."""
        about = {
            "categories": self.categories,
            "upright": self.upright,
            "repairs": self.repairs,
            "missing": self.missing,
        }
        if self.text_ids:
            about["text_ids"] = self.text_ids
        return {
            "image_ids": self.image_ids,
            "sizes": self.sizes,
            "pixel_sizes": self.pixel_sizes,
            "box_starts": self.box_starts,
            "boxes": self.boxes,
            "areas": self.areas,
            "crowd": self.crowd,
            "category_rows": self.category_rows,
            "about": np.frombuffer(json.dumps(about).encode(), np.uint8),
        } | ({} if self.shapes is None else self.shapes.to_arrays())

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        about = json.loads(arrays["about"].tobytes())
        return cls(
            image_ids=arrays["image_ids"],
            sizes=arrays["sizes"],
            pixel_sizes=arrays["pixel_sizes"],
            box_starts=arrays["box_starts"],
            boxes=arrays["boxes"],
            areas=arrays["areas"],
            crowd=arrays["crowd"],
            category_rows=arrays["category_rows"],
            categories=about["categories"],
            text_ids=about.get("text_ids", []),
            upright=about["upright"],
            repairs=about["repairs"],
            missing=about["missing"],
            shapes=Shapes.from_arrays(arrays) if "shape_text" in arrays else None,
        )
