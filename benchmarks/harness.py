"""Time loaders side by side and print the ratios."""

import gc
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import packages_distributions, version
from pathlib import Path

import joblib

CORES = joblib.cpu_count()
PASSES = 3
LEAST_SECONDS = 1
PAUSE = 0.5  # seconds, in which the last loader finishes what it prefetches

# Builds a loader whose batches start with the images. It raises ImportError if its library is not installed.
Contender = Callable[[], Iterable]


@dataclass
class Row:
    """One job. `peers` maps a library to its set-ups, of which the fastest counts."""

    name: str
    stoker: Contender
    peers: dict[str, list[Contender]] = field(default_factory=dict)


def jpegs_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))


def rates_in_turns(loaders: list[Iterable]) -> list[float]:
    """Images a second: each one's median of three passes after one to warm up. They take turns, as machines drift."""
    rounds = [[_timed_pass(loader) for loader in loaders] for _ in range(1 + PASSES)]
    return [statistics.median(rates[1:]) for rates in zip(*rounds, strict=True)]


def images_per_second(contender: Contender) -> float:
    return rates_in_turns([contender()])[0]


def samples_in(batch: Sequence) -> int:
    """Several views of an image count once."""
    return len(batch[0][0] if isinstance(batch[0], list) else batch[0])


def _timed_pass(loader: Iterable) -> float:
    """A short pass is repeated, unless it needs preparing: the first after a pause waits for fresh memory."""
    gc.collect()
    getattr(loader, "before_pass", lambda: None)()
    time.sleep(PAUSE)
    images, start = 0, time.perf_counter()
    while not images or (time.perf_counter() - start < LEAST_SECONDS and not hasattr(loader, "before_pass")):
        images += sum(map(samples_in, loader))
    return images / (time.perf_counter() - start)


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
    print("| Work | Stoker |", " | ".join(peers), "| Ratio to the fastest |")
    print("|---" * (len(peers) + 3) + "|")
    for row in rows:
        loaders = []
        for peer, setups in row.peers.items():
            with suppress(ImportError):
                loaders += [(peer, setup()) for setup in setups]
        ours, *theirs = rates_in_turns([row.stoker(), *(loader for _, loader in loaders)])
        rates = {
            peer: max(rate for (name, _), rate in zip(loaders, theirs, strict=True) if name == peer)
            for peer, _ in loaders
        }
        cells = {peer: _rate(rates[peer]) if peer in rates else "not installed" * (peer in row.peers) for peer in peers}
        fastest = max(rates, key=rates.__getitem__, default=None)
        ratio = f"{ours / rates[fastest]:.1f}x {fastest}" if fastest else ""
        print(f"| {row.name} | {_rate(ours)} |", " | ".join(cells.values()), f"| {ratio} |", flush=True)
