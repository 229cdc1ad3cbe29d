"""A run's scores: which one counts, and how they are stored and shown."""

import json
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stoker import checks
from stoker.errors import ConfigError
from stoker.storage import replacing

if TYPE_CHECKING:
    from stoker.stores.locations import Location

Metrics = dict[str, float]


TASK_SCORES = ("acc", "map", "mae", "miou")
# With no `metric`, the first of these that the model logs is the one that counts.
GENERAL_METRICS = ("val_acc", "val/loss", "val_loss")
DEFAULT_METRICS = (*(f"val/{score}" for score in TASK_SCORES), *GENERAL_METRICS)
FOR_ONE_CLASS = re.compile(r"(val|test)/(ap|acc|f1|iou|mae|rmse)/.*", re.DOTALL)
RESULTS = ("checkpoints", "metrics.json", "genotype.json", "confusion_*.*", "mistakes_*.png")
WORDS_BY_DIRECTION = {
    "minimize": {"loss", "error", "err", "mae", "mse", "rmse", "nll", "perplexity", "fid", "bpd"},
    "maximize": {
        "acc",
        "accuracy",
        "top",
        "map",
        "mar",
        "ap",
        "auc",
        "auroc",
        "f",
        "iou",
        "miou",
        "dice",
        "precision",
        "recall",
        "psnr",
        "ssim",
    },
}


def direction(metric: str, given: str | None) -> str:
    """`minimize` or `maximize`: the `given` one, or the one that the metric's name leaves no doubt of."""
    if given is not None:
        return checks.choice("metric_direction", given, WORDS_BY_DIRECTION)
    if of_class := FOR_ONE_CLASS.fullmatch(metric):
        metric = of_class[2]  # the rest is the class's name
    words = set(re.findall(r"[a-z]+", metric.lower()))
    if "loss" in metric or words & {"error", "err"}:  # as in dice_loss and top5_error
        return "minimize"
    known = [name for name, own in WORDS_BY_DIRECTION.items() if words & own]
    if len(known) != 1:
        raise ConfigError(f"Is a higher {metric} better?\nSet metric_direction=maximize or metric_direction=minimize.")
    return known[0]


def set_aside(folder: "Location", results: Sequence["Location"]) -> None:
    """Move these to `earlier_N`. A fresh run in a used folder must not overwrite results, nor be taken for them."""
    if results:
        aside: Any = next(path for number in count(1) if not (path := folder / f"earlier_{number}").exists())
        if isinstance(aside, Path):
            aside.mkdir()
        for path in results:
            path.rename(aside / path.name)


def results_in(folder: Path) -> list[Path]:
    return [path for pattern in RESULTS for path in folder.glob(pattern)]


def report(metrics: Metrics, folder: Path, headline: str) -> None:
    """Add to `metrics.json`, and print the closing summary."""
    path = folder / "metrics.json"
    earlier = json.loads(path.read_text()) if path.exists() else {}
    with replacing(path) as draft:
        draft.write_text(json.dumps(earlier | metrics, indent=2) + "\n")
    shown = {name: value for name, value in sorted(metrics.items()) if not FOR_ONE_CLASS.fullmatch(name)}
    scores = "".join(f"  {name:{max(10, *map(len, shown))}} {value:.4f}\n" for name, value in shown.items())
    print(f"\n{headline}\n{scores}Results are in {folder}", flush=True)
