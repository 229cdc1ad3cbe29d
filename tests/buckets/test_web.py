"""Ranged reads and their faults, against a small web server."""

import pickle
import random
import sqlite3
import threading
import time
from itertools import islice

import pytest
from PIL import ImageOps

from downloads import photo, write_arrow, write_box_parquet, write_files, write_parquet, write_tar, write_webdataset
from scenes import write_masks
from servers import WebServer
from stoker import DetectionDataModule, ImageDataModule, SegmentationDataModule, StokerError, check, pack, preview
from stoker.stores.objects import connection
from stoker.stores.objects.disk_cache import DiskCache
from stoker.transforms import PerSample
from support import joined, run_together, same

PATTERN = "tars/pets-train-{0000..0001}.tar"


def opened(root, **options):
    defaults = {"image_size": 24, "batch_size": 4, "dtype": "uint8", "train_cache_gb": 0, "with_ids": True}
    return ImageDataModule(root, **defaults | options)


def trained(root, **options):
    return opened(root, **options).train_dataloader()


@pytest.fixture
def server(tmp_path):
    """With tars, and a pack of images that lie too far apart to share a request."""
    write_webdataset(tmp_path / "tars")
    for sample in range(48):
        (folder := tmp_path / f"photos/{sample // 16}").mkdir(parents=True, exist_ok=True)
        (folder / f"{sample}.jpg").write_bytes(photo(sample, 256))
    pack(opened(tmp_path / "photos"), tmp_path / "pack")
    server = WebServer(tmp_path)
    yield server
    server.stop()


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("pack", str),
        ("raw", lambda root: pack(opened(root / "photos"), root / "raw", "raw", 40)),
        (PATTERN, str),
        ("tars/pets-train-0001.tar", str),
        ("data/train-{00000..00001}-of-00002.parquet", write_parquet),
        ("data/train-00000-of-00002.parquet", lambda root: write_parquet(root, compression="snappy", side=300)),
        ("data/train-00000-of-00002.parquet", lambda root: write_parquet(root, compression="zstd")),
        ("saved/train/data-{00000..00001}-of-00002.arrow", write_arrow),
    ],
)
def test_batches_equal_the_local_ones(server, tmp_path, name, write):
    write(tmp_path)
    for options in ({}, {"shuffle": "blocks", "block_size": 2}, {"aug": PerSample(ImageOps.mirror), "num_workers": 1}):
        remote, local = opened(f"{server.url}/{name}", **options), opened(tmp_path / name, **options)
        assert same(remote.train_dataloader(shard=(1, 2)), local.train_dataloader(shard=(1, 2)))
    assert same(pickle.loads(pickle.dumps(opened(remote.root))).train_eval_dataloader(), local.train_eval_dataloader())
    assert check(remote).to_json() == check(local).to_json()
    assert preview(opened(remote.root), samples=2, epochs=1) == preview(opened(local.root), samples=2, epochs=1)


def test_boxes_and_masks(server, tmp_path):
    file = next(write_box_parquet(tmp_path / "boxes").rglob("*.parquet")).relative_to(tmp_path)
    pack(SegmentationDataModule(write_masks(tmp_path / "masks")), tmp_path / "packed masks")
    for module, name in ((DetectionDataModule, file), (SegmentationDataModule, "packed masks")):
        remote, local = (module(f"{home}/{name}", 64).train_dataloader() for home in (server.url, tmp_path))
        assert same(([images] for images, _ in remote), ([images] for images, _ in local))


def test_a_run_that_began_on_disk_resumes_from_the_server(server, tmp_path):
    first = trained(tmp_path / "pack", shuffle="blocks")
    batches = iter(first)
    list(islice(batches, 5))
    resumed = trained(f"{server.url}/pack", shuffle="blocks")
    resumed.load_state_dict(first.state_dict())
    assert same(resumed, batches)
    with pytest.raises(StokerError, match="shuffling by blocks has changed"):
        trained(f"{server.url}/pack").load_state_dict(first.state_dict())


@pytest.mark.parametrize("name", ["pack", PATTERN])
def test_throttling_time_outs_and_cut_connections_are_retried(server, tmp_path, name):
    draws = random.Random(0)
    faults = [503, 429, 500, "cut", "stall"]
    server.fault = lambda number, _: faults[number // 2 % 5] if number % 2 and draws.random() < 0.8 else None
    remote = trained(f"{server.url}/{name}", storage_options={"timeout": 0.2})
    assert same(remote, trained(tmp_path / name))


def test_a_restarted_server_is_waited_for(server, tmp_path):
    loader, restarted = trained(f"{server.url}/pack"), []
    server.stop()
    threading.Timer(0.5, lambda: restarted.append(WebServer(tmp_path, server.server_port))).start()
    assert same(loader, trained(tmp_path / "pack"))
    restarted[0].stop()


def test_what_cannot_succeed_is_an_error_that_names_the_object(server, tmp_path):
    shard, tar = tmp_path / "pack/00000.shard", tmp_path / "tars/pets-train-0001.tar"
    options = {"storage_options": {"patience": 0.3}}
    packed, tars = trained(f"{server.url}/pack", **options), trained(f"{server.url}/{PATTERN}", **options)

    def assert_fails(loader, message):
        with pytest.raises(StokerError, match=message):
            list(loader)

    for status, message in ((403, r"refuses .*00000\.shard \(403"), (503, r"Cannot reach .*00000\.shard after")):
        server.fault = lambda *_, status=status: status
        assert_fails(packed, message)
    server.fault = lambda *_: None
    shard.write_bytes(shard.read_bytes()[::-1])
    assert_fails(packed, r"00000\.shard has changed")
    write_tar(tar, [("0.jpg", photo(0, 200))] * 9)
    assert_fails(tars, r"0001\.tar has changed")
    for file, loader in ((shard, packed), (tar, tars)):
        file.unlink()
        assert_fails(loader, f"There is no .*{file.name}")


def test_retries_end_with_a_pass_that_has_failed(server):
    loader = trained(f"{server.url}/{PATTERN}", shuffle=False)
    server.fault = lambda _, name: 403 if name.endswith("0.tar") else 503
    with pytest.raises(StokerError, match="403"):
        list(loader)
    time.sleep(0.5)
    made = len(server.requests)
    time.sleep(0.5)
    assert len(server.requests) == made


def test_wrong_roots_are_explained(server, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PATIENCE", 0)
    (tmp_path / "pack/index.npz").write_bytes(b"other")
    for root, message in [
        (f"{server.url}/photos", "cannot be listed"),
        (f"{server.url}/tars/pets-train-{{0000..0002}}.tar", r"There is no .*0002\.tar"),
        (f"{server.url}/pack", "does not match its checksum"),
        ("ftp://127.0.0.1/pack", "A URL starts with"),
    ]:
        monkeypatch.setenv("STOKER_CACHE", str(tmp_path / "cache"))
        with pytest.raises(StokerError, match=message):
            trained(root)
    server.has_ranges = False
    with pytest.raises(StokerError, match="cannot send a part"):
        trained(f"{server.url}/{PATTERN}")
    server.stop()
    with pytest.raises(StokerError, match="Cannot reach"):
        trained(f"{server.url}/{PATTERN}")


def test_an_index_is_fetched_once_and_a_changed_shard_is_noticed(server, tmp_path):
    for _ in range(2):
        trained(f"{server.url}/pack")
    assert server.ranges[".npz"] == 1
    assert opened(f"{server.url}/{PATTERN}").split_sizes == {"train": 23}
    write_webdataset(tmp_path / "tars", samples=range(9))
    assert opened(f"{server.url}/{PATTERN}").split_sizes == {"train": 9}


def test_pixels_that_are_kept_are_not_fetched_again(server):
    data = opened(f"{server.url}/pack", train_cache_gb=1, val_size=8)
    loaders = data.train_dataloader(), data.val_dataloader()
    counts = [len(list(loader)) and server.ranges[".shard"] for loader in loaders * 2]
    assert 0 < counts[0] < counts[1] == counts[3]


def test_blocks_take_fewer_requests_on_any_number_of_ranks(server):
    def requests(ranks, **options):
        before = server.ranges[".shard"]
        data = opened(f"{server.url}/pack", global_batch_size=4, **options)
        assert sum(len(joined(data.train_dataloader(shard=(rank, ranks)))[0]) for rank in range(ranks)) == 48
        return server.ranges[".shard"] - before

    assert requests(4) > 30
    assert max(requests(ranks, shuffle="blocks", block_size=6) for ranks in (1, 2, 4)) <= 48 / 6 + 1


@pytest.mark.parametrize("name", ["pack", PATTERN])
def test_the_disk_cache_spares_requests_and_survives_damage(server, tmp_path, name, caplog):
    def requests_of_a_run():
        loader = trained(f"{server.url}/{name}", disk_cache=tmp_path / "kept")
        before = server.ranges.total()
        assert same(loader, trained(tmp_path / name))
        return server.ranges.total() - before

    assert requests_of_a_run() > 0 == requests_of_a_run()
    with sqlite3.connect(tmp_path / "kept/fetched.sqlite") as database:
        database.execute("UPDATE parts SET contents = zeroblob(length(contents)) WHERE rowid = 3")
    assert requests_of_a_run() == 1
    (tmp_path / "kept").rename(tmp_path / "old")
    write_files(tmp_path, ["kept/fetched.sqlite"])
    assert requests_of_a_run() > 0
    assert "Going on without" in caplog.text


FILLING = """
import os, sys
from stoker.stores.objects.disk_cache import DiskCache
from pathlib import Path
cache = DiskCache(Path("kept"), 3e6)
for number in range(200):
    cache.put({b"%d" % number: memoryview(bytes([number]) * 50_000)})
    if number == int(sys.argv[1]):
        os.kill(os.getpid(), 9)
"""


def test_the_disk_cache_keeps_to_its_size_under_several_jobs_and_a_kill(tmp_path):
    statuses, output = run_together(*((("-c", FILLING, last), {}) for last in (20, 30, -1)), cwd=tmp_path)
    assert sorted(statuses) == [-9, -9, 0], output
    found = DiskCache(tmp_path / "kept", 3e6).get([b"%d" % number for number in range(200)])
    assert 40 < len(found) <= 60
    assert all(contents == bytes([int(key)]) * 50_000 for key, contents in found.items())
    assert (tmp_path / "kept/fetched.sqlite").stat().st_size <= 3e6


def test_a_checkpoint_holds_no_secret_and_fetches_nothing(server, stoker, tmp_path, capsys):
    root = f'data.root="{server.url.replace("//", "//me:hunter2@")}/pack?signature=hunter3"'
    options = ("data=images", root, "data.image_size=32", "data.val_size=8", "model=resnet9_small")
    header = "+data.storage_options={client_options:{default_headers:{Authorization:hunter4}}}"
    run = stoker("train", *options, header, "trainer.max_epochs=1", f"data.disk_cache={tmp_path}/kept")
    assert server.queries == {"signature=hunter3"}
    assert not [path for path in run.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()]
    assert "hunter" not in "".join(capsys.readouterr())
    made = len(server.requests)
    with pytest.raises(SystemExit, match="Give root again"):
        stoker("train", "mode=validate", f"ckpt_path={run}/checkpoints/last.ckpt")
    assert len(server.requests) == made
