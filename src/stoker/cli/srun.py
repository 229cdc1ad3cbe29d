"""The tasks of an srun step as Lightning's ranks."""

import os

from lightning.pytorch.plugins.environments import ClusterEnvironment, SLURMEnvironment

from stoker.launch import launched_by_srun, number_in


class SrunEnvironment(ClusterEnvironment):
    """Lightning's own goes by the job's numbers, not the step's, and requeues by saving in the middle of a step.

    Args:
        one_device_each: whether each task sees its own device alone, as under --gpus-per-task=1. To Lightning, which
            picks a device by the local rank, each task is then a node.
    """

    def __init__(self, *, one_device_each: bool) -> None:
        self._one_device_each = one_device_each

    @staticmethod
    def detect() -> bool:
        return launched_by_srun()

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        nodes = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_NODELIST", "127.0.0.1")
        return os.environ.get("MASTER_ADDR") or SLURMEnvironment.resolve_root_node_address(nodes)

    @property
    def main_port(self) -> int:
        job, step = number_in("SLURM_JOB_ID") or 0, number_in("SLURM_STEP_ID") or 0
        return number_in("MASTER_PORT") or 15_000 + (job + 997 * step) % 10_000  # steps may run side by side

    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])

    def global_rank(self) -> int:
        return int(os.environ["SLURM_PROCID"])

    def local_rank(self) -> int:
        return 0 if self._one_device_each else int(os.environ["SLURM_LOCALID"])

    def node_rank(self) -> int:
        return self.global_rank() if self._one_device_each else int(os.environ["SLURM_NODEID"])

    def set_world_size(self, size: int) -> None:
        """srun has decided it."""

    def set_global_rank(self, rank: int) -> None:
        """srun has decided it."""
