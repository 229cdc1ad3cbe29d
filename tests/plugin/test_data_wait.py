"""The clock is a made-up one that only the loader and the model move."""

import csv
from types import SimpleNamespace

import pytest
import torch

from stoker import ImageNetDataModule, pack
from stoker.callbacks import DataWait, data_wait
from stoker.loading import loader, streams
from strangers import Stranger
from support import TINY, quiet_trainer, write_photos


@pytest.fixture
def fit(monkeypatch, caplog):
    """Every step takes a second, and every batch `wait` seconds."""
    clock = SimpleNamespace(now=0.0, wait=0.0)
    for module in (data_wait, loader):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(data_wait.joblib, "cpu_count", lambda: 4)

    def slowed(batches):
        for batch in batches:
            clock.now += clock.wait
            yield batch

    batches = streams.BatchStream.batches
    monkeypatch.setattr(streams.BatchStream, "batches", lambda *arguments: slowed(batches(*arguments)))

    class Model(Stranger):
        def on_before_backward(self, loss):
            clock.now += 1

        def on_validation_batch_end(self, *_):
            clock.now += 100

    class SlowList(list):
        def __iter__(self):
            return slowed(super().__iter__())

    def run(data, wait):
        clock.wait, callback = wait, DataWait()
        caplog.clear()
        quiet_trainer(
            max_epochs=3,
            callbacks=[callback],
            enable_checkpointing=False,
            val_check_interval=2 if hasattr(data, "root") else None,
        ).fit(Model(), SlowList(data) if isinstance(data, list) else data)
        return callback, [line for line in caplog.messages if "waits" in line]

    return run


def test_the_share_and_the_advice(fit, tmp_path):
    root = write_photos(tmp_path / "photos", {"a": 12, "b": 12})

    def data(root, **options):
        return ImageNetDataModule(root, 32, batch_size=4, val_size=4, with_ids=True, **options)

    callback, advice = fit(data(root, num_workers=1), 0.05)
    assert (callback.wait_share, callback.images_per_second, advice) == (
        pytest.approx(1 / 21),
        pytest.approx(4 / 1.05),
        [],
    )
    for each, expected in [
        (data(root, num_workers=1), "75% of the time. Set data.num_workers=4"),
        (data(root), "stoker pack"),
        (data(pack(data(root), tmp_path / "pack")), "pack.mode=jpeg"),
    ]:
        (line,) = fit(each, 3)[1]
        assert expected in line


def test_any_other_loader_is_measured_too(fit):
    callback, (line,) = fit([(torch.zeros(5, 3, 32, 32), torch.zeros(5).long(), torch.arange(5))] * 6, 1)
    assert (callback.wait_share, callback.images_per_second) == (0.5, 2.5)
    assert "more workers" in line


def test_it_is_on_by_default_in_train_py(stoker):
    with (stoker("train", *TINY) / "logs/version_0/metrics.csv").open() as log:
        row, *_ = [row for row in csv.DictReader(log) if row["data/wait_share"]]
    assert 0 <= float(row["data/wait_share"]) <= 1 < float(row["data/images_per_second"])
    assert "data/" not in (stoker("train", *TINY, "data_wait=null") / "logs/version_0/metrics.csv").read_text()
