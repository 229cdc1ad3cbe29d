"""Build batches ahead of the caller, in threads."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import Any, TypeVar

import joblib
import torch
from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")

MAX_DEFAULT_WORKERS = 16


def default_workers(ranks_on_node: int) -> int:
    """This rank's share of the cores that CPU affinity and container limits leave."""
    cores = joblib.cpu_count()
    # srun binds each of its tasks to its own cores, which other launchers' ranks then have to share.
    bound = "LOCAL_RANK" not in os.environ and cores <= int(os.environ.get("SLURM_CPUS_PER_TASK", 0))
    return max(1, min(cores if bound else cores // ranks_on_node, MAX_DEFAULT_WORKERS))


def map_ahead(build: Callable[[Task], Result], tasks: Iterable[Task], workers: int) -> Generator[Result, None, None]:
    """`map`, run ahead by `workers` threads, or by the caller if that is 0. Closing it cancels the rest."""
    if not workers:
        yield from map(build, tasks)
        return
    tasks = iter(tasks)
    pool = ThreadPoolExecutor(workers, "stoker", initializer=_use_one_core, initargs=(_openmp(),))
    try:
        pending = deque(pool.submit(build, task) for task in islice(tasks, workers + 2))
        while pending:
            result = pending.popleft().result()
            pending.extend(pool.submit(build, task) for task in islice(tasks, 1))
            if not pending:
                pool.shutdown()  # a caller that knows the length never asks beyond the last result
            yield result
    finally:
        # No waiting: the garbage collector may close this generator from one of the pool's own threads.
        pool.shutdown(wait=False, cancel_futures=True)


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


def _use_one_core(openmp: Any) -> None:
    """Keep this thread's torch calls from starting a thread team. `torch.set_num_threads` would affect all threads."""
    torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
    openmp.limit(limits=1)
