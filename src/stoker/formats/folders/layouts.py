"""Find the splits of an image dataset in the layouts that people have."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from stoker.errors import DataError
from stoker.formats.folder_contents import Folder, broken_link_error
from stoker.formats.folder_names import SPLIT_NAMES, FolderName
from stoker.formats.folders import look_alikes
from stoker.formats.folders.label_files import DEVKIT_LABELS
from stoker.stores.locations import Location, location

FORMATS = ("class_folders", "split_folders")
MAX_WRAPPERS = 8  # a link can make a folder hold itself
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
    """Where a dataset's images are.

    Attributes:
        splits: each split's folder or tar. Images with no split count as `train`.
        has_split_folders: whether the splits have folders of their own.
        val_labels: the label file for a flat `val`.
        homes: the folders from the root down to the one that holds the splits or the classes.
    """

    splits: dict[str, Location]
    has_split_folders: bool = False
    val_labels: Location | None = None
    homes: tuple[Folder, ...] = ()


def find_layout(root: Location, format: str | None) -> Layout:
    """The splits under `root`, beneath any folders that only wrap them. `format` settles what root's folders are."""
    if not root.exists():
        raise DataError(
            f"There is no {root}.\nSet root to a folder with train/ and val/, or with a folder for each class. "
            "ImageNet cannot be downloaded without an account at image-net.org."
        )
    if not root.is_dir():
        return Layout({"train": root})
    base = next((folder for skip in range(3) if (folder := root.joinpath(*KAGGLE[skip:])).is_dir()), root)
    homes = [Folder(base)]
    while not (splits := _split_folders(homes[-1], format)):
        wrapped = _wrapped(homes[-1]) if len(homes) < MAX_WRAPPERS else None
        if wrapped is None and format == "split_folders":
            raise DataError(
                f"{root} has no folder named train, val or test.\nRename its folders, or leave format unset."
            )
        if wrapped is None:
            return Layout({"train": homes[-1].path}, homes=tuple(homes))
        homes.append(wrapped)
    label_homes = [homes[-1].path, *([splits["val"]] if "val" in splits else []), *(home.path for home in homes)]
    if homes[-1].path.name == KAGGLE[-1]:
        above = homes[-1].path.parent
        label_homes += [above, above.parent, above.parent.parent]
    return Layout(_without_doubling(splits), True, _label_file(label_homes), tuple(homes))


def _wrapped(folder: Folder) -> Folder | None:
    """The one subfolder that holds all of a folder's images, if it holds them in folders."""
    if folder.broken_links or folder.sole_subfolder is None or look_alikes.has_yolo_labels(folder):
        return None
    inner = folder.inner(folder.sole_subfolder)
    if inner is None or not inner.subfolders or (inner.has_loose_images and len(inner.subfolders) < 2):
        return None
    return inner


def _split_folders(folder: Folder, format: str | None) -> dict[str, Location]:
    """Its subfolders by split, or nothing if they are not splits. A class may be called train, or valid, or test."""
    for name in folder.broken_links:
        if FolderName(name.removesuffix(".tar")).rank is not None:
            raise broken_link_error(folder.path / name)
    candidates = {} if format == "class_folders" else _candidates(folder)
    if not candidates or not (format == "split_folders" or _are_splits(folder, candidates)):
        return {}
    chosen = {split: _best(folder, split, names) for split, names in candidates.items()}
    return {split: location(folder.subfolders[best]) for split in SPLIT_NAMES if (best := chosen.get(split))}


def _candidates(folder: Folder) -> dict[str, list[FolderName]]:
    """The subfolders that may be splits. `seg_train` is one beside `seg_test`, and `freight_train` alone is not."""
    names = [name for name in map(FolderName, folder.subfolders) if name.split]
    names = [name for name in names if name.rank is not None or name.text not in folder.tars]  # others are shards
    splits_by_subject = defaultdict(set)
    for name in names:
        splits_by_subject[name.subject].add(name.split)
    candidates = defaultdict(list)
    for name in names:
        is_plain = name.rank is not None or not name.subject
        if (is_plain or len(splits_by_subject[name.subject]) > 1) and (
            name.rank is not None or folder.holds_images(name.text)
        ):
            candidates[str(name.split)].append(name)
    return candidates


def _are_splits(folder: Folder, candidates: dict[str, list[FolderName]]) -> bool:
    names = {name.text for group in candidates.values() for name in group}
    if len(candidates) == len(SPLIT_NAMES) or {"train", "val"} <= {name.lower() for name in names}:
        return True
    if any(_holds_classes(folder, name) for name in names):
        return True
    if "val" in candidates and _label_file([folder.path, location(folder.subfolders[candidates["val"][0].text])]):
        return True
    if len(candidates) > 1 and look_alikes.other_format(folder):
        return True
    if len(candidates) == 1 and len(names) > 1:
        return False
    others = (name for name in folder.subfolders if name not in names and not FolderName(name).is_only_layout)
    if len(candidates) == 1:
        others = (name for name in folder.subfolders if name not in names)
    return not any(map(folder.holds_images, others))


def _holds_classes(folder: Folder, name: str) -> bool:
    """Whether this subfolder is a tar with a split's usual name, or has folders of images that could be classes."""
    inner = folder.inner(name)
    if inner is None:
        return FolderName(name).rank is not None and len(folder.tars) <= len(SPLIT_NAMES) + 1
    if inner.sole_subfolder and FolderName(inner.sole_subfolder).is_only_layout:
        return inner.sole_subfolder not in inner.tars and _wrapped(inner) is not None
    return any(map(inner.holds_images, inner.subfolders))


def _best(folder: Folder, split: str, names: list[FolderName]) -> str | None:
    usual = sorted((name.rank, name.text) for name in names if name.rank is not None)
    tied = [text for rank, text in usual if rank == usual[0][0]] or [name.text for name in names]
    if len(tied) == 1:
        return tied[0]
    if split == "test" and not usual:
        return None  # several test sets, of which none is asked for
    raise DataError(
        f"Both {tied[0]} and {tied[1]} in {folder.path} could be the {split} split.\n"
        f"Name the right one {split}, or set root to it. If they are classes, set format=class_folders."
    )


def _without_doubling(splits: dict[str, Location]) -> dict[str, Location]:
    """Unzipping often gives train/train/cat. A split with one class, and folders inside that, is no such case."""
    found: dict[str, Location] = {}
    classes: Collection[str] = ()
    for split, path in splits.items():
        found[split] = path
        folder = Folder(path) if path.is_dir() else None
        for _ in range(MAX_WRAPPERS):
            inner = _wrapped(folder) if folder else None
            if inner is None or inner.path.name in classes:
                break
            name = FolderName(inner.path.name)
            is_named_as_wrapper = name.is_only_layout or name.split == split
            holds_classes = len(inner.subfolders) > 1 if split == "train" else any(map(inner.subfolders.get, classes))
            if not (is_named_as_wrapper or holds_classes):
                break
            folder, found[split] = inner, inner.path
        if folder and split == "train":
            classes = folder.subfolders
    return found


def _label_file(homes: Collection[Location]) -> Location | None:
    return next((home / name for name in LABEL_FILES for home in homes if (home / name).is_file()), None)
