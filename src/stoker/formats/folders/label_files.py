"""The classes of a flat folder's images, from a label file."""

from collections.abc import Sequence
from pathlib import Path

from stoker.errors import DataError
from stoker.extras import extra
from stoker.formats.tables import headers
from stoker.formats.tables.cells import text_of
from stoker.formats.tables.reading import read_table
from stoker.formats.tables.table import Table
from stoker.stores.archives import unpacked
from stoker.stores.locations import Location
from stoker.stores.objects.paths import ObjectPath
from stoker.stores.scanning import is_image
from stoker.stores.texts import read_text
from stoker.targets.class_maps import SYNSET, in_terms_of, normalised

DEVKIT_LABELS = "ILSVRC2012_validation_ground_truth.txt"
FORMAT = "Each line needs an image's name and then its class, as in `cat1.jpg,cat`."

TINY_IMAGENET, KAGGLE_COLUMN = "val_annotations.txt", "PredictionString"  # both go on with boxes


def read_label_file(path: Location, files: Sequence[str], known: Sequence[str], column: str | None = None) -> list[str]:
    """The class of each file. A whole number that is not a class's name counts from 0 in `known`.

    Args:
        column: the one with the classes, if the user has named it.
    """
    if isinstance(path, ObjectPath) and path.name.endswith((".tar.gz", DEVKIT_LABELS)):
        raise DataError(f"{path} cannot be read from there.\nSet val_labels to a copy of the devkit on disk.")
    if isinstance(path, Path) and path.name.endswith(".tar.gz"):
        path = unpacked(path, (DEVKIT_LABELS, "meta.mat")) / DEVKIT_LABELS
    keys = [_key(file) for file in files]
    if len(set(keys)) < len(keys):  # a.jpg beside a.png
        keys = [normalised(file.rpartition("/")[2]) for file in files]
    if len(set(keys)) < len(keys):
        raise DataError(
            f"Several of the images that {path} labels have the same name. Rename them, or use class folders."
        )
    if isinstance(path, Path) and path.name == DEVKIT_LABELS:
        return _in_ilsvrc_order(path, _devkit_synsets(path, read_text(path).split()), keys)
    wanted = set(keys)
    table = read_table(path, lambda cell: is_image(cell) or _key(cell) in wanted)
    labels = _labels_by_key(table, wanted, set(known), column)
    if not labels:
        names = [normalised(line.strip()) for line in read_text(path).splitlines() if line.strip()]
        if not set(names) <= set(known) and not all(map(SYNSET.fullmatch, names)):
            raise DataError(f"{path} names none of the images, such as {files[0]}.\n{FORMAT}")
        return _in_ilsvrc_order(path, names, keys)
    missing = [file for file, key in zip(files, keys, strict=True) if key not in labels]
    if missing:
        raise DataError(
            f"{path} has no label for {missing[0]} ({len(missing)} images in all).\nAdd them or remove them."
        )
    found = [labels[key] for key in keys]
    named = in_terms_of(known, found)
    if known and all(map(str.isdecimal, found)) and (unknown := set(named) - set(known)):
        raise DataError(
            f"{path} has label {max(unknown, key=int)}, but the {len(known)} classes count from 0.\n"
            "Use the classes' names."
        )
    return named


def _key(file: str) -> str:
    """Label files give a name with or without its folders and its extension."""
    name = _base_name(file)
    return name.rpartition(".")[0] if is_image(name) else name


def _base_name(file: str) -> str:
    return normalised(file.replace("\\", "/").rpartition("/")[2])


def _labels_by_key(table: Table, keys: set[str], known: set[str], column: str | None) -> dict[str, str]:
    """The rows of other images are passed over."""

    def key_of(cell: object) -> str | None:
        return next((key for key in (_base_name(str(cell)), _key(str(cell))) if key in keys), None)

    keys_by_column = {name: list(map(key_of, cells)) for name, cells in table.columns.items()}
    image_column = max(keys_by_column, key=lambda name: len(set(keys_by_column[name]) - {None}), default="")
    if len(table.columns) < 2 or not any(keys_by_column[image_column]):
        return {}
    column = _label_column(table, image_column, known) if column is None else table.named("target", column)
    labels: dict[str, str] = {}
    for row, (key, cell) in enumerate(zip(keys_by_column[image_column], table.columns[column], strict=True)):
        if key is not None:
            label = synset[0] if (synset := SYNSET.match(str(cell))) else text_of(cell)
            if cell is None or labels.setdefault(key, label) != label:
                raise table.fault(row, column, f"{key} has {'no class' if cell is None else 'two classes'}", FORMAT)
    return labels


def _label_column(table: Table, image_column: str, known: set[str]) -> str:
    """By its header. Failing that, the only other column, or the only one that holds the names of known classes."""
    others = [name for name in table.columns if name != image_column]
    words = {name for name in known if not name.isdecimal()}
    for found in (
        headers.among(others, {*headers.TARGET_HEADERS, headers.simplified(KAGGLE_COLUMN)}),
        others[:1] if table.title.endswith(TINY_IMAGENET) else others,
        [name for name in others if table.columns[name][0] in words],
    ):
        if len(found) == 1:
            return found[0]
    raise table.doubt("Which column has the classes", "Set target to it.")


def _in_ilsvrc_order(path: Location, labels: list[str], keys: list[str]) -> list[str]:
    """For a file of labels alone. Line n is for ILSVRC2012_val_n, or else for the nth file by name."""
    numbers = [key.removeprefix("ILSVRC2012_val_") for key in keys if key.startswith("ILSVRC2012_val_")]
    if len(numbers) == len(keys) != len(labels) and all(n.isdecimal() and 0 < int(n) <= len(labels) for n in numbers):
        return [labels[int(number) - 1] for number in numbers]
    if len(labels) != len(keys) or len(set(map(len, keys))) > 1:  # 2.jpg and 10.jpg have no one order
        raise DataError(
            f"{path} has {len(labels)} labels and no names, which {len(keys)} images cannot be matched to.\n{FORMAT}"
        )
    return labels


def _devkit_synsets(path: Path, lines: list[str]) -> list[str]:
    """The devkit numbers the classes in an order of its own, which only its meta.mat gives."""
    loadmat = extra("scipy.io", "ImageNet's devkit").loadmat

    try:
        synsets = loadmat(path.with_name("meta.mat").as_posix(), squeeze_me=True)["synsets"]
        names = dict(zip(synsets["ILSVRC2012_ID"].tolist(), synsets["WNID"].tolist(), strict=True))
        return [names[int(line)] for line in lines if line]
    except (OSError, ValueError, KeyError) as error:
        raise DataError(
            f"{path} cannot be read without the devkit's meta.mat beside it ({error}).\n"
            "Put ILSVRC2012_devkit_t12.tar.gz into root, or use LOC_val_solution.csv."
        ) from error
