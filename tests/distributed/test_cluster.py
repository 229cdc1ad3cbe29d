"""The first day on a cluster, with stand-ins: SLURM's variables, and ranks that block as they do under NCCL."""

import os
import signal
import subprocess
import sys
import time

import pytest

from stoker.cli import hardware
from stoker.cli.srun import SrunEnvironment
from support import TINY, TRAIN, composed, free_port, run_together, torchrun

pytestmark = pytest.mark.slow

RUN = (TRAIN, *TINY, "strategy=ddp_cpu")
STUCK = (*RUN, "+trainer.callbacks.stuck._target_=strangers.StuckLikeNccl")
JOB = {"SLURM_JOB_ID": 1, "SLURM_JOB_NAME": "job", "SLURM_NTASKS": 2, "SLURM_NTASKS_PER_NODE": 2, "SLURM_NNODES": 1}
JOB |= {"SLURM_NODEID": 0, "SLURM_NODELIST": "127.0.0.1", "SLURM_PROCID": 0, "SLURM_LOCALID": 0}


@pytest.fixture(autouse=True)
def _data(cifar, monkeypatch):
    monkeypatch.setenv("STOKER_DATA", str(cifar.root))


@pytest.mark.parametrize(("launcher", "failing"), [("train.py", 1), ("torchrun", 1), ("srun", 0), ("srun", 1)])
def test_the_first_error_is_printed_and_ends_all_ranks(tmp_path, launcher, failing):
    variables = {"FAILING_RANK": failing}
    commands = [((*(torchrun(2) if launcher == "torchrun" else ()), *STUCK), variables)]
    if launcher == "srun":
        step = JOB | variables | {"SLURM_STEP_NUM_TASKS": 2, "MASTER_PORT": free_port()}
        commands = [(STUCK, step | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}) for rank in (0, 1)]
    statuses, output = run_together(*commands, cwd=tmp_path)
    assert set(statuses) == {1}, output
    assert f"error: Rank {failing}:" in output
    assert "this rank gave up" in output
    assert time.time() - (tmp_path / "stuck0").stat().st_mtime < 25  # torchrun itself would wait 30 s


def test_ctrl_c_ends_all_ranks_without_a_traceback(tmp_path):
    options = {"cwd": tmp_path, "env": os.environ | {"FAILING_RANK": "-1"}, "start_new_session": True}
    # A shell's background job, such as this test run may be, inherits an ignored SIGINT.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([sys.executable, *STUCK], stderr=subprocess.PIPE, text=True, **options) as run:
        while run.poll() is None and len(list(tmp_path.glob("stuck*"))) < 2:
            time.sleep(0.1)
        os.killpg(run.pid, signal.SIGINT)
        assert "Traceback" not in run.communicate(timeout=30)[1]
    assert run.returncode == 130


def test_an_sbatch_script_without_srun_starts_its_own_ranks_which_rarely_wait_for_each_other(tmp_path):
    command = (
        *RUN,
        "data.batch_size=1",
        "data.eval_batch_size=8",
        "+trainer.callbacks.count._target_=strangers.CountCollectives",
    )
    statuses, output = run_together((command, JOB), cwd=tmp_path)
    assert statuses == [0], output
    collectives, ranks = map(int, (tmp_path / "collectives1").read_text().split())
    assert ranks == 2
    assert collectives < 25  # in 50 steps


@pytest.mark.parametrize(("visible", "shape", "ranks"), [(1, (1, 8), (0, 6)), (4, (4, 2), (2, 1))])
def test_srun_tasks_that_see_one_gpu_each_use_that_one(monkeypatch, visible, shape, ranks):
    step = {"SLURM_STEP_NUM_TASKS": 8, "SLURM_NNODES": 2, "SLURM_PROCID": 6, "SLURM_LOCALID": 2, "SLURM_NODEID": 1}
    for name, value in (JOB | step).items():
        monkeypatch.setenv(name, str(value))
    stand_ins = {
        "is_available": lambda: True,
        "auto_device_count": lambda: visible,
        "parse_devices": lambda count: list(range(count)),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(hardware.CUDAAccelerator, name, staticmethod(stand_in))
    found = hardware.choose_hardware(composed("strategy=ddp"))
    environment = SrunEnvironment(one_device_each=found.ranks_on_node == 1)
    assert (found.ranks_on_node, found.num_nodes) == shape
    assert (environment.local_rank(), environment.node_rank(), environment.world_size()) == (*ranks, 8)


def test_mpirun_is_refused(stoker, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    with pytest.raises(SystemExit, match="Use torchrun or srun"):
        stoker("train", *TINY)
