"""Class names by label."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from os import PathLike
from typing import Any

from stoker.errors import ConfigError
from stoker.storage import user_path

SYNSET = re.compile(r"n\d{8}\b")


def normalised(name: str) -> str:
    """macOS stores accents apart from their letters, which would both sort and compare differently."""
    return unicodedata.normalize("NFC", name)


@cache
def imagenet1k() -> list[str]:
    """The synsets in the order of pretrained heads."""
    from timm.data import ImageNetInfo  # importing timm takes seconds

    return ImageNetInfo().label_names()


def are_imagenet1k(names: Sequence[str]) -> bool:
    return all(map(SYNSET.fullmatch, names)) and set(names) <= set(imagenet1k())


def describe_imagenet1k(names: Sequence[str]) -> bool:
    """Whether they are its classes in words and in order, as Hugging Face's copies have them."""
    return len(names) == 1000 and names[0].startswith("tench") and names[-1].startswith("toilet")


def in_terms_of(classes: Sequence[str], names: Sequence[str]) -> list[str]:
    """What the class map `classes` calls the classes `names`, which may be mere numbers that count in it from 0."""
    if describe_imagenet1k(names) and list(classes) == imagenet1k():
        return list(classes)
    if not classes or not all(map(str.isdecimal, names)) or set(names) <= set(classes):
        return list(names)
    by_number = {int(name): name for name in classes} if all(map(str.isdecimal, classes)) else dict(enumerate(classes))
    return [by_number.get(int(name), name) for name in names]


def load_class_map(classes: str | PathLike[str] | Sequence[str]) -> list[str]:
    """From `imagenet1k`, a list of names, or a file: a name on each line, or JSON."""
    if classes == "imagenet1k":
        return imagenet1k()
    listed = isinstance(classes, Sequence) and not isinstance(classes, str)
    names = [normalised(str(name)) for name in (classes if listed else _read(classes))]  # type: ignore[union-attr]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated or not names:
        fault = f"names {repeated[0]!r} twice" if repeated else "is empty"
        raise ConfigError(f"The class map {'' if listed else f'{classes} '}{fault}. List each class once, by label.")
    return names


def _read(file: Any) -> list[str]:
    path = user_path(file)
    try:
        if path.suffix.lower() == ".json":
            return _from_json(json.loads(path.read_bytes()))
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(
            f"Cannot read the class map {path}: {error}.\nSet classes to imagenet1k, a UTF-8 file with one name on "
            'each line, or JSON such as ["cat", "dog"] or {"cat": 0, "dog": 1}.'
        ) from error
    # Kaggle's LOC_synset_mapping.txt describes each synset after its id.
    return [synset[0] if (synset := SYNSET.match(line)) else line for line in lines if line]


def _from_json(contents: Any) -> list[str]:
    if isinstance(contents, list):
        return contents
    if not isinstance(contents, dict):
        raise TypeError("it is neither a list nor an object")
    are_labels = all(str(value).isdecimal() for value in contents.values())
    if are_labels and not (
        all(map(str.isdecimal, contents)) and all(isinstance(each, str) for each in contents.values())
    ):
        by_label = {int(label): name for name, label in contents.items()}
    else:  # {"0": "cat"}, or Keras's {"0": ["n01440764", "tench"]}
        by_label = {int(label): name if isinstance(name, str) else name[0] for label, name in contents.items()}
    if sorted(by_label) != list(range(len(contents))):
        raise ValueError(f"its labels are not 0 to {len(contents) - 1}")
    return [by_label[label] for label in range(len(by_label))]
