"""The classes of a flat folder's images, from a label file."""

import csv
from collections.abc import Sequence
from pathlib import Path

from stoker.errors import DataError
from stoker.stores.archives import unpacked
from stoker.stores.scanning import is_image
from stoker.targets.class_maps import SYNSET, normalised

DEVKIT_LABELS = "ILSVRC2012_validation_ground_truth.txt"
FORMAT = "Each line needs an image's name and then its class, as in `cat1.jpg,cat`."

Rows = list[tuple[int, list[str]]]  # with their line numbers


def read_label_file(path: Path, files: Sequence[str], known: Sequence[str]) -> list[str]:
    """The class of each file. A whole number that is not a class's name counts from 0 in `known`."""
    if path.name.endswith(".tar.gz"):
        path = unpacked(path, (DEVKIT_LABELS, "meta.mat")) / DEVKIT_LABELS
    try:
        lines = [normalised(line.strip()) for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        raise DataError(
            f"Cannot read the label file {path}: {error}.\nCheck its path, and save it as UTF-8."
        ) from error
    keys = [_key(file) for file in files]
    if len(set(keys)) < len(keys):  # a.jpg beside a.png
        keys = [normalised(file.rpartition("/")[2]) for file in files]
    if len(set(keys)) < len(keys):
        raise DataError(
            f"Several of the images that {path} labels have the same name. Rename them, or use class folders."
        )
    if path.name == DEVKIT_LABELS:
        return _in_ilsvrc_order(path, _devkit_synsets(path, lines), keys)
    labels = _labels_by_key(path, lines, set(keys), set(known))
    if not labels:
        names = [line for line in lines if line]
        if not set(names) <= set(known) and not all(map(SYNSET.fullmatch, names)):
            raise DataError(f"{path} names none of the images, such as {files[0]}.\n{FORMAT}")
        return _in_ilsvrc_order(path, names, keys)
    missing = [file for file, key in zip(files, keys, strict=True) if key not in labels]
    if missing:
        raise DataError(
            f"{path} has no label for {missing[0]} ({len(missing)} images in all).\nAdd them or remove them."
        )
    found = [labels[key] for key in keys]
    if all(label.isdecimal() for label in found) and known and not set(found) <= set(known):
        if (highest := max(map(int, found))) >= len(known):
            raise DataError(
                f"{path} has label {highest}, but the {len(known)} classes count from 0.\nUse the classes' names."
            )
        return [known[int(label)] for label in found]
    return found


def _key(file: str) -> str:
    """Label files give a name with or without its folders and its extension."""
    name = _base_name(file)
    return name.rpartition(".")[0] if is_image(name) else name


def _base_name(file: str) -> str:
    return normalised(file.replace("\\", "/").rpartition("/")[2])


def _labels_by_key(path: Path, lines: list[str], keys: set[str], known: set[str]) -> dict[str, str]:
    """By the separator and column that name the most images. Other lines, such as headers, are passed over."""

    def key_in(row: list[str], column: int) -> str | None:
        spellings = (_base_name(row[column]), _key(row[column])) if len(row) > max(column, 1) else ()
        return next((key for key in spellings if key in keys), None)

    def matches(way: tuple[str, int], sample: list[str]) -> int:
        return sum(key_in(row, way[1]) is not None for _, row in _rows(sample, way[0]))

    ways = [(separator, column) for separator in (",", "\t", ";", " ") for column in (0, 1)]
    sample = lines[:100] if any(matches(way, lines[:100]) for way in ways) else lines
    separator, column = max(ways, key=lambda way: matches(way, sample))
    named = [(number, key, row) for number, row in _rows(lines, separator) if (key := key_in(row, column))]
    labels: dict[str, str] = {}
    label_column = _label_column(path, [row for _, _, row in named], column, known) if named else 0
    for number, key, row in named:
        label = _class_in(row, label_column)
        if not label or labels.setdefault(key, label) != label:
            raise DataError(f"{path}, line {number}: {key} has {'two classes' if label else 'no class'}.\n{FORMAT}")
    return labels


def _label_column(path: Path, rows: list[list[str]], name_column: int, known: set[str]) -> int:
    """The column with the classes' names. Numbers count only if no other column could be meant."""
    others = [column for column in range(len(rows[0])) if column != name_column and _class_in(rows[0], column)]
    words = [column for column in others if not _class_in(rows[0], column).lstrip("-").replace(".", "").isdecimal()]
    naming = [column for column in words if _class_in(rows[0], column) in known]
    following = [column for column in others if column > name_column]  # a row number may come before the name
    for candidates in (naming, words, following, others):
        if len(candidates) == 1:
            return candidates[0]
    raise DataError(f"{path} has no one column that must be the class, in a row such as {rows[0]}.\n{FORMAT}")


def _class_in(row: list[str], column: int) -> str:
    cell = row[column] if column < len(row) else ""
    return synset[0] if (synset := SYNSET.match(cell)) else cell  # Kaggle's goes on with boxes


def _rows(lines: list[str], separator: str) -> Rows:
    if separator == " ":  # the class is the rest of the line, and may have spaces
        return [(number, line.split(None, 1)) for number, line in enumerate(lines, 1)]
    return [
        (
            number,
            [cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))],
        )
        for number, line in enumerate(lines, 1)
    ]


def _in_ilsvrc_order(path: Path, labels: list[str], keys: list[str]) -> list[str]:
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
    from scipy.io import loadmat  # importing scipy takes long

    try:
        synsets = loadmat(path.with_name("meta.mat").as_posix(), squeeze_me=True)["synsets"]
        names = dict(zip(synsets["ILSVRC2012_ID"].tolist(), synsets["WNID"].tolist(), strict=True))
        return [names[int(line)] for line in lines if line]
    except (OSError, ValueError, KeyError) as error:
        raise DataError(
            f"{path} cannot be read without the devkit's meta.mat beside it ({error}).\n"
            "Put ILSVRC2012_devkit_t12.tar.gz into root, or use LOC_val_solution.csv."
        ) from error
