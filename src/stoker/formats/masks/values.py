"""What the values and colours in masks stand for. A colour that is not grey is kept as COLOUR plus its three bytes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from stoker.errors import ConfigError, DataError
from stoker.formats.tables.headers import simplified
from stoker.formats.tables.reading import read_table
from stoker.stores.texts import read_text
from stoker.targets.base import NO_CLASS, Ids
from stoker.targets.class_maps import load_class_map, normalised
from stoker.targets.masks import MOST_CLASSES, Masks

COLOUR, WHITE = 2**24, 255
NAME_FILES = ("classes.txt", "class_names.txt")
TWO_CLASSES = ["background", "foreground"]
SPARSEST, SOFT_EDGE_VALUES, VALUES_SHOWN = 4, 16, 8
EXAMPLE = 'Set mask_values, as in {0: background, "128-255": crack} or {"#804080": road, "#000000": null}.'

ValueMap = dict[int, str | None]  # None for what is ignored


@dataclass(frozen=True, kw_only=True)
class MaskOptions:
    """`SegmentationDataModule`'s `mask_folder`, `mask_values`, `ignore_value` and `exif_orientation`."""

    folder: str | None
    values: ValueMap | None
    ignore_value: int | None
    exif_orientation: bool


class Meaning(NamedTuple):
    """The classes, and the label of each value that is known."""

    names: list[str]
    labels: dict[int, int]

    @classmethod
    def of(cls, values: ValueMap) -> "Meaning":
        names = list(dict.fromkeys(name for name in values.values() if name is not None))
        label_of = {name: label for label, name in enumerate(names)}
        return cls(names, {value: NO_CLASS if name is None else label_of[name] for value, name in values.items()})

    @classmethod
    def by_place(cls, names: Sequence[str], ignore_value: int | None) -> "Meaning":
        """Where 0 is ignored, the classes count from 1. 255 is ignored unless there are so many classes."""
        labels = {WHITE: NO_CLASS} | {label + (ignore_value == 0): label for label in range(len(names))}
        return cls(list(names), labels if ignore_value is None else labels | {ignore_value: NO_CLASS})

    def labels_of(self, values: Ids) -> Ids:
        """-2 for a value that it does not know."""
        distinct, places = np.unique(values, return_inverse=True)
        return np.array([self.labels.get(value, -2) for value in distinct.tolist()], np.int64)[places]


def values_in(mask: Image.Image | np.ndarray, *, by_colour: bool) -> np.ndarray:
    """H x W. A palette gives its indices, unless the classes go `by_colour`."""
    if isinstance(mask, Image.Image):
        needs_colours = mask.mode in ("CMYK", "YCbCr") or (mask.mode in ("P", "PA") and by_colour)
        mask = np.asarray(mask.convert("RGB") if needs_colours else mask)
    if mask.ndim == 3 and len(mask) == 1:
        mask = mask[0]
    if mask.ndim == 3 and mask.shape[2] in (3, 4) and mask.dtype == np.uint8:
        red, green, blue = mask.transpose(2, 0, 1)[:3].astype(np.int32)
        return np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)
    mask = mask[:, :, 0] if mask.ndim == 3 and mask.shape[2] <= 2 else mask
    if mask.ndim != 2 or not mask.size or (mask.dtype.kind not in "biu" and (mask % 1).any()):
        raise ConfigError(f"it is {mask.dtype} {mask.shape}, and not a whole number or a colour for each pixel")
    return mask != 0 if mask.dtype == np.bool_ else mask  # Pillow stores true as 255


def described(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def checked_values(given: Any) -> ValueMap | None:
    """`mask_values`, whose keys are numbers, ranges such as `128-255`, or colours as `#804080` or three numbers."""
    if given is None:
        return None
    if not isinstance(given, Mapping) or all(name is None for name in given.values()):
        raise ConfigError(f"mask_values maps values or colours to the names of classes.\n{EXAMPLE}")
    return {
        value: None if name is None else normalised(str(name))
        for key, name in given.items()
        for value in _meant_by(key)
    }


def _meant_by(key: object) -> Sequence[int]:
    text = str(key).strip("()[] ")
    if colour := re.fullmatch(r"#([0-9a-fA-F]{6})", text):
        return [_value_of(*bytes.fromhex(colour[1]))]
    if span := re.fullmatch(r"(-?\d{1,5})(?:-(\d{1,5}))?", text):
        return range(int(span[1]), int(span[2] or span[1]) + 1)
    levels = re.fullmatch(r"(\d{1,3})[, ]+(\d{1,3})[, ]+(\d{1,3})", text)
    if not levels or max(map(int, levels.groups())) > WHITE:
        raise ConfigError(f"{key!r} is no value, range or colour of a mask.\n{EXAMPLE}")
    return [_value_of(*map(int, levels.groups()))]


def _value_of(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else COLOUR | red << 16 | green << 8 | blue


def stated_in(root: Path) -> ValueMap | list[str] | None:
    """What a dataset's own files say: CVAT's or CamVid's colours, ADE20K's numbers, or names by value."""
    if (path := root / "labelmap.txt").is_file():
        rows = [line.rsplit(":", 3) for line in read_text(path).splitlines() if line.strip() and line[0] != "#"]
        if all(len(row) == 4 for row in rows):
            return checked_values({row[1]: row[0] for row in rows})
    if (path := root / "class_dict.csv").is_file():
        table = read_table(path)
        columns = {simplified(name): cells for name, cells in table.columns.items()}
        if not columns.keys() >= {"name", "r", "g", "b"}:
            raise table.doubt("Which columns are name, r, g and b", EXAMPLE)
        return checked_values(
            {f"{r},{g},{b}": name for name, r, g, b in zip(*map(columns.__getitem__, ("name", *"rgb")), strict=True)}
        )
    if (path := root / "objectInfo150.txt").is_file():
        rows = [line.split("\t") for line in read_text(path).splitlines()[1:] if line.strip()]
        return checked_values({0: None} | {row[0]: row[-1].strip() for row in rows})
    return next((load_class_map(root / name) for name in NAME_FILES if (root / name).is_file()), None)


def meaning_of(found: Sequence[Masks], names: Sequence[str], ignore_value: int | None, origin: object) -> Meaning:
    """For masks with their own values as labels, where nothing gives a map. `names` go by value."""
    values = np.concatenate([masks.labels for masks in found])
    areas = np.concatenate([masks.areas for masks in found])
    distinct = set(np.unique(values).tolist())
    classes = distinct - {WHITE, ignore_value}
    if classes <= {0} and ignore_value is None and WHITE in distinct and len(names) in (0, 2):
        return Meaning(list(names or TWO_CLASSES), {0: 0, WHITE: 1})
    highest = max(classes, default=0)
    has_soft_edges = (
        WHITE in distinct
        and len(classes) > SOFT_EDGE_VALUES
        and areas[(values > SOFT_EDGE_VALUES) & (values < WHITE - SOFT_EDGE_VALUES)].sum() < 0.1 * areas.sum()
        and highest > WHITE - SOFT_EDGE_VALUES
    )
    is_sparse = highest >= max(SPARSEST * len(classes), 2 * SOFT_EDGE_VALUES) or highest >= MOST_CLASSES
    if highest >= COLOUR or (not names and (has_soft_edges or is_sparse)):
        shown = ", ".join(map(described, sorted(distinct)[:VALUES_SHOWN])) + ", ..." * (len(distinct) > VALUES_SHOWN)
        raise DataError(
            f"The masks of {origin} have the values {shown}, which do not say what their classes are.\n"
            f"{EXAMPLE} If they are labels, set classes to their names."
        )
    return Meaning.by_place(names or list(map(str, range(ignore_value == 0, highest + 1))), ignore_value)
