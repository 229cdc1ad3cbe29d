"""This process's part in a job that a launcher has started, and the job's name."""

import hashlib
import os
from collections.abc import Sequence
from datetime import datetime

from stoker.errors import ConfigError
from stoker.launch import launched_by_srun, number_in


def refuse_mpirun() -> None:
    """Each of mpirun's copies would take itself for the whole job, and they would all train alone."""
    is_wrapped = "LOCAL_RANK" in os.environ or "NODE_RANK" in os.environ
    copies = number_in("OMPI_COMM_WORLD_SIZE") or (number_in("PMI_SIZE") if "MPI_LOCALNRANKS" in os.environ else None)
    if (copies or 1) > 1 and not is_wrapped:
        raise ConfigError(f"mpirun has started {copies} copies, which cannot work together.\nUse torchrun or srun.")


def is_leader() -> bool:
    """Whether this process is rank 0, or will start it."""
    if launched_by_srun():
        return not number_in("SLURM_PROCID")
    return not (number_in("LOCAL_RANK") or number_in("GROUP_RANK", "NODE_RANK"))


def was_requeued() -> bool:
    return bool(number_in("SLURM_RESTART_COUNT"))


def run_name(arguments: Sequence[str]) -> str:
    """The output folder's name. It is the same for each requeue of a SLURM job, but not for two commands in one job."""
    job = os.environ.get("SLURM_JOB_ID")
    if job is None or os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive"):
        return datetime.now().strftime("%Y-%m-%d/%H-%M-%S-%f")  # microseconds keep runs that start together apart
    command = sorted(argument for argument in arguments if not argument.startswith("ckpt_path="))
    return f"slurm-{job}-{hashlib.sha256(repr(command).encode()).hexdigest()[:8]}"
