"""What a format states of one split's images and boxes, before anything is checked against the files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

Id = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class Category(msgspec.Struct):
    id: Id
    name: str | int | None = None
    supercategory: str | int | None = None


@dataclass(frozen=True, kw_only=True)
class Records:
    """N images and M boxes, in the order in which they are stated. Missing sizes and areas are NaN.

    Attributes:
        origin: the file or folder that they are from.
        text_ids: the ids as they are written, if those are not numbers.
        sizes: N x 2, height and width.
        files: each image's place in the store, or -1; None if they are to be found by their names.
        image_rows, category_rows: for each box, its place among the images and among the categories.
        boxes: M x 4, by default left, top, width and height in pixels.
        difficult: which boxes are neither a hit nor a miss in scoring.
        outline: gives a box's segmentation in COCO's terms, for its place and its image's height and width.
    """

    origin: object
    categories: list[Category]
    image_ids: NDArray[np.int64]
    text_ids: Sequence[str] = ()
    file_names: Sequence[str]
    sizes: NDArray[np.float64]
    files: NDArray[np.int64] | None = None
    image_rows: NDArray[np.int64]
    category_rows: NDArray[np.int64]
    boxes: NDArray[np.float64]
    areas: NDArray[np.float64]
    crowd: NDArray[np.bool_]
    difficult: NDArray[np.bool_] | None = None
    outline: Callable[[int, tuple[int, int]], object] | None = None

    @classmethod
    def plain(
        cls,
        origin: object,
        class_names: Sequence[str],
        file_names: Sequence[str],
        files: ArrayLike,
        image_rows: ArrayLike,
        labels: ArrayLike,
        boxes: ArrayLike,
    ) -> Self:
        """For a format with no ids, sizes, areas or crowds. A category's id is its label from 0.

        An image's id is its file's name if all those are different numbers, and otherwise its place from 1.
        """
        stems = [name.rpartition("/")[2].partition(".")[0] for name in file_names]
        ids = [int(stem) for stem in stems if stem.isdecimal() and len(stem) < 19]
        rows = np.asarray(image_rows, np.int64)
        return cls(
            origin=origin,
            categories=[Category(label, name) for label, name in enumerate(class_names)],
            image_ids=np.array(ids, np.int64) if len(set(ids)) == len(stems) else np.arange(1, len(stems) + 1),
            file_names=file_names,
            sizes=np.full((len(stems), 2), np.nan),
            files=np.asarray(files, np.int64),
            image_rows=rows,
            category_rows=np.asarray(labels, np.int64),
            boxes=np.asarray(boxes, np.float64).reshape(-1, 4),
            areas=np.full(len(rows), np.nan),
            crowd=np.zeros(len(rows), np.bool_),
        )

    def describe(self, row: int) -> str:
        stated = self.text_ids[row] if self.text_ids else self.image_ids[row]
        return f"image {stated} ({self.file_names[row]}) in {self.origin}"
