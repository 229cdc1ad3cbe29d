import os
import resource

import pytest
import torch

from support import TINY, TRAIN, metrics_of, run_python, write_cifar


def message_of(stoker, *overrides):
    with pytest.raises(SystemExit) as stop:
        stoker("train", *overrides)
    assert stop.value.code.startswith("error: ")
    assert len(stop.value.code.splitlines()) <= 5
    return stop.value.code


@pytest.mark.parametrize(
    ("overrides", "remedy"),
    [
        ("data=cifar11", "cifar10, cifar100"),
        ("aug=[cutout,smudge]", "autoaugment"),
        ("aug=[none,cutout]", "does not stack"),
        ("aug=basic,cutout", "add -m"),
        ("aug.cutout.length=8", "aug=cutout"),
        ("data.batchsize=3", "no such key"),
        ("+data.batchsize=3", "Did you mean batch_size"),
        ("lr=0.1", "Did you mean model.lr"),
        ("+lr=0.5", "Did you mean model.lr"),
        ("+epochs=3", "Did you mean trainer.max_epochs"),
        ("+model.learning_rate=1", "no option learning_rate"),
        ("+checkpoint.every_minute=1", "Did you mean checkpoint.every_minutes"),
        ("+strategy.precision=16", "Did you mean trainer.precision"),
        ("+logger.project=mine", "Nothing reads logger.project"),
        ("pack.mode=jpeg", "stoker pack"),
        ("data.val_size=9 metric=val/oddity", "Set metric_direction"),
        ("data.val_size=9 metric=val/accuracy", "Did you mean val/acc"),
        ("data.batch_size=many", "whole number"),
        ("aug=cutout aug.cutout.length=-1", "Cutout length"),
        ("data.root=/données(1)", "Quote a value"),
        ("data.root=~/sets", "Quote a value"),
        ("data.root=/a,b", "Quote a value"),
        ("data.root=${nowhere}", "nowhere"),
        ("cifar10", "key=value"),
        ("data.root=empty", "Put https"),
        ("data.dtype=uint8", "float dtype"),
        ("data.split=search data.paired=true", "model=darts_search"),
        ("mode=train", "fit, validate, test, predict"),
        ("mode=test", "Set ckpt_path"),
        ("ckpt_path=nowhere.ckpt", "no file"),
        ("seed=-1", "seed must be"),
        ("model.lr=fast", "lr must be"),
        ("trainer.max_epochs=ten", "trainer.max_epochs must be"),
        ("trainer.max_epochs=-1", "schedule=constant"),
        ("trainer.precision=12", "Precision"),
        ("trainer.limit_train_batches=0.01", "limit_train_batches"),
        ("trainer.limit_val_batches=some", "limit_val_batches"),
        ("trainer.val_check_interval=500", "val_check_interval"),
        ("+trainer.epochs=3", "epochs"),
    ],
)
def test_a_mistake_gets_a_few_lines_with_the_remedy(stoker, overrides, remedy):
    assert remedy in message_of(stoker, *TINY, *overrides.split())


def test_a_checkpoint_that_does_not_fit_is_explained(stoker):
    last = stoker("train", *TINY) / "checkpoints/last.ckpt"
    assert "another model (width=2)" in message_of(stoker, *TINY, "model.width=3", "mode=test", f"ckpt_path={last}")
    assert "Set val_size" in message_of(stoker, *TINY, "mode=validate", f"ckpt_path={last}")
    os.truncate(last, 1000)
    assert "cut off" in message_of(stoker, *TINY, "mode=test", f"ckpt_path={last}")


def test_the_real_command_exits_without_a_traceback(tmp_path):
    os.truncate(write_cifar(tmp_path / "sets").folder / "data_batch_4", 1000)
    result = run_python(TRAIN, *TINY, "data.root=sets", cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 3
    assert "data_batch_4 is cut off" in result.stderr


def test_hydra_full_error_brings_the_traceback_back(tmp_path):
    result = run_python(TRAIN, "data=nothing", cwd=tmp_path, check=False, env=os.environ | {"HYDRA_FULL_ERROR": "1"})
    assert "Traceback" in result.stderr


def test_an_added_key_that_an_interpolation_reads_is_no_mistake(stoker):
    assert metrics_of(stoker("train", *TINY, "+rate=0.01", "model.lr=${rate}")) == metrics_of(
        stoker("train", *TINY, "model.lr=0.01")
    )


@pytest.mark.parametrize(
    ("options", "best_epoch"),
    [("metric=val/mae", 0), ("metric=val_f1", 2), ("metric=val/oddity metric_direction=minimize", 0)],
)
def test_the_best_checkpoint_follows_the_metrics_direction(stoker, options, best_epoch):
    own = ("model._target_=own_parts.Counting", "data.val_size=10", "trainer.max_epochs=3")
    folder = stoker("train", *TINY, *own, *options.split())
    assert torch.load(folder / "checkpoints/best.ckpt", weights_only=True)["epoch"] == best_epoch
    assert "not one of Stoker's own" in message_of(stoker, "mode=test", f"ckpt_path={folder}/checkpoints/best.ckpt")


def test_modules_left_in_eval_mode_are_warned_of(stoker):
    with pytest.warns(UserWarning, match="in eval mode"):
        stoker("train", *TINY, "model._target_=own_parts.LeftInEvalMode")


def test_a_full_disk_is_named_and_a_killed_save_leaves_nothing(stoker, tmp_path):
    options = (*TINY, "model.width=8", "hydra.run.dir=run", "ckpt_path=auto")
    last = stoker("train", *options) / "checkpoints/last.ckpt"
    whole = last.read_bytes()
    (last.parent / ".last.ckpt.k1ll3d00").mkdir()
    (last.parent / ".last.ckpt.k1ll3d00/last.ckpt").write_bytes(whole[:99])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) // 2, limits[1]))
    try:
        assert f"Cannot write {last}: File too large" in message_of(stoker, *options, "trainer.max_epochs=2")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in last.parent.iterdir()] == [whole]
