"""Under `train.py`, a resumed run's weights equal those of the run that was never stopped."""

import shutil
import signal

import pytest
import torch

from support import TINY, TRAIN, assert_same_weights, metrics_of, run_together

RUN = (
    *TINY,
    "aug=cutout",
    "data.val_size=10",
    "data.batch_size=13",  # seven steps, so that the last window of accumulation is short
    "model.dropout=0.3",
    "trainer.max_epochs=3",
    "trainer.accumulate_grad_batches=2",
    "+trainer.callbacks.signal._target_=strangers.Signal",
)


def position(folder):
    loop = torch.load(folder / "checkpoints/last.ckpt", weights_only=True)["loops"]["fit_loop"]
    return loop["epoch_loop.batch_progress"]["total"]["ready"]


@pytest.mark.parametrize("validation", ["trainer.val_check_interval=null", "trainer.val_check_interval=2"])
@pytest.mark.parametrize(("batch", "saved_after"), [(0, 2), (3, 4), (6, 7), (11, 13), (20, 21)])
def test_sigterm_saves_at_the_next_exact_moment(stoker, tmp_path, monkeypatch, validation, batch, saved_after):
    unbroken = stoker("train", *RUN, validation)
    monkeypatch.setenv("SIGNAL_AT", f"SIGTERM {batch} 0")
    with pytest.raises(SystemExit, match="143"):
        stoker("train", *RUN, validation, "hydra.run.dir=stopped")
    assert position(tmp_path / "stopped") == saved_after
    monkeypatch.delenv("SIGNAL_AT")
    resumed = stoker("train", *RUN, validation, "ckpt_path=stopped/checkpoints/last.ckpt", "data.num_workers=0")
    assert_same_weights(resumed, unbroken)
    assert metrics_of(resumed) == metrics_of(unbroken)


def test_after_sigkill(stoker, cifar, tmp_path):
    options = (*RUN, "checkpoint.every_n_steps=1", "ckpt_path=auto", "hydra.run.dir=killed")
    statuses, output = run_together(((TRAIN, *options), {"SIGNAL_AT": "SIGKILL 10 0"}), cwd=tmp_path)
    assert statuses == [-signal.SIGKILL], output
    assert position(tmp_path / "killed") == 9
    assert_same_weights(stoker("train", *options, "data.num_workers=3"), stoker("train", *RUN))


@pytest.mark.parametrize(
    ("limit", "saved_after"), [("trainer.max_steps=6", 11), ("trainer.max_time={microseconds:1}", 2)]
)
def test_a_run_that_a_limit_stopped_in_mid_epoch(stoker, limit, saved_after):
    options = (*RUN, "model.schedule=constant")  # any other is laid out over max_steps
    stopped = stoker("train", *options, limit)
    assert position(stopped) == saved_after
    resumed = stoker("train", *options, f"ckpt_path={stopped}/checkpoints/last.ckpt")
    assert_same_weights(resumed, stoker("train", *options))


def test_from_the_best_checkpoint(stoker, tmp_path):
    options = (*RUN, "metric=val/acc5")
    unbroken = stoker("train", *options)
    shutil.copy(unbroken / "checkpoints/best.ckpt", tmp_path)
    assert_same_weights(stoker("train", *options, "ckpt_path=best.ckpt"), unbroken)


def test_the_search_resumes(stoker, tmp_path, monkeypatch):
    options = ("experiment=cdarts_search", "data.download=false", "data.batch_size=20", "trainer.max_epochs=2")
    options += ("model.channels=2", "model.layers=3", "model.nodes=1", RUN[-1])
    unbroken = stoker("train", *options)
    monkeypatch.setenv("SIGNAL_AT", "SIGTERM 3 0")
    with pytest.raises(SystemExit, match="143"):
        stoker("train", *options, "hydra.run.dir=stopped")
    monkeypatch.delenv("SIGNAL_AT")
    assert_same_weights(stoker("train", *options, "hydra.run.dir=stopped", "ckpt_path=auto"), unbroken)


def test_a_validation_that_is_due_at_the_stop_is_not_lost(stoker, monkeypatch):
    options = (*RUN, "trainer.val_check_interval=2", "metric=val/loss")
    monkeypatch.setenv("SIGNAL_AT", "SIGTERM 1 0")
    with pytest.raises(SystemExit, match="143"):
        stoker("train", *options, "hydra.run.dir=stopped")
    last, best = (torch.load(f"stopped/checkpoints/{name}.ckpt", weights_only=True) for name in ("last", "best"))
    assert last["global_step"] == best["global_step"] == 1
    assert last["callbacks"]["Checkpoints"]["best_score"] == best["callbacks"]["Checkpoints"]["best_score"] > 0
