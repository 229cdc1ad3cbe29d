"""Run a job on all its ranks.

Lightning's own DDP launcher restarts the whole command line, so under `-m` every rank would rerun the sweep.
"""

import logging
import multiprocessing
import os
import signal
import sys
import traceback
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any

import torch.multiprocessing
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from stoker.cli import cluster
from stoker.cli.checkpoints import TERMINATED
from stoker.cli.components import Config
from stoker.cli.hardware import Hardware, choose_hardware
from stoker.cli.job import run_job
from stoker.cli.messages import explain
from stoker.cli.results import Metrics
from stoker.errors import ConfigError, StokerError


def run_on_all_ranks(config: Config, folder: Path) -> Metrics:
    hardware = choose_hardware(config)
    if cluster.launched() or not hardware.distributed:
        return run_job(config, hardware, folder)
    if hardware.num_nodes == 1:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port()), "NODE_RANK": "0"}
    elif {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} <= set(os.environ):
        meeting = {}
    else:
        raise ConfigError("Several nodes need torchrun, srun, or MASTER_ADDR, MASTER_PORT and NODE_RANK on each.")
    return _spawn(config, hardware, folder, meeting)


def leave_process_group() -> None:
    """Without this, gloo can abort while the process exits."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def _spawn(config: Config, hardware: Hardware, folder: Path, meeting: dict[str, str]) -> Metrics:
    # A child takes over its parent's default start method, and would not know that of a joblib worker.
    if multiprocessing.get_start_method(allow_none=True) == "loky":
        multiprocessing.set_start_method("spawn", force=True)
    outcomes: SimpleQueue[Any] = multiprocessing.get_context("spawn").SimpleQueue()
    ranks = torch.multiprocessing.spawn(
        _rank, (config, hardware, folder, meeting, outcomes), hardware.ranks_on_node, False
    )
    terminated = []

    def pass_on(number: int, _frame: Any) -> None:
        terminated.append(number)
        for process in ranks.processes:
            process.terminate()

    earlier_handler = signal.signal(signal.SIGTERM, pass_on)
    try:
        while not ranks.join():
            pass
        return outcomes.get()
    except torch.multiprocessing.ProcessExitedException as error:
        if terminated or error.exit_code == TERMINATED:
            sys.exit(TERMINATED)
        # The first failure is the cause; the other ranks then fail on the lost connection.
        cause = None if outcomes.empty() else outcomes.get()
        if isinstance(cause, Exception):
            raise cause from None
        raise StokerError(
            f"Rank {error.error_index} was stopped ({error}). Check its memory and time limits."
        ) from None
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
        for process in ranks.processes:
            process.kill()
            process.join()
            process.close()
        outcomes.close()


def _rank(
    rank: int, config: Config, hardware: Hardware, folder: Path, meeting: dict[str, str], outcomes: "SimpleQueue[Any]"
) -> None:
    os.environ.update(meeting, LOCAL_RANK=str(rank))
    logging.basicConfig(stream=sys.stdout, format="%(message)s", level=logging.INFO)
    try:
        metrics = run_job(config, hardware, folder)
        leave_process_group()
    except Exception as error:
        message = explain(error)
        # Cut short, because the pipe is read only after this process has ended.
        outcomes.put(
            StokerError(message) if message else RuntimeError(f"Rank {rank}:\n{traceback.format_exc()[-6000:]}")
        )
        sys.exit(1)
    if rank == 0:
        outcomes.put(metrics)
