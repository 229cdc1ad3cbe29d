import io
import pickle
import random
import subprocess
import sys
import threading
from itertools import islice

import numpy as np
import pytest
import torch
from lightning.pytorch import seed_everything

from stoker import CIFARDataModule, StokerError
from stoker.loading import streams
from stoker.transforms import AutoAugment, Cutout
from stoker.transforms.base import PixelTransform
from support import by_id, joined, same, write_cifar


@pytest.fixture
def data(cifar, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_PIXELS", 16 * 32 * 32)  # so that an epoch has several chunks

    def build(root=cifar.root, **options):
        return CIFARDataModule(root, **{"aug": [AutoAugment(), Cutout()], "batch_size": 8, "with_ids": True} | options)

    return build


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("stoker")]


def test_a_pass_has_every_sample_once_with_its_label(data, cifar):
    loader = data().train_dataloader()
    batches = list(loader)
    images, labels, ids = joined(batches)
    assert len(loader) == len(batches) == 13
    assert (images.dtype, labels.dtype, images.shape) == (torch.float32, torch.int64, (100, 3, 32, 32))
    assert sorted(ids.tolist()) == list(range(100)) != ids.tolist()
    assert torch.equal(labels, cifar.train_labels[ids])


def test_drop_last_is_for_training_only(data):
    dropping = data(drop_last=True, eval_batch_size=10)
    assert [len(batch[0]) for batch in dropping.train_dataloader()] == [8] * 12
    assert [len(batch[0]) for batch in dropping.test_dataloader()] == [10, 10, 3]


@pytest.mark.parametrize("options", [{"num_workers": 0}, {"num_workers": 5}, {"batch_size": 1}, {"batch_size": 4096}])
def test_a_samples_augmentation_does_not_depend_on_workers_or_batch_size(data, options):
    assert same([joined(data(**options).train_dataloader())], [joined(data().train_dataloader())])


def test_a_samples_augmentation_does_not_depend_on_the_split(data):
    images, _, ids = joined(data(val_size=30).train_dataloader())
    assert torch.equal(images, by_id(data().train_dataloader())[ids])


def test_the_order_and_draws_are_pinned(data, monkeypatch):
    """Checkpoints rely on them: a resumed epoch must go on in the order in which it began."""
    monkeypatch.setattr("stoker.transforms.operations.ROUNDING", 0.0)  # as beside Pillow 13.0
    images, _, ids = next(iter(data(aug=[AutoAugment()], dtype="uint8", seed=7).train_dataloader()))
    assert (ids.tolist(), images.sum().item()) == ([6, 13, 42, 37, 17, 14, 55, 27], 2749326)


def test_seeds_and_epochs_never_share_a_stream(data):
    passes = []
    for seed in (0, 1):
        loader = data(seed=seed).train_dataloader()
        passes += [joined(loader) for _ in range(2)]
    assert len({tuple(ids.tolist()) for _, _, ids in passes}) == 4
    assert len({by_id([batch])[0].numpy().tobytes() for batch in passes}) == 4


def test_no_seed_follows_seed_everything(data):
    built_before = data()
    seed_everything(5, verbose=False)
    assert same(built_before.train_dataloader(), data(seed=5).train_dataloader())


def test_a_completed_pass_moves_on_and_a_peek_does_not(data):
    loader, reference = data().train_dataloader(), data().train_dataloader()
    epochs = [list(reference) for _ in range(3)]
    next(iter(loader))
    assert same(islice(loader, len(loader)), epochs[0])
    assert same(loader, epochs[1])
    loader.set_epoch(0)
    assert same(loader, epochs[0])
    assert not same(epochs[0], epochs[1])


def test_a_new_loader_for_each_epoch_moves_on_too(data):
    module, reference = data(), data().train_dataloader()
    for _ in range(3):
        assert same(module.train_dataloader(), reference)


def test_evaluation_is_the_same_in_every_pass(data):
    loader = data().test_dataloader()
    assert same(loader, loader)


@pytest.mark.parametrize("steps", [0, 1, 5, 12, 13])
def test_a_saved_place_goes_on_with_the_next_unseen_batch(data, steps):
    reference, loader = data().train_dataloader(), data().train_dataloader()
    expected = [batch for _ in range(3) for batch in reference]
    seen = [*loader, *islice(loader, steps)]
    file = io.BytesIO()
    torch.save(loader.state_dict(), file)
    resumed = data(num_workers=1).train_dataloader()
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for epoch in range(resumed.epoch, 3):
        resumed.set_epoch(epoch)
        seen += resumed
    assert same(seen, expected)


def test_state_of_version_1_still_opens(data, cifar):
    state = {
        "dataset": "100 images, checksum 0f6f2a2d",
        "split": "100 train samples, checksum 71e7c202",
        "shuffle": True,
        "weights": None,
        "version": 1,
        "seed": 0,
        "global_batch_size": 8,
    }
    state["classes"] = cifar.classes
    data().load_state_dict(state | {"mid_epoch": True})
    loader = data().train_dataloader()
    loader.load_state_dict(state | {"epoch": 0, "step": 5})
    assert same(loader, list(data().train_dataloader())[5:])


def test_a_place_is_not_restored_into_other_data(data, tmp_path):
    loader = data().train_dataloader()
    next(iter(loader))
    state = loader.state_dict()
    renamed = write_cifar(tmp_path / "renamed", classes=list("abcdefghij"))
    changes = {
        "the dataset has": {"root": write_cifar(tmp_path / "other", seed=1).root},
        "the class map has changed. Label 0 is 'class 0'": {"root": renamed.root},
        "the split has": {"val_size": 10},
        "the seed has": {"seed": 1},
        "global batch size has": {"batch_size": 4},
    }
    for message, options in changes.items():
        with pytest.raises(StokerError, match=message):
            data(**options).train_dataloader().load_state_dict(state)
    with pytest.raises(StokerError, match="version 2"):
        loader.load_state_dict(state | {"version": 2})
    moved = data(write_cifar(tmp_path / "binary", version="binary").root).train_dataloader()
    moved.load_state_dict(state)
    assert len(list(moved)) == 12


def test_kept_batches_stay_as_they_were_and_stand_alone(data):
    loader = data().train_dataloader()
    kept = [(batch, [column.clone() for column in batch]) for batch in loader]
    for batch in loader:
        for column in batch:
            column.zero_()
    assert same(*zip(*kept, strict=True))
    assert kept[0][0][0].untyped_storage().nbytes() == 8 * 3 * 32 * 32 * 4
    assert sorted(joined(loader)[2].tolist()) == list(range(100))


@pytest.fixture
def _two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("_two_threads")
def test_global_generators_and_thread_settings_are_left_alone(data):
    def settings():
        in_new_thread = []
        thread = threading.Thread(target=lambda: in_new_thread.append(torch.get_num_threads()))
        thread.start()
        thread.join()
        generators = random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002
        return generators, torch.get_num_threads(), in_new_thread

    before = settings()
    list(data(val_size=10).train_dataloader())
    assert settings() == before


@pytest.mark.usefixtures("_two_threads")
def test_workers_start_no_thread_teams(data):
    teams = set()

    class Probe(PixelTransform):
        def apply(self, images, draws):
            teams.add(torch.get_num_threads())
            return images

    list(data(aug=Probe(), num_workers=2).train_dataloader())
    assert teams == {1}


def test_threads_start_at_the_first_batch_and_end_with_the_pass(data):
    loader = data(num_workers=2).train_dataloader()
    before = set(workers())
    batches = iter(loader)
    assert set(workers()) <= before
    next(batches)
    started = set(workers()) - before
    assert started
    del batches
    for thread in started:
        thread.join(10)
    unfinished = iter(loader)
    for _ in range(len(loader)):
        next(unfinished)
    assert set(workers()) <= before


def test_an_error_in_a_worker_reaches_the_caller(data):
    class Broken(PixelTransform):
        def apply(self, images, draws):
            raise KeyError("from the worker")

    with pytest.raises(KeyError, match="from the worker"):
        list(data(aug=Broken()).train_dataloader())


def test_batches_go_to_a_named_device(data):
    assert {column.device.type for column in next(iter(data().train_dataloader(device="meta")))} == {"meta"}


def test_the_datamodule_survives_pickling(data):
    module = data()
    list(module.train_dataloader())
    copy = pickle.loads(pickle.dumps(module))
    assert same(copy.train_dataloader(), module.train_dataloader())


@pytest.mark.slow
def test_a_pass_that_is_left_open_prints_nothing_at_exit():
    program = """
import numpy, concurrent.futures.thread, stoker
batches = iter(stoker.ArrayDataModule(numpy.zeros((5000, 32, 32, 3), "uint8"), num_workers=2).train_dataloader())
next(batches)
numpy.kept = batches, concurrent.futures.thread  # so that it outlives the modules' contents
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "Exception ignored" not in ended.stderr
