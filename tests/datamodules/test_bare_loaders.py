"""A Trainer that is given a DataModule's loaders does what it does with the DataModule."""

from itertools import islice

import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint

from stoker import CIFARDataModule, StokerError
from stoker.callbacks import DataWait
from strangers import Stranger
from support import quiet_trainer, same


@pytest.fixture
def data(cifar):
    return lambda **options: CIFARDataModule(
        cifar.root, **{"batch_size": 24, "val_size": 10, "with_ids": True} | options
    )


def fit(given, ckpt_path=None, model=None, bare=True, **options):
    model = model or Stranger()
    loaders = (given.train_dataloader(), given.val_dataloader()) if bare else (given,)
    quiet_trainer(**{"max_epochs": 3} | options).fit(model, *loaders, ckpt_path=ckpt_path)
    return model.trained


@pytest.mark.parametrize("reads_length", [False, True])
@pytest.mark.parametrize("options", [{}, {"max_steps": 1000}, {"val_check_interval": 2}], ids=str)
@pytest.mark.parametrize("moment", [{"every_n_train_steps": 1}, {"save_on_train_epoch_end": True}, {}], ids=str)
def test_every_checkpoint_goes_on_with_the_next_batch(data, tmp_path, moment, options, reads_length):
    unbroken = fit(data(), callbacks=[ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **moment)], **options)
    assert unbroken == fit(data(), bare=False, **options)
    for path in tmp_path.iterdir():
        done = int(path.stem.removeprefix("step="))
        assert fit(data(), path, Stranger(reads_length), **options) == unbroken[done:], path.name


@pytest.mark.parametrize("reads_length", [False, True])
def test_a_run_that_max_steps_stopped_goes_on_and_changes_are_refused(data, tmp_path, reads_length):
    fit(data(seed=5), max_steps=6, callbacks=[ModelCheckpoint(tmp_path, save_last=True)])
    assert fit(data(), tmp_path / "last.ckpt", Stranger(reads_length)) == fit(data(seed=5))[6:]
    for message, options in {"the split has": {"split_seed": 1}, "global batch size": {"batch_size": 12}}.items():
        with pytest.raises(StokerError, match=message):
            fit(data(**options), tmp_path / "last.ckpt", Stranger(reads_length))


@pytest.mark.parametrize("bare", [True, False])
def test_the_batch_that_failed_is_repeated_and_the_trainer_is_left_as_it_was(data, tmp_path, bare):
    class Failing(Stranger):
        def training_step(self, batch, index):
            return 1 / 0 if index == 2 else super().training_step(batch, index)

    model = Failing()
    with pytest.raises(ZeroDivisionError):
        fit(data(), model=model, bare=bare, callbacks=[OnExceptionCheckpoint(tmp_path, "failed")])
    assert [type(callback) for callback in model.trainer.callbacks] == [OnExceptionCheckpoint]
    assert fit(data(), tmp_path / "failed.ckpt", bare=bare) == fit(data())[2:]


def test_a_shorter_loader_beside_a_longer_one_resumes(data, tmp_path):
    def trained(ckpt_path=None, **options):
        model = Stranger()
        loaders = {"long": data(batch_size=18).train_dataloader(), "short": data(val_size=60).train_dataloader()}
        quiet_trainer(max_epochs=2, **options).fit(model, loaders, ckpt_path=ckpt_path)
        return model.trained

    unbroken = trained(callbacks=[ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)])
    for done in range(1, 10):
        assert trained(tmp_path / f"step={done}.ckpt") == unbroken[done:]


@pytest.mark.parametrize("inner_batches", [2, None])
def test_a_pass_inside_a_pass_leaves_the_saved_place_alone(data, inner_batches):
    loader, places = data().train_dataloader(), []
    for step, _ in enumerate(loader):
        if step == 1:
            list(islice(loader, inner_batches))
        places.append((loader.state_dict()["epoch"], loader.state_dict()["step"]))
    assert places == [(0, 1), (0, 2), (0, 3), (1, 0)]


def test_an_iterator_that_is_kept_after_a_look_holds_nothing_back(data):
    loader, reference = data().train_dataloader(), data().train_dataloader()
    look = iter(loader)
    next(look)
    for epoch in (1, 2):
        assert same(loader, reference)
        assert loader.state_dict()["epoch"] == epoch


def test_a_plain_loop_names_its_data_parallel_rank(data):
    parts = [data(batch_size=5).train_dataloader(shard=(rank, 3)) for rank in range(3)]
    global_batches = [torch.cat([ids for _, _, ids in step]).tolist() for step in zip(*parts, strict=True)]
    assert global_batches == [ids.tolist() for _, _, ids in data(batch_size=15).train_dataloader()]
    assert parts[0].batch_sampler.batch_size == 5  # which DeepSpeed reads
    with pytest.raises(StokerError, match="rank in shard"):
        data().train_dataloader(shard=(3, 3))


@pytest.mark.parametrize("bare", [True, False])
def test_pytorch_lightning_trains_and_resumes(data, tmp_path, bare):
    class Model(pytorch_lightning.LightningModule):
        training_step, configure_optimizers = Stranger.training_step, Stranger.configure_optimizers

        def __init__(self):
            super().__init__()
            self.layer, self.trained, self.reads_length, self.moved = torch.nn.Linear(3072, 10), [], False, 0

        def on_after_batch_transfer(self, batch, index):
            self.moved += 1
            return batch

    def trained(ckpt_path=None):
        model, saver = (
            Model(),
            pytorch_lightning.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=5, save_top_k=-1),
        )
        trainer = pytorch_lightning.Trainer(
            accelerator="cpu", max_epochs=3, logger=False, callbacks=[saver, DataWait()]
        )
        trainer.fit(model, data().train_dataloader() if bare else data(), ckpt_path=ckpt_path)
        assert model.moved == len(model.trained)
        return model.trained

    assert trained() == fit(data())
    assert trained(tmp_path / "step=5.ckpt") == fit(data())[5:]
