"""Any LightningModule under `stoker train`, the callbacks group, and what a run prints and logs."""

import csv
import sys
import tempfile

import pytest
import torch

from stoker import progress
from support import TINY, metrics_of, weights_of

DATA = ("data=cifar10", "data.download=false", "data.batch_size=20", "data.val_size=20")
BARE, VALIDATING = ((*DATA, f"model._target_=own_models.{name}") for name in ("Bare", "Validating"))


def checkpoint(folder, name):
    return torch.load(folder / f"checkpoints/{name}.ckpt", weights_only=True)


def test_a_model_that_only_trains_ends_normally_with_its_own_defaults(stoker, capsys):
    run = stoker("train", *BARE, "model.hidden=3", "trainer.max_epochs=1")
    assert checkpoint(run, "last")["hyper_parameters"] == {"num_classes": 10, "hidden": 3, "lr": 0.003}
    assert "Bare has no test_step" in capsys.readouterr().out


def test_a_metric_of_training_can_choose_the_best_checkpoint(stoker):
    for model in (BARE, VALIDATING):
        run = stoker("train", *model, "metric=fit_error", "trainer.max_epochs=3")
        assert (checkpoint(run, "best")["epoch"], metrics_of(run)["fit_error"]) == (1, -1)


def test_usual_names_are_found_and_outputs_are_saved(stoker):
    run = stoker("train", *VALIDATING, "trainer.max_epochs=1")
    assert "val_loss" in metrics_of(run)
    assert (run / "confusion_val.csv").exists()
    predicted = stoker(
        "train", "model._target_=own_models.Validating", "mode=predict", f"ckpt_path={run}/checkpoints/best.ckpt"
    )
    assert [(len(each["files"]), *each["outputs"].shape) for each in torch.load(predicted / "predictions.pt")] == [
        (20, 20, 10),
        (3, 3, 10),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((*BARE, "model.hiden=3"), "Bare has no option hiden. Did you mean hidden"),
        ((*BARE, "metric=val_loss"), r"Bare\.validation_step"),
        ((*VALIDATING, "metric=val_los"), "minimize"),
        ((*VALIDATING, "metric=val_acc"), "does not log val_acc.*\n.*val_flat_score, val_loss"),
        ((*VALIDATING, "callbacks=early_stopping"), "needs a score to watch"),
        ((*DATA, "model._target_=own_modles.Bare"), "Cannot import the model"),
        ((*DATA, "model._target_=torch.nn.Identity"), "no LightningModule"),
        ((*TINY, "callbacks=early_stoping"), "Did you mean early_stopping"),
        ((*TINY, "callback=early_stopping"), "Did you mean callbacks"),
        ((*TINY, "callbacks.early_stopping.patience=1"), "need callbacks=early_stopping first"),
        ((*TINY, "aug=cutout", "aug.cutout.lenght=1"), r"Did you mean aug\.cutout\.length"),
        ((*TINY, "trainer.epochs=1"), r"Did you mean trainer\.max_epochs"),
        ((*TINY, "batch_size=1"), r"Did you mean data\.batch_size"),
    ],
)
def test_what_is_wrong_is_said_before_training(stoker, tmp_path, options, message):
    with pytest.raises(SystemExit, match=message):
        stoker("train", *options)
    assert not list(tmp_path.rglob("*.ckpt"))


def test_early_stopping_follows_the_metric(stoker):
    options = ("metric=val_flat_score", "metric_direction=maximize", "callbacks.early_stopping.patience=2")
    assert checkpoint(stoker("train", *VALIDATING, "callbacks=early_stopping", *options), "last")["epoch"] == 2


def test_averaged_weights_are_saved_scored_and_resumed(stoker):
    options = (*TINY, "data.val_size=20", "trainer.max_epochs=2", "model.schedule=constant", "model.warmup=0")
    averaging = (*options, "callbacks=[weight_averaging,early_stopping]")
    plain, averaged = stoker("train", *options), stoker("train", *averaging)
    torch.testing.assert_close(checkpoint(averaged, "last")["current_model_state"], weights_of(plain))
    assert not any(
        torch.equal(weights_of(averaged)[name], value) for name, value in weights_of(plain).items() if value.ndim == 4
    )
    scored = stoker("train", "mode=test", f"ckpt_path={averaged}/checkpoints/best.ckpt")
    assert metrics_of(scored).items() <= metrics_of(averaged).items()
    stoker("train", *averaging, "hydra.run.dir=stopped", "trainer.max_steps=6")
    resumed = stoker("train", *averaging, "hydra.run.dir=stopped", "ckpt_path=auto")
    torch.testing.assert_close(weights_of(resumed), weights_of(averaged), atol=0, rtol=0)


def test_a_short_run_logs_its_loss_and_rate_and_prints_plain_lines(stoker, capsys, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    run = stoker("train", *TINY)
    with (run / "logs/version_0/metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [sum(bool(row[name]) for row in rows) for name in ("train/loss", "lr-SGD")] == [5, 5]
    printed = "".join(capsys.readouterr())
    assert "] epoch 1/1, batch 3/5, train/loss" in printed
    assert not {"\r", "\x1b"} & set(printed)


def test_bars_and_tables_fit_100_columns(stoker, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    stoker("train", "-m", *TINY, "data.val_size=20", "seed=0,1")
    lines = [
        line
        for line in capsys.readouterr().out.replace("\x1b[A", "").splitlines()
        if tempfile.gettempdir() not in line and "HYDRA" not in line
    ]
    assert any(line.startswith("Epoch 0") for line in lines)
    assert any("more columns" in line for line in lines)
    assert not [line for line in lines if len(line) > 100]
