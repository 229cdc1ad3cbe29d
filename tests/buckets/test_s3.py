"""Against a real S3 server: folders, profiles, writing packs, checkpoints, and two nodes that share only the bucket."""

import io
import os
import shutil
import threading

import pytest
import torch

from downloads import write_parquet, write_table, write_webdataset, write_yolo
from servers import KEY, SECRET, Minio
from stoker import DetectionDataModule, ImageDataModule, StokerError, pack
from stoker.stores.objects.paths import ObjectPath
from stoker.stores.packs import writer
from support import TRAIN, free_port, metrics_of, run_together, same, weights_of, write_photos

pytestmark = pytest.mark.skipif(
    not shutil.which("minio"),
    reason="needs MinIO on PATH: `micromamba create -p FOLDER -c conda-forge minio-server`, or run .ci/run",
)


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("minio"))
    yield server
    server.stop()


@pytest.fixture(autouse=True)
def _only_dummy_keys(minio, monkeypatch, tmp_path):
    """No request may go to a real endpoint, or look for a machine's keys."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (minio.variables | {"HOME": str(tmp_path / "home")}).items():
        monkeypatch.setenv(name, value)


def opened(root, **options):
    return ImageDataModule(root, **{"image_size": 24, "batch_size": 4, "dtype": "uint8", "train_cache_gb": 0} | options)


def write_splits(root):
    write_photos(root / "wrapper/train", {"a b": 5, "a": 4, "ü#%": 3})
    write_photos(root / "wrapper/val", {"a": 2, "ü#%": 2})
    return root


@pytest.mark.parametrize(
    ("write", "inside"),
    [
        (write_splits, ""),
        (write_table, "/"),
        (write_parquet, ""),
        (write_parquet, "/data/train-*"),
        (write_webdataset, ""),
    ],
)
def test_listed_datasets_equal_the_local_ones(minio, tmp_path, write, inside):
    root = write(tmp_path / "set")
    remote, local = opened(minio.upload(root) + inside), opened(f"{root}{inside}")
    assert (remote.split_sizes, remote.class_names) == (local.split_sizes, local.class_names)
    assert same(remote.train_dataloader(), local.train_dataloader())
    assert remote.state_dict()["dataset"] == local.state_dict()["dataset"]


def test_changes_to_a_folder_are_noticed(minio, tmp_path):
    url = minio.upload(write_photos(tmp_path / "set", {"a": 3, "b": 3}))
    loader = opened(url).train_dataloader()
    minio.store.put(url.removeprefix("s3://bucket/") + "/a/0_1.jpg", (tmp_path / "set/b/1_0.jpg").read_bytes())
    with pytest.raises(StokerError, match=r"a/0_1\.jpg has changed|0_1\.jpg \(416"):
        list(loader)
    minio.upload(write_photos(tmp_path / "set", {"a": 3, "b": 4}))
    assert opened(url).split_sizes == {"train": 7}


def test_what_is_not_there_or_not_allowed_is_named(minio, tmp_path):
    url = minio.upload(write_yolo(tmp_path / "set", 4))
    for make, message in [
        (lambda: opened("s3://bucket/nothing"), "nothing at s3://bucket/nothing"),
        (lambda: opened(url), "YOLO export"),
        (lambda: DetectionDataModule(url), "stoker pack"),
        (lambda: opened(url, storage_options={"key": KEY, "secret": "wrong"}), r"refuses s3://bucket/.*403"),
        (lambda: opened(url, storage_options={"regoin": "x"}), "regoin"),
    ]:
        with pytest.raises(StokerError, match=message):
            make().setup("fit")


def test_a_profile_gives_the_keys_and_the_endpoint(minio, tmp_path, monkeypatch):
    url = minio.upload(write_photos(tmp_path / "set", {"a": 1, "b": 1}))
    (tmp_path / "home/.aws").mkdir(parents=True)
    profile = f"endpoint_url = {minio.endpoint}\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    (tmp_path / "home/.aws/config").write_text(f"[profile lab]\n{profile}")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert opened(url, storage_options={"profile": "lab"}).split_sizes == {"train": 2}
    with pytest.raises(StokerError, match="could not be found"):
        opened(url, storage_options={"profile": "other"}).setup()


def test_a_pack_is_written_shard_by_shard_and_goes_on_after_a_stop(minio, tmp_path, monkeypatch):
    local, url = opened(write_photos(tmp_path / "set", {"a": 9, "b": 9})), "s3://bucket/packs/first"
    monkeypatch.setattr(writer, "SHARD_BYTES", 4000)
    sent, upload = [], ObjectPath.upload

    def upload_until_stopped(path, contents):
        if path.name == "00002.shard" and path.name not in sent:
            sent.append(path.name)
            raise KeyboardInterrupt
        assert len(list(contents.parent.glob("*.shard"))) <= 1
        sent.append(path.name)
        upload(path, contents)

    monkeypatch.setattr(ObjectPath, "upload", upload_until_stopped)
    with pytest.raises(KeyboardInterrupt):
        pack(local, url)
    with pytest.raises(StokerError, match="not finished"):
        opened(url).setup()
    assert pack(local, url) == pack(local, url) == url
    assert sent.count("00000.shard") == sent.count("pack.json") == 1
    assert same(opened(url).train_dataloader(), local.train_dataloader())
    with pytest.raises(StokerError, match="not empty"):
        pack(local, "s3://bucket/packs")
    again = pack(opened(minio.upload(tmp_path / "set")), tmp_path / "from the bucket")
    assert same(opened(again).train_dataloader(), opened(url).train_dataloader())


def test_a_restart_loses_nothing(minio, tmp_path):
    root = write_webdataset(tmp_path / "set")
    loader = opened(minio.upload(root)).train_dataloader()
    minio.stop()
    (restart := threading.Thread(target=minio.start)).start()
    assert same(loader, opened(root).train_dataloader())
    restart.join()


RUN = ("data=images", "data.image_size=32", "data.val_size=6", "data.global_batch_size=4", "data.shuffle=blocks")
RUN += ("model=resnet9_small", "model.width=2", "trainer.max_epochs=2")


def test_keys_reach_no_output_and_a_used_folder_is_set_aside(minio, stoker, tmp_path, monkeypatch, capsys):
    url = minio.upload(write_photos(tmp_path / "set", {"a": 9, "b": 9}))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/keys.yaml").write_text(
        f"# @package _global_\ndata:\n  storage_options:\n    key: {KEY}\n    secret: {SECRET}\n"
    )
    options = (*RUN, f"data.root={url}", "checkpoint.folder=s3://bucket/runs/a")
    stoker("train", "--config-dir=mine", "experiment=keys", *options)
    run = stoker("train", *options, f"+data.storage_options.secret={SECRET}")
    stoker("train", "-m", *options, f"+data.storage_options.secret={SECRET}", "seed=1,2", "trainer.max_epochs=1")
    folders = ("0/", "1/", "", "earlier_1/")
    assert minio.keys("runs/a") == sorted(f"{folder}{name}.ckpt" for folder in folders for name in ("best", "last"))
    written = [
        path.read_bytes() for top in ("outputs", "multirun") for path in (tmp_path / top).rglob("*") if path.is_file()
    ]
    written += [bytes(minio.store.get("runs/a/last.ckpt").bytes()), "".join(capsys.readouterr()).encode()]
    assert not any(SECRET.encode() in each for each in written)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    scored = stoker("train", "mode=validate", "ckpt_path=s3://bucket/runs/a/best.ckpt", f"data.root={url}")
    assert metrics_of(scored) == metrics_of(run)


@pytest.mark.slow
def test_two_nodes_that_share_only_the_bucket_resume_exactly(minio, stoker, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    photos = write_photos(tmp_path / "set", {"a": 15, "b": 15})
    url = pack(opened(photos), "s3://bucket/packs/nodes")
    unbroken = stoker("train", *RUN, f"data.root={photos}", "strategy=ddp_cpu")
    command = (TRAIN, *RUN, f"data.root={url}", "strategy=ddp_cpu", "trainer.num_nodes=2", "trainer.devices=1")
    command += ("checkpoint.folder=s3://bucket/runs/b", "ckpt_path=auto", "checkpoint.every_n_steps=2")
    command += ("+trainer.callbacks.signal._target_=strangers.Signal",)

    def attempt(name, of_second=None, **variables):
        nodes, meeting = [], {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
        for node in range(2):
            home = tmp_path / f"{name}-{node}"
            shutil.copytree(f"{os.environ['STOKER_CACHE']}/kernels", home / "kernels")
            own = {"NODE_RANK": node, "STOKER_CACHE": home, **variables} | (of_second or {} if node else {})
            nodes.append(((*command, f"hydra.run.dir={home}/run"), meeting | own))
        return run_together(*nodes, cwd=tmp_path)

    statuses, output = attempt("refused", {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert 0 not in statuses, output
    assert "refuses s3://bucket/" in output
    statuses, output = attempt("killed", SIGNAL_AT="SIGKILL 3 1")
    assert 0 not in statuses, output
    statuses, output = attempt("resumed", SIGNAL_AT="SIGKILL 1 1")  # which only a run from nothing would meet
    assert statuses == [0, 0], output
    last = torch.load(io.BytesIO(minio.store.get("runs/b/last.ckpt").bytes()), weights_only=True)
    torch.testing.assert_close(last["state_dict"], weights_of(unbroken), atol=0, rtol=0)
