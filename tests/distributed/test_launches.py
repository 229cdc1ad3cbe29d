"""`train.py` on several ranks, however they are started."""

import csv
import os
import shutil

import pytest

from support import TINY, TRAIN, archive_of, assert_same_weights, free_port, metrics_of, run_together, torchrun

pytestmark = pytest.mark.slow

RUN = (*TINY, "strategy=ddp_cpu", "data.val_size=11", "data.global_batch_size=24", "model.dropout=0.3")
RUN += ("trainer.max_epochs=2", "+trainer.callbacks.signal._target_=strangers.Signal")


@pytest.fixture(scope="module")
def unbroken(cifar, tmp_path_factory):
    """The folder of a run on two ranks that `train.py` started itself."""
    folder = tmp_path_factory.mktemp("unbroken")
    statuses, output = run_together(((TRAIN, *RUN), {"STOKER_DATA": cifar.root}), cwd=folder)
    assert statuses == [0], output
    assert output.count("Finished fit") == 1
    return only_run(folder)


@pytest.fixture(scope="module", autouse=True)
def _one_thread_for_each_rank():
    """The number of threads changes how sums round, and by default it follows the ranks on the node."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


def only_run(cwd):
    (hydra_folder,) = cwd.rglob(".hydra")
    return hydra_folder.parent


def test_torchrun(stoker, unbroken, tmp_path):
    statuses, output = run_together(
        ((*torchrun(2), TRAIN, *RUN, "strategy=auto"), {"CUDA_VISIBLE_DEVICES": ""}), cwd=tmp_path
    )
    assert statuses == [0], output
    assert_same_weights(only_run(tmp_path), unbroken)


@pytest.mark.parametrize("roots", [("shared", "shared"), ("first", "second")], ids=["shared root", "separate roots"])
def test_two_nodes(cifar, unbroken, tmp_path, roots):
    """Each node unpacks the archive into its cache, which they share or not as they do the root."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    nodes = []
    for node, name in enumerate(roots):
        root = tmp_path / name
        root.mkdir(exist_ok=True)
        (root / "cifar-10-python.tar.gz").write_bytes(archive_of(cifar.folder))
        shutil.copytree(f"{os.environ['STOKER_CACHE']}/kernels", root / "cache/kernels", dirs_exist_ok=True)
        variables = meeting | {"NODE_RANK": node, "STOKER_DATA": root, "STOKER_CACHE": root / "cache"}
        nodes.append(((TRAIN, *RUN, "trainer.num_nodes=2", "trainer.devices=1"), variables))
    statuses, output = run_together(*nodes, cwd=tmp_path)
    assert statuses == [0, 0], output
    assert len(list(tmp_path.rglob("data_batch_1"))) == len(set(roots))
    assert_same_weights(only_run(tmp_path), unbroken)
    assert metrics_of(only_run(tmp_path)) == metrics_of(unbroken)


def test_a_requeued_slurm_job_carries_on_in_its_folder(cifar, unbroken, tmp_path):
    def attempt(**variables):
        job = {"SLURM_JOB_ID": 4711, "SLURM_JOB_NAME": "train", "SLURM_STEP_NUM_TASKS": 2, "SLURM_NTASKS_PER_NODE": 2}
        job |= {"SLURM_NNODES": 1, "SLURM_NODEID": 0, "SLURM_NODELIST": "127.0.0.1", "MASTER_PORT": free_port()}
        job |= {"STOKER_DATA": cifar.root, **variables}
        command = (TRAIN, *RUN, "ckpt_path=auto", "checkpoint.every_minutes=1e-9")
        return run_together(*[(command, job | {"SLURM_PROCID": n, "SLURM_LOCALID": n}) for n in (0, 1)], cwd=tmp_path)

    statuses, output = attempt(SIGNAL_AT="SIGKILL 2 1")
    assert 0 not in statuses, output
    # The signal is at a batch that only a run which started again from nothing would meet.
    statuses, output = attempt(SLURM_RESTART_COUNT=1, SIGNAL_AT="SIGKILL 1 1")
    assert statuses == [0, 0], output
    assert only_run(tmp_path).name.startswith("slurm-4711-")
    assert_same_weights(only_run(tmp_path), unbroken)


def test_three_ranks_resume_exactly_after_one_is_terminated(stoker, tmp_path, monkeypatch):
    options = (*RUN, "trainer.devices=3", "model.width=16")
    unbroken = stoker("train", *options)
    monkeypatch.setenv("SIGNAL_AT", "SIGTERM 1 2")
    with pytest.raises(SystemExit, match="143"):
        stoker("train", *options, "hydra.run.dir=stopped")
    monkeypatch.delenv("SIGNAL_AT")
    assert_same_weights(stoker("train", *options, "hydra.run.dir=stopped", "ckpt_path=auto"), unbroken)
    alone = stoker(
        "train",
        *options,
        "strategy=cpu",
        "trainer.devices=1",
        "mode=test",
        f"ckpt_path={unbroken}/checkpoints/best.ckpt",
    )
    assert metrics_of(unbroken) | metrics_of(alone) == pytest.approx(metrics_of(unbroken))


def test_predictions_from_two_ranks_are_those_of_one(stoker, unbroken):
    def predictions(strategy):
        folder = stoker("train", *RUN, strategy, "mode=predict", f"ckpt_path={unbroken}/checkpoints/best.ckpt")
        with (folder / "predictions.csv").open() as file:
            return [(row["id"], row["prediction"]) for row in csv.DictReader(file)]

    assert predictions("strategy=ddp_cpu") == predictions("strategy=cpu")


def test_the_search_runs_on_two_ranks(stoker):
    options = ("data.download=false", "data.batch_size=10", "model.channels=2", "model.layers=3", "model.nodes=1")
    folder = stoker("train", "experiment=cdarts_search", "strategy=ddp_cpu", "trainer.max_epochs=1", *options)
    assert (folder / "genotype.json").exists()
