"""A run's scores: which one counts, and how they are stored and shown."""

import json
from itertools import count
from pathlib import Path
from typing import Any

from stoker.storage import replacing

Metrics = dict[str, float]


def default_metric(config: Any) -> str:
    return "val/map" if "anchors" in config["data"] else "val/acc"


def direction(metric: str | None) -> str:
    return "minimize" if "loss" in (metric or "") else "maximize"


def set_aside_earlier_run(folder: Path) -> None:
    """A fresh run in a folder that was used before must not overwrite its results, nor be taken for them."""
    results = [path for name in ("checkpoints", "metrics.json", "genotype.json") if (path := folder / name).exists()]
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
    shown = {name: value for name, value in sorted(metrics.items()) if "/ap/" not in name}  # one for each class
    scores = "".join(f"  {name:{max(10, *map(len, shown))}} {value:.4f}\n" for name, value in shown.items())
    print(f"\n{headline}\n{scores}Results are in {folder}", flush=True)
