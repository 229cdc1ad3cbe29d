"""One dense class map for all the splits of a detection dataset. Their files are matched by name, as ids may differ."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.errors import DataError
from stoker.targets.annotations import Annotations


def category_names(annotations: Annotations) -> list[str | None]:
    """A distinct name for each category, or None for an unused parent that is named like its child."""
    categories, used = annotations.categories, set(np.unique(annotations.category_rows).tolist())
    parents = _parents(annotations)
    counts = Counter(category["name"] for category in categories)
    names = [
        None if row in parents and row not in used and counts[category["name"]] > 1 else category["name"]
        for row, category in enumerate(categories)
    ]
    counts = Counter(name for name in names if name is not None)
    return [
        f"{name} (id {category['id']})" if name is not None and counts[name] > 1 else name
        for name, category in zip(names, categories, strict=True)
    ]


def class_names(splits: Sequence[Annotations]) -> list[str]:
    """The first split's categories in its order, less the parents, such as Roboflow's id 0, that no split uses."""
    if not splits:
        return []
    used = {
        names[row] for split in splits for names in [category_names(split)] for row in np.unique(split.category_rows)
    }
    parents = _parents(splits[0])
    names = enumerate(category_names(splits[0]))
    return [name for row, name in names if name is not None and (row not in parents or name in used)]


def box_labels(annotations: Annotations, classes: Sequence[str], split: str) -> NDArray[np.int64]:
    """From 1, as 0 is the background."""
    label_of = {name: label for label, name in enumerate(classes, 1)}
    names = category_names(annotations)
    labels = np.array([label_of.get(name or "", 0) for name in names], np.int64)[annotations.category_rows]
    if not labels.all():
        raise DataError(
            f"The {split} split has boxes of the category {names[annotations.category_rows[labels.argmin()]]!r}, "
            "which the class map lacks.\nRename it in the annotations, or set classes to a map that has it."
        )
    return labels


def category_ids(splits: Sequence[Annotations], classes: Sequence[str]) -> list[int]:
    """Each class's id in the first split's file. One that it lacks gets a new id."""
    first = zip(category_names(splits[0]), splits[0].categories, strict=True) if splits else ()
    pairs = [(name, category["id"]) for name, category in first]
    known, highest = dict(pairs), max((number for _, number in pairs), default=0)
    return [known.get(name, highest + label) for label, name in enumerate(classes, 1)]


def _parents(annotations: Annotations) -> set[int]:
    """The categories that another names as its supercategory."""
    children = Counter(category["supercategory"] for category in annotations.categories)
    return {
        row
        for row, category in enumerate(annotations.categories)
        if children[category["name"]] > (category["supercategory"] == category["name"])
    }
