"""Run a job on all its ranks.

Lightning's own DDP launcher restarts the whole command line, so under `-m` every rank would rerun the sweep.
"""

import logging
import multiprocessing
import os
import signal
import sys
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch.multiprocessing
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from stoker import launch
from stoker.cli import cluster
from stoker.cli.checkpoints import TERMINATED
from stoker.cli.components import Config
from stoker.cli.failures import FailureWatch, exit_now
from stoker.cli.hardware import Hardware, choose_hardware
from stoker.cli.job import run_job
from stoker.cli.results import Metrics
from stoker.errors import ConfigError, StokerError


def run_on_all_ranks(config: Config, folder: Path) -> Metrics:
    cluster.refuse_mpirun()
    hardware = choose_hardware(config)
    if launch.launched() or not hardware.distributed:
        return _run_here(config, hardware, folder)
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


def _run_here(config: Config, hardware: Hardware, folder: Path) -> Metrics:
    """Run as the only rank, or as one that a launcher has started."""
    watch = FailureWatch(lambda message: print(f"error: {message}", file=sys.stderr))
    try:
        return run_job(config, hardware, folder, watch)
    except Exception as error:
        if not hardware.distributed:
            raise
        raise StokerError(watch.announce(error)) from None
    finally:
        watch.stop()


def _spawn(config: Config, hardware: Hardware, folder: Path, meeting: dict[str, str]) -> Metrics:
    # A child takes over its parent's default start method, and would not know that of a joblib worker.
    if multiprocessing.get_start_method(allow_none=True) == "loky":
        multiprocessing.set_start_method("spawn", force=True)
    readers, writers = zip(*(multiprocessing.Pipe(duplex=False) for _ in range(hardware.ranks_on_node)), strict=True)
    # The ranks inherit this while they start, so that Ctrl-C gives no traceback from their imports.
    earlier_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        arguments = config, hardware, folder, meeting, writers
        processes = torch.multiprocessing.spawn(_rank, arguments, hardware.ranks_on_node, join=False).processes
    finally:
        signal.signal(signal.SIGINT, earlier_handler)
    terminated = []

    def pass_on(number: int, _frame: Any) -> None:
        terminated.append(number)
        for process in processes:
            process.terminate()

    earlier_handler = signal.signal(signal.SIGTERM, pass_on)
    try:
        return _outcome(processes, readers, terminated)
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
        for process in processes:
            process.kill()
        for process in processes:
            process.join()
            process.close()
        for pipe in (*readers, *writers):
            pipe.close()


def _outcome(processes: list[BaseProcess], readers: tuple[Connection, ...], terminated: list[int]) -> Metrics:
    """The metrics once all ranks have ended, or the first failure as soon as it is known."""
    metrics: Metrics = {}
    running = {process.sentinel: rank for rank, process in enumerate(processes)}
    while running:
        ready = wait([*readers, *running])
        for reader in readers:
            if reader.poll():
                metrics = reader.recv()
                if isinstance(metrics, str):
                    raise StokerError(metrics)
        for rank in (running.pop(sentinel) for sentinel in list(running) if sentinel in ready):
            processes[rank].join()
            status = processes[rank].exitcode or 0
            if status == -signal.SIGINT:
                raise KeyboardInterrupt
            if status == TERMINATED or (status and terminated):
                sys.exit(TERMINATED)
            if status:
                cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
                raise StokerError(f"Rank {rank} was stopped ({cause}). Check its memory and time limits.")
    return metrics


def _rank(
    rank: int, config: Config, hardware: Hardware, folder: Path, meeting: dict[str, str], pipes: tuple[Connection, ...]
) -> None:
    """Sends the parent its metrics, or the message of the first failure."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a handler in Python would not run while a collective blocks
    os.environ.update(meeting, LOCAL_RANK=str(rank))
    logging.basicConfig(stream=sys.stdout, format="%(message)s", level=logging.INFO)
    watch = FailureWatch(pipes[rank].send)
    try:
        metrics = run_job(config, hardware, folder, watch)
        watch.stop()
        leave_process_group()
    except Exception as error:
        pipes[rank].send(watch.announce(error))
        exit_now(1)
    except SystemExit as stop:
        exit_now(stop.code if isinstance(stop.code, int) else 1)
    if rank == 0:
        pipes[rank].send(metrics)
