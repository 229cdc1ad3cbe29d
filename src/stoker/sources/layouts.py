"""Find the splits of an image dataset in the layouts that people have."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import DataError
from stoker.sources.label_files import DEVKIT_LABELS
from stoker.sources.scanning import is_hidden

NAMES = {
    "train": ("train", "training", "ilsvrc2012_img_train", "ilsvrc2012_img_train.tar"),
    "val": ("val", "validation", "valid", "ilsvrc2012_img_val", "ilsvrc2012_img_val.tar"),
    "test": ("test", "testing"),
}
KAGGLE = ("ILSVRC", "Data", "CLS-LOC")
LABEL_FILES = (
    "LOC_val_solution.csv",
    "val_labels.csv",
    "val_labels.txt",
    "val.csv",
    "val.txt",
    "val_annotations.txt",
    "imagenet_2012_validation_synset_labels.txt",
    "ILSVRC2012_devkit_t12.tar.gz",
    f"ILSVRC2012_devkit_t12/data/{DEVKIT_LABELS}",
    DEVKIT_LABELS,
)


@dataclass(frozen=True)
class Layout:
    """Each split's folder or tar, and the label file for a flat `val`. Images with no split count as `train`."""

    splits: dict[str, Path]
    val_labels: Path | None


def find_layout(root: Path) -> Layout:
    if not root.exists():
        raise DataError(
            f"There is no {root}.\nSet root to a folder with train/ and val/, or with a folder for each class. "
            "ImageNet cannot be downloaded without an account at image-net.org."
        )
    base = next((folder for skip in range(3) if (folder := root.joinpath(*KAGGLE[skip:])).is_dir()), root)
    entries = {} if base.is_file() else {name.lower(): name for name in os.listdir(base)}  # noqa: PTH208 (faster)
    splits = {
        split: base / found[0]
        for split, names in NAMES.items()
        if (found := [entries[n] for n in names if n in entries])
    }
    # A class may be called train, as vehicles' are; then it holds images and has other classes beside it.
    has_splits = "val" in splits or any(path.is_file() or class_folders(path) for path in splits.values())
    if not splits or (not has_splits and set(class_folders(base)) - {path.name for path in splits.values()}):
        return Layout({"train": root}, None)
    homes = [
        base,
        *([splits["val"]] if "val" in splits else []),
        *(base.parents[:3] if base.name == KAGGLE[-1] else []),
    ]
    return Layout(splits, _first_file(home / name for name in LABEL_FILES for home in homes))


def class_folders(folder: Path) -> list[str]:
    """The visible folders in it, and the tars that stand for folders."""
    with os.scandir(folder) as entries:
        found = [(entry.name, entry.is_dir()) for entry in entries if not is_hidden(entry.name)]
    return sorted({name if is_dir else name[:-4] for name, is_dir in found if is_dir or name.endswith(".tar")})


def _first_file(paths: Iterable[Path]) -> Path | None:
    return next((path for path in paths if path.is_file()), None)
