"""What is handed to the client, checked without a request; and the order of `shuffle=blocks`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import ImageDataModule, StokerError
from stoker.loading.order import Order
from stoker.secrets import redacted
from stoker.stores import array_files
from stoker.stores.objects.clients import client_settings


def test_fsspecs_names_are_understood_and_no_keys_leave_the_client_to_find_them(monkeypatch, tmp_path):
    for name in ("AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    usual = client_settings("s3://bucket", {}, 30)
    assert set(usual) == {"client_options", "retry_config"}
    options = {"key": "a", "secret": "b", "anon": False, "client_kwargs": {"region_name": "c", "endpoint_url": "d"}}
    expected = {"access_key_id": "a", "secret_access_key": "b", "skip_signature": False, "region": "c", "endpoint": "d"}
    assert client_settings("s3://bucket", options, 30) == usual | expected
    assert client_settings("az://box", {"account_name": "a"}, 30) == usual | {"account_name": "a"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "+data.storage_options={key:a/b+c,region:x,secret:'d,e'}",
            "+data.storage_options={key:'***',region:x,secret:'***'}",
        ),
        (
            " storage_options:\n   sas_token: a=b&c\n class_token: x",
            " storage_options:\n   sas_token: '***'\n class_token: x",
        ),
        ("storage_options.secret=${oc.env:MINE}",) * 2,
    ],
)
def test_keys_are_starred(text, expected):
    assert redacted(text) == expected


@pytest.mark.parametrize(
    "options",
    [{"block_size": 8}, {"shuffle": "blocks", "weights": "balanced"}, {"disk_cache_gb": 1}, {"disk_cache": "kept"}],
)
def test_options_that_nothing_would_read_are_refused(options):
    with pytest.raises(StokerError, match=list(options)[-1]):
        ImageDataModule("photos", **options)


def in_blocks(count, size):
    return Order(ids=np.arange(count), name="train", seed=0, length=count, training=True, shuffle=True, block_size=size)


@given(st.integers(1, 500), st.integers(2, 20), st.integers(1, 40), st.integers(0, 3))
def test_blocks_give_each_sample_once_with_its_usual_draws(count, size, batch_size, epoch):
    ids, keys = in_blocks(count, size).samples(epoch, batch_size)
    usual_ids, usual_keys = in_blocks(count, None).samples(epoch)
    assert sorted(ids) == list(range(count))
    assert np.array_equal(keys[ids.argsort()], usual_keys[usual_ids.argsort()])


def test_a_batch_of_blocks_has_as_many_classes_as_a_shuffled_one():
    def classes_in_a_batch(size):
        batches = in_blocks(256_000, size).samples(0, 256)[0].reshape(-1, 256) // 1000  # sorted by class
        return np.mean([len(set(batch)) for batch in batches.tolist()])

    assert classes_in_a_batch(16) == pytest.approx(classes_in_a_batch(None), rel=0.02)


def test_the_order_of_blocks_is_pinned():
    assert in_blocks(14, 3).samples(1, 2)[0].tolist() == [13, 10, 0, 11, 1, 12, 2, 5, 3, 6, 4, 7, 8, 9]


def test_large_arrays_are_mapped_and_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(array_files, "MAPPED_BYTES", 1000)
    arrays, path = {"ü": np.arange(999), "long name": np.ones((30, 31)).T, "small": np.array(3)}, tmp_path / "a.npz"
    array_files.write_arrays(path, arrays)
    for found in (dict(np.load(path)), mapped := array_files.read_arrays(path)):
        np.testing.assert_equal(found, arrays)
    assert not mapped["ü"].flags.owndata
    assert mapped["ü"].flags.aligned
    path.write_bytes(path.read_bytes().replace((500).to_bytes(8, "little"), bytes(8)))
    with pytest.raises(ValueError, match="checksum"):
        array_files.read_arrays(path)
