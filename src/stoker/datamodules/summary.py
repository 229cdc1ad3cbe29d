"""Say in a few lines what a DataModule holds."""

from collections.abc import Mapping, Sequence

from stoker.errors import printable
from stoker.transforms.pipeline import Pipeline

NAMES_SHOWN = 5
UNREAD = "not read yet"


def summary(
    title: str, sizes: Mapping[str, int | None], classes: Sequence[str] | None, train: Pipeline, evaluation: Pipeline
) -> str:
    """`sizes` and `classes` are what is known so far: empty or None where nothing has been read."""
    splits = [f"{name} {UNREAD if size is None else format(size, ',')}" for name, size in sizes.items()]
    rows = {
        "splits": ", ".join(splits) or UNREAD,
        "classes": UNREAD if classes is None else _first_names(classes),
        "training": _steps(train),
        "evaluation": _steps(evaluation),
    }
    return "\n".join([printable(title), *(f"  {name:11}{text}" for name, text in rows.items())])


def _first_names(classes: Sequence[str]) -> str:
    shown = [printable(name[:40]) for name in classes[:NAMES_SHOWN]]
    if len(classes) > NAMES_SHOWN:
        shown.append("...")
    return f"{len(classes):,} ({', '.join(shown)})" if classes else "none"


def _steps(pipeline: Pipeline) -> str:
    height, width = pipeline.size
    names = ", ".join(type(transform).__name__ for transform in pipeline.transforms)
    return f"{height} x {width} pixels: {names or 'as they are'}"
