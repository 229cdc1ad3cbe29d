"""End all ranks within seconds of the first one's error.

Under NCCL a rank that waits for a dead one notices nothing for half an hour, and Lightning's exit hook blocks the
failing rank as long as the others wait. So ranks leave word in the store that they met through, and exit at once.
"""

import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from itertools import count
from typing import NoReturn

import torch.distributed
from lightning.pytorch import Callback, LightningModule, Trainer

from stoker.cli.messages import explain

POLL_SECONDS = 0.5
CLEAN_UP_SECONDS = 5  # for the failing rank's own hooks and loggers, which may wait for the other ranks
MAX_TRACEBACK = 6000

_job_numbers = count()  # a launcher's ranks go through a sweep's jobs in step


def describe(error: BaseException, rank: int) -> str:
    """The short message for a user's mistake, or else the rank with the end of its traceback."""
    return explain(error) or f"Rank {rank}:\n{''.join(traceback.format_exception(error))[-MAX_TRACEBACK:]}"


def exit_now(status: int) -> NoReturn:
    """Exit without running the exit hooks."""
    logging.shutdown()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


class FailureWatch(Callback):
    """One rank's part in it.

    Args:
        report: gets the first failure's message when this rank has to exit without unwinding.
    """

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._key = f"stoker/failure/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_job_numbers)}"
        self._store: torch.distributed.TCPStore | None = None
        self._stopped = threading.Event()
        self._rank = 0

    def start(self, trainer: Trainer) -> None:
        """Begin to watch, once the ranks are connected."""
        if trainer.world_size > 1:
            cluster, self._rank = trainer.strategy.cluster_environment, trainer.global_rank  # type: ignore[attr-defined]
            self._store = torch.distributed.TCPStore(
                cluster.main_address, cluster.main_port, timeout=timedelta(seconds=60)
            )
            threading.Thread(target=self._watch, args=(self._store,), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def announce(self, error: BaseException) -> str:
        """Tell the other ranks. Returns the message of the first failure, of which this may be only a consequence."""
        was_announced = self._stopped.is_set()
        self.stop()
        message = describe(error, self._rank)
        if self._store is not None:
            with suppress(RuntimeError):  # the rank that holds the store is gone
                message = self._store.compare_set(self._key, "", message.encode(errors="replace").decode()).decode()
                if self._rank == 0 and not was_announced:
                    time.sleep(2 * POLL_SECONDS)  # the store may end with this process
        return message

    def on_exception(self, trainer: Trainer, model: LightningModule, exception: BaseException) -> None:
        if self._store is not None and isinstance(exception, Exception):
            deadline = threading.Timer(CLEAN_UP_SECONDS, self._give_up, [self.announce(exception)])
            deadline.daemon = True
            deadline.start()

    def _watch(self, store: torch.distributed.TCPStore) -> None:
        while not self._stopped.wait(POLL_SECONDS):
            try:
                message = store.get(self._key).decode() if store.check([self._key]) else None
            except RuntimeError:
                message = "Rank 0 has stopped. Check its output, and its memory and time limits."
            # A rank that is failing by itself gets a moment to unwind, and to keep its own records.
            if message and not self._stopped.wait(POLL_SECONDS):
                self._give_up(message)

    def _give_up(self, message: str) -> NoReturn:
        self._report(message)
        exit_now(1)
