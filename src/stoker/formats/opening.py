"""Tell a dataset's format from its root, and open it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from stoker.errors import ConfigError, DataError
from stoker.formats.boxes import coco_layouts, voc, yolo
from stoker.formats.boxes.coco_layouts import NamedFiles
from stoker.formats.boxes.dataset import BoxDataset, Sources, images_without_boxes
from stoker.formats.boxes.indexing import BoxReading
from stoker.formats.boxes.tables import BoxTables, shard_sources
from stoker.formats.dataset import Dataset, Split
from stoker.formats.folder_contents import Folder
from stoker.formats.folder_names import TARGET_WORDS, FolderName
from stoker.formats.folders import layouts
from stoker.formats.folders.dataset import FolderDataset, FolderOptions, images_in
from stoker.formats.masks.dataset import MaskDataset, from_objects
from stoker.formats.masks.pairs import find_pairs
from stoker.formats.masks.values import MaskOptions
from stoker.formats.own_datasets import ItemOptions, OwnDatasets
from stoker.formats.own_placed import PlacedOptions, own_placed_datasets
from stoker.formats.packs import PackDataset
from stoker.formats.shards.dataset import ShardDataset
from stoker.formats.shards.finding import Shards, are_shards, is_pattern, shards_at
from stoker.formats.shards.huggingface import image_columns, schema_of
from stoker.formats.tables import reading
from stoker.formats.tables.dataset import open_tables
from stoker.formats.tables.headers import TableOptions, TableSource
from stoker.formats.tables.locating import Tables, tables_under
from stoker.stores.items import Indexable
from stoker.stores.locations import Location
from stoker.stores.objects.paths import ObjectPath
from stoker.stores.packs.format import is_pack
from stoker.stores.roots import Root, located

Format = Callable[[Path], Dataset]

SHARD_ENDINGS = {"webdataset": (".tar",), "huggingface": (".parquet", ".arrow")}
IMAGE_FORMATS = (*layouts.FORMATS, "table", *SHARD_ENDINGS)
DETECTION_FORMATS = {
    "coco": "COCO annotations",
    "yolo": "YOLO labels",
    "voc": "Pascal VOC annotations",
    "table": "a table of boxes",
    "huggingface": "Hugging Face shards",
}
MAX_WRAPPERS = 3


def open_images(
    root: Root, format: str | Format | None, folders: FolderOptions, tables: TableOptions, classes: Sequence[str]
) -> Dataset:
    """The dataset under `root`. `classes` is the class map, if one is known already."""
    with _explained():
        path = _found(root)
        if callable(format):
            _refuse_table_options(tables, "a format of your own")
            dataset = format(_on_disk(path, "A format of your own"))
        elif is_pack(path):
            _refuse_table_options(replace(tables, target=None) if folders.val_labels else tables, "a pack")
            dataset = PackDataset(path, folders, classes)
        else:
            dataset = _recognised(path, format, folders, tables, classes) or FolderDataset(path, folders, classes)
            if not isinstance(dataset, FolderDataset):
                return _with_unlabelled(dataset, folders.unlabelled, _without_targets)
            _refuse_table_options(replace(tables, target=None) if dataset.val_labels else tables, "folders")
            return dataset
    if not isinstance(dataset, Dataset):
        raise ConfigError(f"A format must return a stoker.formats.Dataset, not a {type(dataset).__name__}.")
    return _with_unlabelled(dataset, folders.unlabelled, _without_targets)


def _found(root: Root) -> Location:
    """Where a root's files are. One in a bucket must hold something, as the other errors advise for a disk."""
    path = located(root)
    if isinstance(path, Path) or is_pattern(path) or is_pack(path) or path.exists():
        return path
    if path.bucket.can_be_listed:
        raise DataError(f"There is nothing at {path}.\nCheck root.")
    raise DataError(
        f"There is no pack or shard at {path}, and a web server's folders cannot be listed.\n"
        "Name the shards by a pattern, such as train-{0000..0099}.tar."
    )


def _on_disk(path: Location, what: str) -> Path:
    if isinstance(path, Path):
        return path
    raise ConfigError(
        f"{what} cannot be read from {path}.\nRun `stoker pack` on a copy on disk, with pack.to set to a URL."
    )


def _recognised(
    root: Location, format: str | None, folders: FolderOptions, options: TableOptions, classes: Sequence[str]
) -> Dataset | None:
    """Class folders, shards or tables, in that order unless a column is named. None if only folders are left to try."""
    if format in layouts.FORMATS or folders.val_labels or not (root.exists() or is_pattern(root)):
        return None
    names_columns = options.tables or options.image_column or options.target or options.split_column or options.columns
    if format is None and not names_columns and root.is_dir() and (found := _class_folders(root, folders, classes)):
        return found if folders.has_labels else None
    if format != "table" and not options.tables and (shards := _shards(root, format)):
        return ShardDataset(shards, options, classes)
    if format is None and not names_columns and root.is_dir() and not folders.has_labels:
        return None
    if tables := _tables(root, format, options):
        return open_tables(root.parent if root.is_file() else root, tables, options, classes)
    return None


def _class_folders(root: Location, options: FolderOptions, classes: Sequence[str]) -> FolderDataset | None:
    with suppress(DataError):
        folders = FolderDataset(root, replace(options, has_labels=True), classes)
        if len(folders.class_names) > 1:
            return folders
    return None


def _shards(root: Location, format: str | None) -> Shards | None:
    for kind, endings in SHARD_ENDINGS.items():
        if format in (None, kind) and (shards := shards_at(root, endings)):
            paths = [shards.root / file for file in shards.files]
            if kind == "webdataset" and (format or is_pattern(root) or are_shards(paths)):
                return shards
            if kind == "huggingface" and (format or image_columns(schema_of(paths[0]))):
                return shards
    if format in SHARD_ENDINGS or is_pattern(root):
        raise DataError(f"There are no tars, Parquet or Arrow files with images at {root}.\nCheck root and format.")
    return None


def _tables(root: Location, format: str | None, options: TableOptions) -> Tables:
    if options.tables:
        return {
            split: root / source if isinstance(source, Path) and (root / source).exists() else _absolute(source)
            for split, source in options.tables.items()
        }
    found: Tables = tables_under(root) if root.is_dir() else {None: root} if root.suffix in reading.ENDINGS else {}
    if format == "table" and not found:
        raise DataError(f"There is no table in {root}.\nSet table to the file that lists the images.")
    return found


def _absolute(source: TableSource) -> TableSource:
    return source.absolute() if isinstance(source, Path) else source


def _refuse_table_options(options: TableOptions, beside: str) -> None:
    given = {
        "table": options.tables,
        "image_column": options.image_column,
        "target": options.target,
        "split_column": options.split_column,
    }
    if name := next((name for name, value in given.items() if value is not None), None):
        raise ConfigError(f"Nothing reads {name} beside {beside}. Leave it unset.")


def open_own(
    given: Mapping[str, Indexable], options: ItemOptions, unlabelled: Location | None, classes: Sequence[str]
) -> Dataset:
    """A user's own datasets, by split."""
    return _with_unlabelled(OwnDatasets(given, options, classes), unlabelled, _without_targets)


@dataclass(frozen=True, kw_only=True)
class BoxOptions:
    """What the user has said about a dataset of boxes. `named` has COCO files that take the place of those found."""

    format: str | None
    named: NamedFiles
    tables: TableOptions
    unlabelled: Location | None
    reading: BoxReading


def open_boxes(root: Root | None, options: BoxOptions, _classes: Sequence[str]) -> Dataset:
    """The detection dataset under `root`, or in the named files."""
    dataset: Dataset
    with _explained():
        path = None if root is None else _found(root)
        if path is not None and is_pack(path):
            if any(each for paths in options.named.values() for each in paths):
                raise ConfigError(f"The pack {path} holds its images and annotations. Leave their paths unset.")
            _refuse_table_options(options.tables, "a pack")
            dataset = PackDataset(path)
            if dataset.task != "detection":
                raise ConfigError(f"The pack {path} holds no boxes. Use data=images.")
        else:
            if path is not None and options.unlabelled is not None and not (path.exists() or is_pattern(path)):
                path = None  # as only predictions are wanted
            format, sources = _box_sources(path, options)
            dataset = BoxDataset(path, DETECTION_FORMATS[format], sources, options.reading)
    return _with_unlabelled(dataset, options.unlabelled, images_without_boxes)


def _box_sources(root: Location | None, options: BoxOptions) -> tuple[str, Sources]:
    names_files = any(each for paths in options.named.values() for each in paths)
    format = options.format or ("table" if options.tables.tables else "coco" if names_files else None)
    if isinstance(root, ObjectPath):
        is_plain = not names_files and format in (None, "huggingface")
        if is_plain and (shards := shards_at(root, SHARD_ENDINGS["huggingface"])):
            return "huggingface", shard_sources(shards, options.tables)
    root = None if root is None else _on_disk(root, "Boxes that are not in a pack or in Parquet files")
    if root is not None and format is None:
        root, format = _unwrapped(root)
    if names_files and format != "coco":
        raise ConfigError(f"Annotations and folders are named by split for COCO's format only, not for {format}.")
    if root is None or format in (None, "coco"):
        _refuse_table_options(options.tables, DETECTION_FORMATS["coco"])
        return "coco", coco_layouts.sources(root, options.named)
    if format == "huggingface" and (shards := _shards(root, format)):
        return format, shard_sources(shards, options.tables)
    if format == "table":
        tables, home = _tables(root, format, options.tables), root.parent if root.is_file() else root
        return format, BoxTables(home, tables, options.tables, options.reading.box_format).sources()
    _refuse_table_options(options.tables, DETECTION_FORMATS[str(format)])
    if options.reading.box_format:
        raise ConfigError(f"The layout of {DETECTION_FORMATS[str(format)]} is fixed. Leave box_format unset.")
    return str(format), (yolo if format == "yolo" else voc).sources(root)


def _unwrapped(root: Path) -> tuple[Path, str | None]:
    """The folder beneath those that only wrap a dataset of boxes, and its format."""
    if is_pattern(root):
        return root, "huggingface"
    if not root.is_dir():
        by_ending = {".yaml": "yolo", ".yml": "yolo", ".csv": "table", ".tsv": "table", ".arrow": "huggingface"}
        return root, "huggingface" if root.suffix == ".parquet" else by_ending.get(root.suffix.lower())
    inner = root
    for _ in range(MAX_WRAPPERS):
        if format := _declared_format(inner):
            return inner, format
        if len(subfolders := Folder(inner).subfolders) != 1 or not (inner := inner / next(iter(subfolders))).is_dir():
            break
    return root, _format_by_contents(root)


def _declared_format(root: Path) -> str | None:
    """By the names in this very folder."""
    if coco_layouts.has_annotations(root):
        return "coco"
    if yolo.description_in(root):
        return "yolo"
    return "voc" if (root / "Annotations").is_dir() and (root / "JPEGImages").is_dir() else None


def _format_by_contents(root: Path) -> str | None:
    if next(voc.xml_files(root), None):
        return "voc"
    if yolo.has_label_files(root):
        return "yolo"
    if (shards := _shards(root, None)) and shards.ending != ".tar":
        return "huggingface"
    return "table" if tables_under(root) else None


MASK_FORMATS = ("masks", "coco", "yolo")


def open_masks(
    root: Root, format: str | None, options: MaskOptions, unlabelled: Location | None, classes: Sequence[str]
) -> Dataset:
    """The segmentation dataset under `root`."""
    dataset: Dataset
    with _explained():
        path = _found(root)
        if is_pack(path):
            dataset = PackDataset(path)
        elif not (path := _on_disk(path, "Masks that are not in a pack")).exists() and unlabelled is not None:
            dataset = Dataset({})
        elif format in (None, "masks") and (pairs := find_pairs(path, options.folder)):
            dataset = MaskDataset(path, pairs, options, classes)
        elif format in ("coco", "yolo") or (format is None and _unwrapped(path)[1] in ("coco", "yolo")):
            if options.folder or options.values:
                raise ConfigError("Nothing reads mask_folder or mask_values beside polygons. Leave them unset.")
            reading = BoxReading("auto" if options.exif_orientation else "stored", None, masks=True)
            boxes = BoxOptions(format=format, named={}, tables=TableOptions(), unlabelled=None, reading=reading)
            dataset = from_objects(open_boxes(path, boxes, ()))
        elif format is None and not any(FolderName(name).has(TARGET_WORDS) for name in Folder(path).subfolders):
            dataset = Dataset({"unlabelled": Split(images_in(path))})
            dataset.description = "images alone"
        else:
            raise DataError(f"There are no masks in {path}.\nPut images/ beside masks/, with files of the same names.")
    return _with_unlabelled(dataset, unlabelled, _without_targets)


def open_own_placed(
    given: Mapping[str, Indexable], options: PlacedOptions, unlabelled: Location | None, classes: Sequence[str]
) -> Dataset:
    """A user's own datasets with boxes or masks, by split."""
    read = images_without_boxes if options.task == "detection" else _without_targets
    return _with_unlabelled(own_placed_datasets(given, options, classes), unlabelled, read)


def as_it_is(dataset: Dataset, _classes: Sequence[str]) -> Dataset:
    """For a dataset that needs no opening."""
    return dataset


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.\nCheck root and its permissions.") from error


def _with_unlabelled(dataset: Dataset, folder: Location | None, read: Callable[[Location], Split]) -> Dataset:
    if folder is not None:
        dataset.add_split("unlabelled", partial(read, folder))
    return dataset


def _without_targets(folder: Location) -> Split:
    return Split(images_in(folder))
