"""Do work ahead of the caller, in threads or in worker processes."""

import multiprocessing
import os
import signal
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from functools import cache
from itertools import islice
from threading import Thread
from typing import Any, Generic, TypeVar

import joblib
import torch
from threadpoolctl import ThreadpoolController

from stoker import launch
from stoker.errors import StokerError
from stoker.progress import progress_bar

Task = TypeVar("Task")
Result = TypeVar("Result")

MAX_DEFAULT_WORKERS = 16
IMAGES_AT_ONCE = 16
WAITING_THREADS = 32
SPARE_TASKS = 2  # beyond one for each worker, so that none idles while the caller takes a result


def default_workers(ranks_on_node: int) -> int:
    """This rank's share of the cores that CPU affinity and container limits leave."""
    cores = joblib.cpu_count()
    return max(1, min(cores if launch.binds_cores(cores) else cores // ranks_on_node, MAX_DEFAULT_WORKERS))


def map_ahead(
    build: Callable[[Task], Result], tasks: Iterable[Task], workers: int, ahead: int | None = None
) -> Generator[Result, None, None]:
    """`map`, run ahead by `workers` threads, or by the caller if that is 0. Closing it cancels the rest.

    Args:
        ahead: the most tasks that are under way or waiting to be taken. By default enough to keep all workers busy.
    """
    if not workers:
        yield from map(build, tasks)
        return
    pool = ThreadPoolExecutor(workers, "stoker", initializer=_use_one_core, initargs=(_openmp(),))
    # No waiting: the garbage collector may close this generator from one of the pool's own threads. A finalizer runs
    # at exit at the latest, while the modules that it needs are still whole.
    stop = weakref.finalize(pool, pool.shutdown, wait=False, cancel_futures=True)
    try:
        # A caller that knows the length never asks beyond the last result, so the threads end before that.
        yield from _in_order(
            lambda task: pool.submit(build, task), tasks, ahead or workers + SPARE_TASKS, pool.shutdown
        )
    finally:
        stop()


def map_on_all_cores(
    work: Callable[[range], Result], count: int, title: str, *, waits: bool = False
) -> Iterator[Result]:
    """`work` for one short range after another of `count` images, with a progress bar if that takes a while.

    Args:
        waits: whether the work waits for a network, and so needs more threads than there are cores.
    """
    parts = [range(first, min(first + IMAGES_AT_ONCE, count)) for first in range(0, count, IMAGES_AT_ONCE)]
    progress = progress_bar(None, title, count, unit=" images")
    with progress, closing(map_ahead(work, parts, joblib.cpu_count() + WAITING_THREADS * waits)) as results:
        for part, result in zip(parts, results, strict=True):
            yield result
            progress.update(len(part))


def _in_order(
    submit: Callable[[Task], Future[Result]], tasks: Iterable[Task], ahead: int, when_built: Callable[[], object] = bool
) -> Generator[Result, None, None]:
    tasks = iter(tasks)
    pending = deque(map(submit, islice(tasks, ahead)))
    try:
        while pending:
            result = pending.popleft().result()
            pending.extend(map(submit, islice(tasks, 1)))
            if not pending:
                when_built()
            yield result
    finally:
        for future in pending:
            future.cancel()


class WorkerProcesses(Generic[Task, Result]):
    """Processes that run `build`. They start with the first pass, and last as long as this object.

    Results travel through a pipe. Shared memory would be faster, but containers are short of it.
    """

    def __init__(self, build: Callable[[Task], Result], workers: int) -> None:
        self._build, self._workers = build, workers
        self._pool: ProcessPoolExecutor | None = None

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return WorkerProcesses, (self._build, self._workers)

    def map_ahead(self, tasks: Iterable[Task], ahead: int) -> Generator[Result, None, None]:
        """The results in order, with at most `ahead` tasks under way. Closing it cancels the rest."""
        if self._pool is None:
            self._pool = ProcessPoolExecutor(self._workers, initializer=_start_process, initargs=(self._build,))
            weakref.finalize(self, self._pool.shutdown, wait=False, cancel_futures=True)
        pool = self._pool
        try:
            yield from _in_order(lambda task: pool.submit(_build_in_process, task), tasks, ahead)
        except BrokenProcessPool as error:
            self._pool = None
            raise StokerError(
                "A worker process has died, perhaps for lack of memory.\n"
                "Lower num_workers, or set it to 0 to see an error of the transform itself."
            ) from error


_process_build: Callable[[Any], Any] | None = None


def is_worker_process() -> bool:
    return _process_build is not None


def _start_process(build: Callable[[Any], Any]) -> None:
    global _process_build
    _process_build = build
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _build_in_process(task: Any) -> Any:
    assert _process_build is not None
    return _process_build(task)


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


def _use_one_core(openmp: Any) -> None:
    """Keep this thread's torch calls from starting a thread team. `torch.set_num_threads` would affect all threads."""
    torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
    openmp.limit(limits=1)
