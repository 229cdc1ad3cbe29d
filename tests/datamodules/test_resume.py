"""Resuming with stock Lightning: its Trainer, its ModelCheckpoint, and a stranger's model."""

import pytest
import torch
from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.tuner import Tuner

from stoker import CIFARDataModule, StokerError
from stoker.transforms import Cutout
from strangers import Stranger
from support import joined, quiet_trainer, write_cifar

MOMENTS = {
    "every step": {"every_n_train_steps": 1},
    "epoch end": {"save_on_train_epoch_end": True},
    "validation end": {"save_on_train_epoch_end": False},
}


@pytest.fixture
def data(cifar):
    def build(root=cifar.root, **options):
        return CIFARDataModule(root, **{"aug": Cutout(), "batch_size": 24, "val_size": 10, "with_ids": True} | options)

    return build


def fit(data, folder=None, moment="epoch end", ckpt_path=None, reads_length=False, **options):
    model = Stranger(reads_length)
    if folder:
        options["callbacks"] = [ModelCheckpoint(folder, "{step:02}", save_top_k=-1, **MOMENTS[moment])]
    quiet_trainer(**{"max_epochs": 3} | options).fit(model, data, ckpt_path=ckpt_path)
    return model


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reads_length": True},
        {"limit_val_batches": 0},
        {"limit_train_batches": 3},
        {"val_check_interval": 2},
        {"accumulate_grad_batches": 2, "reads_length": True},
        {"reload_dataloaders_every_n_epochs": 1},
        {"max_epochs": -1, "max_steps": 12},
        {"max_steps": 1000},
        {"max_steps": 1000, "limit_val_batches": 0},
        {"check_val_every_n_epoch": 2},
    ],
    ids=str,
)
def test_every_checkpoint_goes_on_as_the_unbroken_run_did(data, tmp_path, moment, options):
    unbroken = fit(data(), tmp_path, moment, **options)
    assert len({tuple(ids) for _, ids, _ in unbroken.trained}) == len(unbroken.trained) >= 9
    for path in sorted(tmp_path.iterdir()):
        done = int(path.stem.removeprefix("step=")) * options.get("accumulate_grad_batches", 1)
        resumed = fit(data(num_workers=0), ckpt_path=path, **options)
        assert resumed.trained == unbroken.trained[done:], path.name
        assert torch.equal(resumed.layer.weight, unbroken.layer.weight)


def test_paired_batches_resume(data, tmp_path):
    options = {"split": "search", "paired": True, "val_size": None, "search_fraction": 0.8}
    unbroken = fit(data(**options), tmp_path, "every step")
    assert fit(data(**options), ckpt_path=tmp_path / "step=06.ckpt").trained == unbroken.trained[6:]


@pytest.mark.parametrize("limit", [{}, {"max_steps": 1000}], ids=str)
@pytest.mark.parametrize("name", ["last.ckpt", "after.ckpt"])
@pytest.mark.parametrize(("stop", "done"), [({"max_epochs": 1}, 4), ({"max_steps": 4}, 4), ({"max_steps": 6}, 6)])
def test_a_run_that_has_stopped_goes_on_with_the_next_batch(data, tmp_path, stop, done, name, limit):
    trainer = quiet_trainer(callbacks=[ModelCheckpoint(tmp_path, save_last=True)], **stop)
    trainer.fit(Stranger(), data())
    trainer.save_checkpoint(tmp_path / "after.ckpt")
    assert fit(data(), ckpt_path=tmp_path / name, **limit).trained == fit(data()).trained[done:]


def test_a_loader_passed_without_its_datamodule_changes_epoch_and_resumes(data, tmp_path):
    unbroken = fit(data().train_dataloader(), tmp_path, "every step", limit_train_batches=3)
    assert unbroken.trained == fit(data(), limit_train_batches=3).trained
    resumed = fit(data().train_dataloader(), ckpt_path=tmp_path / "step=04.ckpt", limit_train_batches=3)
    assert resumed.trained == unbroken.trained[4:]


@pytest.mark.parametrize("reads_length", [False, True])
def test_no_seed_takes_the_checkpoints(data, tmp_path, reads_length):
    seed_everything(3, verbose=False)
    unbroken = fit(data(), tmp_path, "every step")
    seed_everything(4, verbose=False)
    assert fit(data(), ckpt_path=tmp_path / "step=02.ckpt", reads_length=reads_length).trained == unbroken.trained[2:]


@pytest.mark.parametrize("limit", [{}, {"max_steps": 1000}], ids=str)
@pytest.mark.parametrize("batch_size", [10, 45])
def test_the_batch_size_may_change_between_epochs(data, tmp_path, batch_size, limit):
    fit(data(), tmp_path, max_epochs=1, **limit)
    resumed = fit(data(batch_size=batch_size), ckpt_path=tmp_path / "step=04.ckpt", **limit)
    assert resumed.trained == fit(data(batch_size=batch_size)).trained[90 // batch_size :]


def test_what_has_changed_is_refused_by_name(data, tmp_path):
    fit(data(seed=1), tmp_path, "every step", max_epochs=1)
    changes = {
        "the dataset has": {"root": write_cifar(tmp_path / "other", seed=1).root},
        "the class map has": {"root": write_cifar(tmp_path / "renamed", classes=list("abcdefghij")).root},
        "the split has": {"split_seed": 1},
        "Set seed=1": {"seed": 2},
        "Set global_batch_size=24": {"batch_size": 12},
    }
    for message, options in changes.items():
        with pytest.raises(StokerError, match=message):
            fit(data(**options), ckpt_path=tmp_path / "step=02.ckpt")


def test_other_data_may_be_evaluated_unless_its_labels_are_shifted(data, cifar, tmp_path):
    fit(data(), tmp_path, max_epochs=1)
    other, shifted = write_cifar(tmp_path / "a", seed=1), write_cifar(tmp_path / "b", classes=cifar.classes[::-1])
    options = {"ckpt_path": tmp_path / "step=04.ckpt", "verbose": False}
    assert quiet_trainer().test(Stranger(), datamodule=data(other.root), **options)[0]["mean_id"] == 11
    with pytest.raises(StokerError, match="labels would be shifted"):
        quiet_trainer().test(Stranger(), datamodule=data(shifted.root), **options)


def test_callbacks_and_later_loops_get_whole_epochs(data):
    counts = []

    class Peek(Callback):
        def on_train_batch_end(self, trainer, *_):
            counts.append(len(joined(trainer.train_dataloader)[0]))

    module, model = data(), Stranger()
    quiet_trainer(max_epochs=2, callbacks=[Peek()], enable_checkpointing=False).fit(model, module)
    assert counts == [90] * 8
    assert model.trained == fit(data(), max_epochs=2).trained
    assert len(joined(module.train_dataloader())[0]) == 90


def test_overfit_batches_repeats_its_batches(data):
    trained = [batch[1:] for batch in fit(data(), overfit_batches=2).trained]
    assert trained == trained[:2] * 3


def test_the_batch_size_finder_knows_the_size_of_the_split(data, tmp_path):
    module = data()
    Tuner(quiet_trainer(default_root_dir=tmp_path)).scale_batch_size(Stranger(), datamodule=module, steps_per_trial=1)
    assert module.batch_size == 128  # the first power of two that holds all 90
