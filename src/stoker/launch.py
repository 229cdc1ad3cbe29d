"""What torchrun, srun or a launch by hand says about this process, through its environment."""

import os
from typing import NamedTuple


class Launch(NamedTuple):
    """How many ranks a launcher has started."""

    ranks_on_node: int
    nodes: int


def number_in(*variables: str) -> int | None:
    """The value of the first of these that is set."""
    return next((int(os.environ[name]) for name in variables if os.environ.get(name, "").isdecimal()), None)


def launched_by_srun() -> bool:
    """Whether this process is one task of a step that has several.

    An sbatch script has its job's SLURM_NTASKS too, but runs once. A step of one task, or a shell from `srun --pty`, is
    free to start ranks of its own.
    """
    is_shell = "SLURM_PTY_PORT" in os.environ
    return "LOCAL_RANK" not in os.environ and not is_shell and (number_in("SLURM_STEP_NUM_TASKS") or 1) > 1


def launched() -> bool:
    """Whether this process is already one rank of a job."""
    return "LOCAL_RANK" in os.environ or launched_by_srun()


def launch() -> Launch | None:
    """The launcher's numbers, if it gives them."""
    if launched_by_srun():
        ranks = number_in("SLURM_STEP_NUM_TASKS") or 1
        nodes = number_in("SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES") or 1
        return Launch(-(-ranks // nodes), nodes)
    if per_node := number_in("LOCAL_WORLD_SIZE"):
        return Launch(per_node, (number_in("WORLD_SIZE") or per_node) // per_node)
    return None


def binds_cores(cores: int) -> bool:
    """Whether srun has given this process these cores to itself. Other launchers' ranks have to share theirs."""
    return "LOCAL_RANK" not in os.environ and cores <= (number_in("SLURM_CPUS_PER_TASK") or 0)


def ranks_on_node() -> int | None:
    """How many ranks share this machine, as far as the environment tells."""
    launched = launch()
    return launched.ranks_on_node if launched else number_in("SLURM_NTASKS_PER_NODE")


def memory_limit() -> int | None:
    """SLURM's limit for the job on this node, in bytes. Some clusters enforce it by polling, with no control group."""
    per_cpu = (number_in("SLURM_MEM_PER_CPU") or 0) * (number_in("SLURM_CPUS_ON_NODE") or 0)
    return (number_in("SLURM_MEM_PER_NODE") or per_cpu) * 2**20 or None
