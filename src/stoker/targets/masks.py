"""A class for each pixel."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stoker.errors import DataError
from stoker.kernels.masks import render_classes, warp_masks
from stoker.plans import Plan
from stoker.targets.base import NO_CLASS, Field, Ids, Values, rarest_classes, starts_of, take_runs
from stoker.targets.shapes import Shapes, mask_rows, scratch_for

MOST_CLASSES = 2**15 - 1


@dataclass(frozen=True, kw_only=True, eq=False)
class Masks(Field):
    """The masks of N images, each as the shapes of its classes. Later shapes lie on top.

    Attributes:
        labels: each shape's, or NO_CLASS for pixels that are ignored.
        areas: each shape's pixels.
        starts: N + 1, where each image's shapes begin.
        sizes: N x 2, each mask's height and width.
        background: the label of the pixels that are in no shape.
        ignore_index: what ignored pixels and padding become.
    """

    kind = "masks"
    task = "segmentation"

    shapes: Shapes
    labels: Ids
    areas: Ids
    starts: Ids
    sizes: Ids
    class_names: Sequence[str]
    background: int = NO_CLASS
    ignore_index: int = NO_CLASS

    @property
    def names(self) -> list[str]:
        return list(self.class_names)

    @property
    def image_sizes(self) -> Ids:
        return self.sizes

    def __len__(self) -> int:
        return len(self.sizes)

    def take(self, ids: Ids, values: Values = ()) -> Self:
        own, starts = take_runs(self.starts, ids)
        parts = {"shapes": self.shapes.take(own), "labels": self.labels[own], "areas": self.areas[own]}
        return replace(self, **parts, starts=starts, sizes=self.sizes[ids])  # type: ignore[arg-type]

    def follow(self, plan: Plan, size: tuple[int, ...]) -> "DrawnMasks":
        out = np.full((len(self), *size), self.ignore_index, np.int16)
        render_classes(
            self.shapes.text,
            self.shapes.extents,
            np.where(self.labels == NO_CLASS, self.ignore_index, self.labels),
            self.starts,
            self.sizes,
            mask_rows(plan, size),
            (plan.images, plan.outputs),
            self.ignore_index if self.background == NO_CLASS else self.background,
            *scratch_for(self.sizes, size),
            out,
        )
        return DrawnMasks(out, self.ignore_index)

    def whole(self, sample: int) -> NDArray[np.int16]:
        """One mask at its own size."""
        one = self.take(np.array([sample]))
        return one.follow(Plan.whole(one.sizes), tuple(one.sizes[0].tolist())).values[0]

    def dense(self) -> np.ndarray:
        """Only masks of one size have this form before they have followed a plan."""
        return np.stack(list(map(self.whole, range(len(self)))))

    def relabelled(self, names: Sequence[str], split: str, left_out: frozenset[str] = frozenset()) -> Self:
        label_of = {name: label for label, name in enumerate(names)}
        used = np.unique([*np.unique(self.labels), self.background])
        if unknown := [self.class_names[label] for label in used[used >= 0] if self.class_names[label] not in label_of]:
            raise DataError(
                f"The {split} masks have the class {unknown[0]!r}, which the class map lacks.\n"
                "Set classes to a map that has it."
            )
        labels = np.array([*(label_of.get(name, NO_CLASS) for name in self.class_names), NO_CLASS])
        return replace(self, labels=labels[self.labels], background=int(labels[self.background]), class_names=names)

    def strata(self) -> Ids:
        is_class = self.labels >= 0
        return rarest_classes(self.labels[is_class], starts_of(is_class)[self.starts])

    def checksum(self) -> int:
        return zlib.crc32(self.areas.tobytes(), zlib.crc32(self.labels.tobytes() + self.starts.tobytes()))

    def to_arrays(self) -> dict[str, np.ndarray]:
        own = {"labels": self.labels, "areas": self.areas, "starts": self.starts, "sizes": self.sizes}
        about = {"names": np.array(self.class_names, np.str_), "background": np.array([self.background])}
        return self.shapes.to_arrays() | own | about

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        own = {name: arrays[name] for name in ("labels", "areas", "starts", "sizes")}
        shapes, starts = Shapes.from_arrays(arrays), own["starts"]
        is_in_order = len(starts) == len(own["sizes"]) + 1 and (np.diff(starts, prepend=0) >= 0).all()
        if not (is_in_order and starts[-1] == len(shapes) == len(own["labels"]) and (own["sizes"] > 0).all()):
            raise ValueError("their arrays do not fit each other")
        names, background = arrays["names"].tolist(), int(arrays["background"][0])
        return cls(shapes=shapes, **own, class_names=names, background=background)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class DrawnMasks(Field):
    """A batch's masks as N x H x W, once they have followed its plan."""

    kind = "drawn_masks"
    task = "segmentation"

    values: NDArray[np.int16]
    ignore_index: int

    def __len__(self) -> int:
        return len(self.values)

    def take(self, ids: Ids, values: Values = ()) -> Self:
        return replace(self, values=self.values[ids])

    def dense(self) -> NDArray[np.int16]:
        return self.values

    def warped(self, is_moved: NDArray[np.bool_], matrices: NDArray[np.float64], size: tuple[int, int]) -> Self:
        fill = np.full(1, self.ignore_index, np.int16)
        warp_masks(self.values, is_moved, matrices, fill, np.empty((1, *size), np.int16))
        return self

    def strata(self) -> Ids:
        raise TypeError("Only the masks of a whole split are divided.")

    def to_arrays(self) -> dict[str, np.ndarray]:
        raise TypeError("A pack holds masks as they are stored.")

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        raise TypeError("A pack holds masks as they are stored.")


def masks_in(target: Field) -> Masks:
    """The target of a split that is known to be for segmentation."""
    loaded = target.loaded()
    assert isinstance(loaded, Masks)
    return loaded
