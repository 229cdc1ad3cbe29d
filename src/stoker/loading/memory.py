"""How much memory a rank's loaders may take, within the limits of its container or its cluster job."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from stoker import launch

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
JOBS_VARIABLE = "STOKER_JOBS"  # how many runs share the machine; a sweep sets it

LOADERS_SHARE = 0.5  # of the free memory; the rest is the model's
MAX_WORK_AHEAD = 3 * 10**9  # for each rank
MAX_EVALUATION_CACHE = 8 * 10**9  # for each node; ImageNet's validation set takes 7.5 GB

# For each version of control groups: the files with a limit, and the entry of memory.stat that cannot be reclaimed.
VERSION_1 = ("memory.limit_in_bytes",), "total_rss"
VERSION_2 = ("memory.max", "memory.high"), "anon"


class Budget(NamedTuple):
    """One rank's bytes for the batches that are built ahead, and for the pixels that are kept."""

    work_ahead: int
    evaluation_cache: int
    train_cache: int


def budget(ranks_on_node: int) -> Budget:
    """This rank's share of half the memory that is free now."""
    sharers = ranks_on_node * int(os.environ.get(JOBS_VARIABLE, 1))
    share = int(free_memory() * LOADERS_SHARE / sharers)
    work_ahead = min(share // 2, MAX_WORK_AHEAD)
    evaluation_cache = min((share - work_ahead) // 2, MAX_EVALUATION_CACHE // ranks_on_node)
    return Budget(work_ahead, evaluation_cache, share - work_ahead - evaluation_cache)


def free_memory() -> int:
    """The bytes that this process can take before the machine, a control group or SLURM would stop it."""
    available = psutil.virtual_memory().available
    return max(0, min(available, launch.memory_limit() or available, *_left_in_cgroups()))


def _left_in_cgroups() -> Iterator[int]:
    """What each limit on this process's control groups, and on those above them, leaves."""
    for line in _lines(OWN_CGROUPS):
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        top, (limit_files, used_key) = (CGROUP_ROOT / "memory", VERSION_1) if controllers else (CGROUP_ROOT, VERSION_2)
        own = Path(group.lstrip("/"))
        for folder in (top / part for part in (own, *own.parents)):
            limits = [int(text) for name in limit_files for text in _lines(folder / name) if text.isdecimal()]
            if limits:
                statistics = dict(entry.split() for entry in _lines(folder / "memory.stat"))
                yield min(limits) - int(statistics.get(used_key, 0))


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().splitlines()
    return []
