import os

import pytest

from support import TINY, TRAIN, run_python, write_cifar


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
        ("aug=[cutout,blur]", "autoaugment"),
        ("aug=[none,cutout]", "does not stack"),
        ("aug=basic,cutout", "add -m"),
        ("aug.cutout.length=8", "aug=cutout"),
        ("data.batchsize=3", "no such key"),
        ("+data.batchsize=3", "batchsize"),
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
