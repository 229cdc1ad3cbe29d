"""Build batches ahead of the caller, in threads or in torch's worker processes."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice
from threading import Thread
from typing import Any, TypeVar

import joblib
import torch
from threadpoolctl import ThreadpoolController
from torch.utils.data import DataLoader

from stoker.errors import StokerError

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


def map_in_processes(dataset: Any, tasks: Iterable[Any], workers: int, seed: int) -> Iterator[Any]:
    """`dataset[task]` for each task, from torch's DataLoader. `seed` is for the global generators in its workers.

    Results stay arrays, which travel through a pipe: tensors would need shared memory, which containers are short of.
    """
    generator = torch.Generator().manual_seed(seed)  # or the DataLoader would draw from the caller's
    tasks = list(tasks)
    results = iter(
        DataLoader(dataset, None, sampler=tasks, num_workers=workers, collate_fn=_unchanged, generator=generator)
    )
    try:
        yield from islice(results, len(tasks))
        # Asking for more makes it wait for its workers to exit, which takes as long as a short pass.
        Thread(target=next, args=(results, None)).start()
    except StokerError as error:  # torch has put the worker's traceback into the message
        raise type(error)(str(error).rpartition(f"{type(error).__name__}: ")[2].strip()) from None


def _unchanged(result: Result) -> Result:
    return result


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


def _use_one_core(openmp: Any) -> None:
    """Keep this thread's torch calls from starting a thread team. `torch.set_num_threads` would affect all threads."""
    torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
    openmp.limit(limits=1)
