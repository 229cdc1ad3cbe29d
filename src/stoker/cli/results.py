"""A run's scores: which one counts, and how they are stored and shown."""

import json
import re
from itertools import count
from pathlib import Path

from stoker import checks
from stoker.errors import ConfigError
from stoker.storage import replacing

Metrics = dict[str, float]


# With no `metric`, the first of these that the model logs is the one that counts.
GENERAL_METRICS = ("val_acc", "val/loss", "val_loss")
DEFAULT_METRICS = ("val/acc", "val/map", "val/mae", "val/miou", *GENERAL_METRICS)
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


def set_aside_earlier_run(folder: Path) -> None:
    """A fresh run in a folder that was used before must not overwrite its results, nor be taken for them."""
    results = [path for pattern in RESULTS for path in folder.glob(pattern)]
    if results:
        aside = next(path for number in count(1) if not (path := folder / f"earlier_{number}").exists())
        aside.mkdir()
        for path in results:
            path.rename(aside / path.name)


def report(metrics: Metrics, folder: Path, headline: str) -> None:
    """Add to `metrics.json`, and print the closing summary."""
    path = folder / "metrics.json"
    earlier = json.loads(path.read_text()) if path.exists() else {}
    with replacing(path) as draft:
        draft.write_text(json.dumps(earlier | metrics, indent=2) + "\n")
    shown = {name: value for name, value in sorted(metrics.items()) if not FOR_ONE_CLASS.fullmatch(name)}
    scores = "".join(f"  {name:{max(10, *map(len, shown))}} {value:.4f}\n" for name, value in shown.items())
    print(f"\n{headline}\n{scores}Results are in {folder}", flush=True)
