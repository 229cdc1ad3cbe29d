"""What torchrun, SLURM or a launch by hand says about this process, through its environment."""

import hashlib
import os
from collections.abc import Sequence
from datetime import datetime


def _slurm_job() -> str | None:
    """Lightning takes these job names for an interactive shell, in which nothing has been launched."""
    return None if os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive") else os.environ.get("SLURM_JOB_ID")


def _number(*names: str) -> int | None:
    return next((int(os.environ[name]) for name in names if name in os.environ), None)


def launched_by_slurm() -> bool:
    """One task alone is free to start ranks of its own."""
    return "LOCAL_RANK" not in os.environ and _slurm_job() is not None and (_number("SLURM_NTASKS") or 1) > 1


def launched() -> bool:
    """Whether this process is already one rank of a job."""
    return "LOCAL_RANK" in os.environ or launched_by_slurm()


def launched_shape() -> tuple[int, int] | None:
    """The launcher's ranks on each node, and its nodes."""
    if launched_by_slurm():
        ranks, nodes = _number("SLURM_NTASKS") or 1, _number("SLURM_NNODES", "SLURM_JOB_NUM_NODES") or 1
        per_node = _number("SLURM_NTASKS_PER_NODE") or ranks // nodes
        return per_node, ranks // per_node
    if "LOCAL_RANK" in os.environ and (per_node := _number("LOCAL_WORLD_SIZE") or 0):
        return per_node, (_number("WORLD_SIZE") or per_node) // per_node
    return None


def is_leader() -> bool:
    """Whether this process is rank 0, or will start it."""
    if launched_by_slurm():
        return not _number("SLURM_PROCID")
    return not (_number("LOCAL_RANK") or _number("GROUP_RANK", "NODE_RANK"))


def was_requeued() -> bool:
    return bool(_number("SLURM_RESTART_COUNT"))


def run_name(arguments: Sequence[str]) -> str:
    """The output folder's name. It is the same for each requeue of a SLURM job, but not for two commands in one job."""
    if (job := _slurm_job()) is None:
        return datetime.now().strftime("%Y-%m-%d/%H-%M-%S-%f")  # microseconds keep runs that start together apart
    command = sorted(argument for argument in arguments if not argument.startswith("ckpt_path="))
    return f"slurm-{job}-{hashlib.sha256(repr(command).encode()).hexdigest()[:8]}"
