"""A stale or damaged cache is made again, and one that cannot be written slows a run but does not stop it."""

import errno
import fcntl
import io
import os
import shutil
import tarfile

import pytest
import torch
from PIL import Image

from scenes import write_coco
from stoker import CIFARDataModule, CocoDataModule, ImageNetDataModule, StokerError, pack
from stoker.stores.stamps import stamps
from support import joined, run_python, same, write_photos

SHUFFLE = "import numpy; from stoker.kernels.random import shuffle; shuffle(numpy.uint64(0), numpy.arange(3))"


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_kept_evaluation_pixels_follow_their_files(tmp_path):
    loader = ImageNetDataModule(write_photos(tmp_path, {"a": 1}), 8, dtype="uint8").train_eval_dataloader()
    assert joined(loader)[0].min() < 255
    Image.new("RGB", (9, 9), "white").save(tmp_path / "a/0_0.jpg")
    assert joined(loader)[0].min() == 255


def test_boxes_follow_an_image_that_is_overwritten_at_another_scale(tmp_path):
    def boxes(root):
        return [
            target["boxes"] for target in next(iter(CocoDataModule(root, 50, match=False).val_dataloader())).targets
        ]

    written = write_coco(tmp_path / "coco")
    file = written.root / "annotations/instances_val2017.json"
    file.write_text(file.read_text().replace('"height"', '"h"').replace('"width"', '"w"'))
    before = boxes(written.root)
    image = Image.open(written.root / "val2017/1_000.png")
    image.resize((2 * image.width, 2 * image.height)).save(written.root / "val2017/1_000.png")
    torch.testing.assert_close(boxes(written.root), [before[0] / 2, *before[1:]])


def test_an_archive_replaced_by_one_of_the_same_size_and_time_is_noticed(tmp_path):
    for label in (1, 2):
        files = {f"data_batch_{number}.bin": bytes([label]) + bytes(3072) for number in range(1, 6)}
        files |= {"test_batch.bin": bytes(3073), "batches.meta.txt": "\n".join("abcdefghij").encode()}
        with tarfile.open(tmp_path / "cifar-10-binary.tar", "w") as tar:
            for name, contents in files.items():
                info = tarfile.TarInfo(name)
                info.size = len(contents)
                tar.addfile(info, io.BytesIO(contents))
        os.utime(tmp_path / "cifar-10-binary.tar", (1e9, 1e9))
        assert joined(CIFARDataModule(tmp_path, download=False).train_dataloader())[1].tolist() == [label] * 5


def test_an_open_pack_stays_one_pack_or_is_an_error(tmp_path):
    def packed(name, counts, mode="raw"):
        source = tmp_path / f"{name} source"
        for split in ("train", "val"):
            write_photos(source / split, counts)
        return pack(ImageNetDataModule(source), tmp_path / name, mode)

    first, second = packed("first", {"a": 2, "b": 6}), packed("second", {"a": 6, "b": 3})
    expected = list(ImageNetDataModule(first, 16).val_dataloader())
    remade, overwritten = (
        ImageNetDataModule(shutil.copytree(first, tmp_path / name), 16, batch_size=2) for name in "xy"
    )
    for data in (remade, overwritten):
        list(data.train_dataloader())
    shutil.rmtree(remade.root)
    for data in (remade, overwritten):
        shutil.copytree(second, data.root, dirs_exist_ok=True)
    assert same([joined(remade.val_dataloader())], expected)
    with pytest.raises(StokerError, match="checksum"):
        list(overwritten.train_dataloader())
    for file in overwritten.root.iterdir():
        os.truncate(file, 0)
    with pytest.raises(StokerError, match="cut off"):
        list(overwritten.train_dataloader())


def test_damaged_indexes_are_made_again(tmp_path, own_cache):
    (write_photos(tmp_path / "photos", {"a": 3}) / "a/bad.jpg").touch()
    for contents in (None, b"", b"PK\x03\x04 nonsense"):
        for path in own_cache.rglob("*.npz") if contents is not None else ():
            path.write_bytes(contents)
        assert ImageNetDataModule(tmp_path / "photos", on_bad_image="skip").split_sizes == {"train": 3}
    assert len(list(own_cache.rglob("*.npz"))) == 2


def test_a_run_goes_on_without_a_writable_cache(tmp_path, own_cache, caplog):
    own_cache.touch()
    assert ImageNetDataModule(write_photos(tmp_path / "photos", {"a": 3})).split_sizes == {"train": 3}
    assert "STOKER_CACHE" in caplog.text
    assert "STOKER_CACHE" in run_python("-c", SHUFFLE).stderr


def test_locks_work_on_a_file_system_without_flock(tmp_path, own_cache, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    root = pack(ImageNetDataModule(write_photos(tmp_path / "photos", {"a": 3})), tmp_path / "pack")
    assert ImageNetDataModule(root).split_sizes == {"train": 3}


def test_damaged_kernels_are_compiled_again_and_each_kind_of_cpu_has_its_own(own_cache):
    run_python("-c", SHUFFLE)
    for pattern in ("*.nbi", "*.nbc"):
        for path in own_cache.rglob(pattern):
            path.write_bytes(b"")
        assert "Compiling" in run_python("-c", SHUFFLE).stderr
    assert run_python("-c", SHUFFLE).stderr == ""
    run_python("-c", SHUFFLE, env=os.environ | {"NUMBA_CPU_NAME": "generic"})
    assert len(list((own_cache / "kernels").iterdir())) == 2


def test_many_stamps_at_once_are_those_of_os_stat(tmp_path):
    paths = [tmp_path / f"é{number}" for number in range(20)]
    for number, path in enumerate(paths[1:]):
        path.write_bytes(bytes(number))
        os.utime(path, ns=(0, 10**18 + number))
    expected = [[each.st_size, each.st_mtime_ns, each.st_ctime_ns] for each in map(os.stat, paths[1:])]
    assert stamps(paths).tolist() == [[-1, 0, 0], *expected]
