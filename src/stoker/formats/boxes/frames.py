"""Relate an annotation file's image records to the files on disk: which file, and in which frame its boxes are."""

import numpy as np
from numpy.typing import NDArray

from stoker.errors import DataError
from stoker.formats.boxes.records import Records
from stoker.stores.files import Files
from stoker.stores.finding import FileFinder

BOX_FRAMES = ("auto", "upright", "stored", "stated")
OVERHANG = 1.02  # hand-drawn boxes pass the edge by a little


def find_files(records: Records, listing: Files) -> NDArray[np.int64]:
    """For each image record its file in `listing`, or -1."""
    finder = FileFinder(listing.names)
    files = finder.numbers
    found = np.array([files.get(name, -1) for name in records.file_names], np.int64)
    if found.min(initial=0) >= 0:
        return found
    stated_for: dict[int, str] = {file: records.file_names[row] for row, file in enumerate(found.tolist())}
    for row in np.flatnonzero(found < 0).tolist():
        paths = finder.candidates(records.file_names[row])
        if len(paths) > 1:
            raise DataError(
                f"Both {paths[0]} and {paths[1]} in {listing.root} could be {records.describe(row)}.\n"
                "Give file_name as a path from that folder."
            )
        if paths:
            found[row] = file = files[paths[0]]
            if (other := stated_for.setdefault(file, records.file_names[row])) != records.file_names[row]:
                raise DataError(
                    f"{listing.describe(file)} could be both {other} and {records.describe(row)}.\n"
                    f"Give file_name as a path from {listing.root}."
                )
    return found


def same_shape(first: np.ndarray, second: np.ndarray) -> NDArray[np.bool_]:
    """Whether N x 2 sizes are one picture at two scales, to within the rounding of the smaller."""
    skew = np.abs(first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0])
    return skew <= 1.5 * np.maximum(first.max(1), second.max(1))


def find_frames(
    records: Records, stored: NDArray[np.int64], turned: NDArray[np.bool_], box_frame: str
) -> tuple[NDArray[np.int64], bool]:
    """The height and width of the picture that each image's boxes were drawn on, and whether it was turned upright.

    Args:
        stored: N x 2, each file's own size, or 0 where it cannot be read.
        turned: whether its EXIF orientation swaps the two.
    """
    has_size = (records.sizes.min(1) >= 1) & (records.sizes.max(1) < 2**31)
    stated = np.where(has_size[:, None], records.sizes, 0).round().astype(np.int64)
    reach = np.zeros((len(stated), 2))
    np.maximum.at(reach, records.image_rows, (records.boxes[:, :2] + records.boxes[:, 2:])[:, ::-1])
    upright = np.where(turned[:, None], stored[:, ::-1], stored)
    if box_frame == "auto":
        is_upright = _drawn_upright(records, stated, reach, stored, upright)
    else:
        is_upright = box_frame != "stored"
    actual = np.where(stored > 0, upright if is_upright else stored, np.maximum(stated, 1))
    if box_frame != "auto":
        return np.where(has_size[:, None] & (box_frame == "stated"), stated, actual), is_upright
    differs = has_size & (stated != actual).any(1) & ~(turned & (stated == actual[:, ::-1]).all(1))
    rescaled = differs & same_shape(stated, actual) & _fit(reach, stated)
    unclear = np.flatnonzero(differs & ~rescaled & reach.any(1))
    if len(unclear):
        (height, width), (real_height, real_width) = stated[unclear[0]], actual[unclear[0]]
        raise DataError(
            f"The {records.describe(unclear[0])} is said to be {width} x {height}, but its file is {real_width} x "
            f"{real_height} ({len(unclear)} such).\nIf the boxes are in the file's pixels, set box_frame=upright; if "
            "the image was stretched after they were drawn, set box_frame=stated."
        )
    return np.where(rescaled[:, None], stated, actual), is_upright


def _fit(reach: np.ndarray, sizes: np.ndarray) -> NDArray[np.bool_]:
    return (reach <= sizes * OVERHANG + 1).all(1)


def _drawn_upright(
    records: Records, stated: np.ndarray, reach: np.ndarray, stored: np.ndarray, upright: np.ndarray
) -> bool:
    """Some tools state a turned photo's stored size and still draw on it upright, so there the boxes must tell."""
    doubtful = (stated > 0).all(1) & same_shape(stated, stored) & ~same_shape(stated, upright) & reach.any(1)
    if not doubtful.any():
        return True
    as_stored, as_upright = (_fit(reach, sizes)[doubtful] for sizes in (stated, stated[:, ::-1]))
    if (only_upright := (as_upright & ~as_stored).any()) != (as_stored & ~as_upright).any():
        return bool(only_upright)
    raise DataError(
        f"The {records.describe(int(doubtful.argmax()))} is turned by EXIF, but has the size as stored "
        f"({doubtful.sum()} such). Its boxes could be in either frame.\n"
        "Set box_frame=upright or box_frame=stored; `stoker preview` shows which is right."
    )
