"""Refuse folders that are not classes, and say what they are. Training on them would invent the labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from stoker.errors import DataError
from stoker.formats.folder_contents import Folder, files_under
from stoker.formats.folder_names import IMAGE_WORDS, PART_WORDS, TARGET_WORDS, FolderName
from stoker.formats.shards.finding import are_shards
from stoker.formats.tables import headers
from stoker.formats.tables.reading import read_table
from stoker.stores.files import Listing
from stoker.stores.locations import Location, location
from stoker.stores.scanning import is_image

SORT_THEM = "Sort the images into a folder for each class"
TABLE_ENDINGS = (".csv", ".tsv", ".jsonl", ".xlsx", ".xls")
LABEL_DEPTH = 5
SAMPLED_FILES, SAMPLED_FOLDERS, SAMPLED_ROWS = 50, 5, 50_000


def other_format(*folders: Folder) -> str | None:
    """What the files in these folders look like, and what to do about it; None if they show no other format."""
    for folder in folders:
        if found := _annotated(folder):
            return found
    for folder in folders:
        if table := folder.file_ending(".parquet", ".arrow"):
            return f"If its labels are in {folder.path / table}, set table to that file."
        if table := folder.file_ending(*TABLE_ENDINGS):
            return f"Its labels seem to be in a table such as {folder.path / table}, so set table to the right one."
    return None


def _annotated(folder: Folder) -> str | None:
    if has_yolo_labels(folder):
        return "It looks like a YOLO export. Use data=detection, or data=coco for SSD."
    targets = [name for name in folder.subfolders if FolderName(name).has(TARGET_WORDS)]
    for inner in (*filter(None, map(folder.inner, targets)), folder):
        if inner.file_ending(".xml"):
            return "It looks like boxes in Pascal VOC's format. Use data=detection, or data=coco for SSD."
        if inner.file_ending(".json") and (
            inner is not folder or inner.file_ending("coco.json", "result.json", "annotations.json")
        ):
            return "It looks like boxes in COCO's format. Use data=detection, or data=coco for SSD."
    return None


def has_yolo_labels(folder: Folder) -> bool:
    """Whether `images` is beside a folder `labels` of text files."""
    if not {"images", "labels"} <= folder.subfolders.keys() or folder.holds_images("labels"):
        return False
    labels = location(folder.subfolders["labels"])
    return any(next(labels.glob(f"{'*/' * depth}*.txt"), None) for depth in range(LABEL_DEPTH))


def refusal(path: Location, reason: str, advice: str | None, confirmation: str | None = None) -> DataError:
    """The error for a folder that cannot be read as classes. `confirmation` is the `format` that would overrule it."""
    lines = [
        f"{path} is not a folder of classes: {reason}.",
        advice or f"{SORT_THEM}, or set root to the folder that has those.",
    ]
    if confirmation:
        lines.append(f"If its folders really are the classes, set format={confirmation}.")
    return DataError("\n".join(lines))


def why_not_classes(folder: Folder) -> str | None:
    """What shows, in their names and first files, that a folder's subfolders are something other than classes."""
    names = [FolderName(name) for name in folder.subfolders]
    return _shards(folder) or _parts(folder, names) or _images_and_masks(folder, names) or _datasets(folder)


def _listed(names: Iterable[FolderName]) -> str:
    return " and ".join(name.text for name in islice(names, 2))


def _shards(folder: Folder) -> str | None:
    if are_shards([location(folder.subfolders[name]) for name in folder.tars]):
        return f"its tars, such as {folder.tars[0]}.tar, look like WebDataset shards, which mix the classes"
    return None


def _parts(folder: Folder, names: Sequence[FolderName]) -> str | None:
    """`part_1` and `part_2` could be classes of machine parts, so such names alone do not settle it."""
    if all(f"{name.text}.parquet" in folder.files for name in names[:SAMPLED_FOLDERS]) and names:
        return "each of them has a Parquet file beside it, as the parts of a download do"
    numbered = [name for name in names if name.is_numbered and name.has(IMAGE_WORDS | PART_WORDS)]
    if len(numbered) < 2 or len({name.subject for name in numbered}) > 1:
        return None
    if any(not name.is_only_layout and folder.holds_images(name.text) for name in names if name not in numbered):
        return None
    first = folder.inner(numbered[0].text)
    if numbered[0].has(IMAGE_WORDS) or other_format(folder) or (first and first.subfolders):
        return f"folders such as {_listed(numbered)} look like the parts of one set of images"
    return None


def _images_and_masks(folder: Folder, names: Sequence[FolderName]) -> str | None:
    images = next((name for name in names if name.has(IMAGE_WORDS) and not name.has(TARGET_WORDS)), None)
    masks = [name for name in names if name.has(TARGET_WORDS) and folder.holds_images(name.text)]
    if images is None or not masks:
        return None
    stems = {Path(path).stem for path in files_under(folder.subfolders[images.text])}
    for mask in masks:
        sample = [Path(path).stem for path in islice(files_under(folder.subfolders[mask.text]), SAMPLED_FILES)]
        if sum(stem in stems or stem.rpartition("_")[0] in stems for stem in sample) > len(sample) / 2:
            return f"{_listed([images, mask])} look like pictures and their masks, for data=segmentation"
    return None


def _datasets(folder: Folder) -> str | None:
    for inner in filter(None, map(folder.inner, islice(folder.subfolders, SAMPLED_FOLDERS))):
        splits = {FolderName(name).split for name in inner.subfolders if FolderName(name).is_only_layout}
        if "train" in splits and splits & {"val", "test"}:
            return f"{inner.path.name} has train and test folders of its own, which would all be trained on"
    return None


def why_not_classes_in_tar(class_names: Sequence[str]) -> str | None:
    """The same for the top folders of a tar, of which only the names are known."""
    names = [FolderName(name) for name in class_names]
    if all(name.is_only_layout for name in names) or len({name.split for name in names if name.rank is not None}) > 1:
        return f"it holds {_listed(names)}, and a tar's splits cannot be read in place"
    return None


def contradicting_table(listing: Listing, homes: Iterable[Folder]) -> str | None:
    """A table in one of `homes` that gives the images of one folder different labels, said as a reason."""
    tables = [
        home.path / name for home in homes for name in sorted(home.files) if name.lower().endswith((".csv", ".tsv"))
    ]
    for table in (table for table in tables if table.is_file()):
        header, rows = _header_and_rows(table)
        columns = [header.index(name) for name in headers.among(header, headers.TARGET_HEADERS)]
        named = _rows_with_folders(rows, listing) if columns else []
        if not named or all(top in row for top, row in named):
            continue
        if all(_mixes_labels(named, column) for column in columns):
            return f"{table} gives the images of one folder different values of {header[columns[0]]!r}"
    return None


def _header_and_rows(path: Location) -> tuple[list[str], list[list[str]]]:
    with suppress(DataError):
        columns = read_table(path).columns
        rows = islice(zip(*columns.values(), strict=True), SAMPLED_ROWS)
        return list(columns), [[cell or "" for cell in row] for row in rows]
    return [], []


def _rows_with_folders(rows: list[list[str]], listing: Listing) -> list[tuple[str, list[str]]]:
    """Each row that names one image, with that image's top folder."""
    tops = defaultdict(set)
    for path in listing.names:
        parts = path.rpartition(".")[0].split("/")
        for key in (parts[-1], "/".join(parts[-2:])):
            tops[key].add(parts[0])

    def top_of(cell: str) -> str | None:
        parts = (cell.rpartition(".")[0] if is_image(cell) else cell).replace("\\", "/").split("/")
        found = tops.get("/".join(parts[-2:])) or tops.get(parts[-1], set())
        return next(iter(found)) if len(found) == 1 else None

    # The column that names the most different images, as a label or an age can be a file's name by chance.
    counts = Counter(column for column, cell in {pair for row in rows for pair in enumerate(row)} if top_of(cell))
    if not counts:
        return []
    [(column, _)] = counts.most_common(1)
    return [(top, row) for row in rows if column < len(row) and (top := top_of(row[column]))]


def _mixes_labels(named: list[tuple[str, list[str]]], column: int) -> bool:
    """Whether over a tenth of the images have another label than most of their folder. A few corrections do not."""
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    for top, row in named:
        labels[top].update(row[column : column + 1])
    return sum(counts.total() - max(counts.values(), default=0) for counts in labels.values()) > len(named) / 10
