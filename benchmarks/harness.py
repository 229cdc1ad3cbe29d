"""Time loaders side by side and print the ratios."""

import gc
import platform
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib.metadata import packages_distributions, version
from pathlib import Path

import joblib

CORES = joblib.cpu_count()
PASSES = 3

# Builds a loader whose batches start with the images. It raises ImportError if its library is not installed.
Contender = Callable[[], Iterable]


@dataclass
class Row:
    """One job. `peers` maps a library to its set-ups, of which the fastest counts. `target` is a ratio."""

    name: str
    stoker: Contender
    peers: dict[str, list[Contender]] = field(default_factory=dict)
    target: float | None = None


def images_per_second(contender: Contender) -> float:
    """The median of three passes after one to warm up."""
    loader = contender()
    rates = []
    for _ in range(1 + PASSES):
        gc.collect()
        getattr(loader, "before_pass", lambda: None)()
        start = time.perf_counter()
        images = sum(len(batch[0]) for batch in loader)
        rates.append(images / (time.perf_counter() - start))
    return statistics.median(rates[1:])


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.processor())
    installed = {name for names in packages_distributions().values() for name in names}
    libraries = sorted(name for name in installed if name in ("torch", "torchvision", "timm", "ffcv") or "dali" in name)
    return f"{cpu}, {CORES} cores; " + ", ".join(f"{name} {version(name)}" for name in libraries)


def _rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.3f}"


def report(rows: list[Row]) -> None:
    """Print a Markdown table of images a second."""
    peers = list(dict.fromkeys(peer for row in rows for peer in row.peers))
    print(describe_machine(), end="\n\n")
    print("| Work | Stoker |", " | ".join(peers), "| Ratio to the fastest | Target |")
    print("|---" * (len(peers) + 4) + "|")
    for row in rows:
        rates, cells = {}, dict.fromkeys(peers, "")
        for peer, setups in row.peers.items():
            try:
                rates[peer] = max(images_per_second(setup) for setup in setups)
                cells[peer] = _rate(rates[peer])
            except ImportError:
                cells[peer] = "not installed"
        ours = images_per_second(row.stoker)
        fastest = max(rates, key=rates.__getitem__, default=None)
        ratio = f"{ours / rates[fastest]:.1f}x {fastest}" if fastest else ""
        target = f"{row.target:g}x" if row.target else ""
        print(f"| {row.name} | {_rate(ours)} |", " | ".join(cells.values()), f"| {ratio} | {target} |", flush=True)
