"""Say in a few lines what a DataModule holds."""

from collections import Counter
from collections.abc import Sequence

from stoker.datamodules.feeds import Loaders
from stoker.errors import printable
from stoker.transforms.pipeline import Pipeline

NAMES_SHOWN = 5
UNREAD = "not read yet"


def summary(title: str, origin: str, loaders: Loaders) -> str:
    """What is known so far. `origin` is the root, or what else the data is."""
    contents, read = loaders.contents, loaders.contents.read_splits
    rows = {"splits": UNREAD, "classes": UNREAD}
    if read:
        origin = f"{contents.dataset.description} {origin}".strip()
        sizes = {name: f"{len(read[name].ids):,}" if name in read else UNREAD for name in contents.origins}
        kind = {"regression": "numbers", "multilabel": "labels"}.get(contents.task.name, "classes")
        rows = {"splits": ", ".join(map(" ".join, sizes.items())), kind: _first_names(contents.stated_classes)}
        if not contents.stated_classes and contents.task.name != "unlabelled":
            rows[kind] = "by number"
    views = Counter(map(_steps, loaders.pipelines.train))
    if loaders.pipelines.train[0].view is not None:
        views = Counter(f"{count} view{'s' * (count > 1)} of {steps}" for steps, count in views.items())
    rows |= {"training": f"\n{'':13}".join(views), "evaluation": _steps(loaders.pipelines.evaluation)}
    heading = printable(f"{title}: {origin}" if read else f"{title} {origin}".strip())
    return "\n".join([heading, *(f"  {name:11}{text}" for name, text in rows.items())])


def _first_names(classes: Sequence[str]) -> str:
    shown = [printable(name[:40]) for name in classes[:NAMES_SHOWN]]
    if len(classes) > NAMES_SHOWN:
        shown.append("...")
    return f"{len(classes):,} ({', '.join(shown)})" if classes else "none"


def _steps(pipeline: Pipeline) -> str:
    height, width = pipeline.size
    names = ", ".join(type(transform).__name__ for transform in pipeline.transforms)
    return f"{height} x {width} {'grey ' if pipeline.channels == 1 else ''}pixels: {names or 'as they are'}"
