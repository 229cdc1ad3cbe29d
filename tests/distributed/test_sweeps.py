import csv
import multiprocessing
import os
import statistics
import threading
from pathlib import Path

import pytest
import yaml

from stoker.cli.cluster import run_name
from support import TINY, TRAIN, metrics_of, run_together, torchrun


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def witness(folder):
    return f"+trainer.callbacks.witness={{_target_:strangers.Witness,folder:'{folder}',seed:${{seed}}}}"


@pytest.mark.slow
def test_each_job_has_its_own_ranks_and_a_failed_rank_ends_only_its_job(stoker, tmp_path):
    command = (TRAIN, "-m", *TINY, "strategy=ddp_cpu", "seed=0,13,1", witness(tmp_path), "hydra.sweep.dir=sweep")
    statuses, output = run_together((command, {}), cwd=tmp_path)
    assert statuses == [1]
    assert "rank 1 gave up" in output
    assert sorted((tmp_path / "witnessed").read_text().splitlines()) == [
        f"seed {seed} rank {rank} {stage}" for seed in (0, 1) for rank in (0, 1) for stage in ("fit", "test")
    ]
    rows = table(tmp_path / "sweep/summary.csv")
    assert [(row["seed"], row["status"]) for row in rows] == [("0", "done"), ("13", "failed"), ("1", "done")]
    assert len(list(tmp_path.rglob(".hydra"))) == 3


@pytest.mark.slow
def test_under_torchrun_a_sweep_goes_in_step_and_stops_at_a_failure(stoker, tmp_path):
    command = (*torchrun(2), TRAIN, "-m", *TINY, "strategy=ddp_cpu", "seed=0,1,13,2", witness(tmp_path))
    statuses, output = run_together((command, {}), cwd=tmp_path)
    assert statuses == [1], output
    assert len((tmp_path / "witnessed").read_text().splitlines()) == 8
    assert len(list(tmp_path.glob("multirun/*/*/*/metrics.json"))) == 2


def test_the_table_has_each_job_and_the_spread_over_seeds(stoker, tmp_path, capsys):
    with pytest.raises(SystemExit, match="lr must be"):
        stoker("train", *TINY, "-m", "model.lr=-1,0.1", "seed=0,1,2", "hydra.sweep.dir=sweep")
    jobs, (failed, done) = table(tmp_path / "sweep/summary.csv"), table(tmp_path / "sweep/summary_over_seeds.csv")
    losses = [metrics_of(tmp_path / f"sweep/{job}")["test/loss"] for job in (3, 4, 5)]
    assert list(jobs[0])[:4] == ["job", "model.lr", "seed", "status"]
    assert [row["test/loss"] for row in jobs] == ["", "", "", *map(str, losses)]
    assert (failed["failed"], failed["test/loss mean"], done["done"]) == ("3", "", "3")
    assert float(done["test/loss mean"]) == pytest.approx(statistics.mean(losses))
    assert float(done["test/loss std"]) == pytest.approx(statistics.stdev(losses))
    assert "test/acc mean" in capsys.readouterr().out


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="counts handles through /proc")
@pytest.mark.parametrize(("strategy", "seeds"), [("cpu", "0,1,2"), ("ddp_cpu", "0")])
@pytest.mark.slow
def test_jobs_leave_nothing_behind(stoker, strategy, seeds):
    def held():
        names = {name for name in os.environ if "RANK" in name or "MASTER" in name}
        return (
            threading.active_count(),
            len(list(Path("/proc/self/fd").iterdir())),
            multiprocessing.active_children(),
            names,
        )

    options = ("train", "-m", *TINY, "trainer.limit_train_batches=2")
    stoker(*options)  # libraries keep what they open on first use
    multiprocessing.get_context("spawn").Lock()
    before = held()
    stoker(*options, f"strategy={strategy}", f"seed={seeds}")
    after = held()
    assert after[0] <= before[0]
    assert after[1] <= before[1]
    assert after[2:] == before[2:]


@pytest.mark.parametrize(
    "launch",
    [("hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "strategy=ddp_cpu"), ("hydra/launcher=submitit_local",)],
    ids=["joblib", "submitit"],
)
@pytest.mark.slow
def test_launchers(stoker, tmp_path, launch):
    statuses, output = run_together(
        ((TRAIN, "-m", *TINY, *launch, "aug=cutout", "aug.cutout.length=8,-1"), {}), cwd=tmp_path
    )
    assert statuses == [1], output
    assert "error: 1 of 2 jobs failed. Job 1: Cutout length must be" in output
    assert "Traceback" not in output
    (summary,) = tmp_path.glob("multirun/*/*/summary.csv")
    assert [row["status"] for row in table(summary)] == ["done", "failed"]
    assert "test/acc" in metrics_of(summary.parent / "0")


@pytest.mark.parametrize(("metric", "best"), [("null", max), ("val/loss", min)])
def test_optuna_optimises_the_metric_and_survives_a_failed_job(stoker, tmp_path, metric, best):
    sweeper = (
        "hydra/sweeper=optuna",
        "hydra.sweeper.sampler.seed=1",
        "hydra.sweeper.n_trials=8",
        "hydra.sweeper.n_jobs=1",
    )
    options = ("data.val_size=40", f"metric={metric}", "model.lr=interval(-0.5,1)", "hydra.sweep.dir=sweep")
    with pytest.raises(SystemExit, match=r"[1-7] of 8 jobs failed"):
        stoker("train", "-m", *TINY, *sweeper, *options)
    rows = [row for row in table(tmp_path / "sweep/summary.csv") if row["status"] == "done"]
    scores = [float(row[metric.replace("null", "val/acc")]) for row in rows]
    assert len(set(scores)) > 1
    assert yaml.safe_load((tmp_path / "sweep/optimization_results.yaml").read_text())["best_value"] == best(scores)


def test_optuna_is_not_left_to_optimise_nothing(stoker, capsys):
    with pytest.raises(SystemExit):
        stoker("train", "-m", *TINY, "hydra/sweeper=optuna", "hydra.sweeper.n_trials=1", "model.lr=interval(0,1)")
    assert "Set data.val_size" in capsys.readouterr().err


def test_two_commands_in_one_slurm_job_get_two_folders(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert run_name(["seed=1"]) == run_name(["seed=1", "ckpt_path=auto"]) != run_name(["seed=2"])


def test_a_sweep_leaves_other_files_in_its_folder_alone(stoker, tmp_path):
    (tmp_path / "sweep/notes").mkdir(parents=True)
    (tmp_path / "sweep/notes/job.json").write_text('{"mine": 1}')
    stoker("train", "-m", *TINY, "seed=0,1,2", "hydra.sweep.dir=sweep/earlier")
    stoker("train", "-m", *TINY, "seed=3,4", "hydra.sweep.dir=sweep")
    assert [row["seed"] for row in table(tmp_path / "sweep/summary.csv")] == ["3", "4"]
    assert len(list(tmp_path.rglob("job.json"))) == 6
