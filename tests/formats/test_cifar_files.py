import gzip
import os
import pickle
import shutil

import numpy as np
import pytest
import torch
import torchvision

from stoker import CIFARDataModule, StokerError
from stoker.formats.cifar.pickles import load_record
from support import LAYOUTS, archive_of, joined, write_cifar


def read(root, name="cifar10"):
    data = CIFARDataModule(root, name, dtype="uint8", download=False)
    data.prepare_data()
    data.setup("fit")
    return data


def assert_holds(data, written):
    assert data.class_names == written.classes
    images, labels = joined(data.train_eval_dataloader())
    assert torch.equal(images, written.train)
    assert torch.equal(labels, written.train_labels)
    images, labels = joined(data.test_dataloader())
    assert torch.equal(images, written.test)
    assert torch.equal(labels, written.test_labels)


@pytest.mark.parametrize(("name", "version"), LAYOUTS)
@pytest.mark.parametrize("form", ["parent", "folder", "renamed", "nested", "archive", "archive itself", "plain tar"])
def test_every_version_is_read_in_every_form(tmp_path, name, version, form):
    written = write_cifar(tmp_path / "source", name, version)
    root, stem = tmp_path / "données (1)", f"cifar-{name.removeprefix('cifar')}-{version}"
    root.mkdir()
    if form == "parent":
        root = written.root
    elif form == "folder":
        root = written.folder
    elif form == "renamed":
        root = written.folder.rename(tmp_path / "mine")
    elif form == "nested":
        written.root.rename(root / stem)
    elif form == "plain tar":
        (root / f"{stem}.tar").write_bytes(gzip.decompress(archive_of(written.folder)))
    else:
        (root / f"{stem}.tar.gz").write_bytes(archive_of(written.folder))
        root = root / f"{stem}.tar.gz" if form == "archive itself" else root
    before = sorted(tmp_path.rglob("*"))
    assert_holds(read(root, name), written)
    assert sorted(tmp_path.rglob("*")) == before


def test_pixels_and_labels_are_those_that_torchvision_reads(cifar, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    reference = torchvision.datasets.CIFAR10(cifar.root)
    images, labels = joined(read(cifar.root).train_eval_dataloader())
    assert np.array_equal(images.permute(0, 2, 3, 1), reference.data)
    assert labels.tolist() == reference.targets


def test_a_replaced_archive_is_noticed(tmp_path):
    archive = tmp_path / "cifar-10-python.tar.gz"
    for seed in (1, 2):
        written = write_cifar(tmp_path / f"source{seed}", seed=seed)
        archive.write_bytes(archive_of(written.folder))
        assert_holds(read(tmp_path), written)


def test_a_half_extracted_folder_gives_way_to_its_archive(tmp_path):
    written = write_cifar(tmp_path)
    (tmp_path / "cifar-10-python.tar.gz").write_bytes(archive_of(written.folder))
    (written.folder / "data_batch_2").unlink()
    assert_holds(read(tmp_path), written)


def test_class_names_as_windows_saves_them(tmp_path):
    written = write_cifar(tmp_path, version="binary")
    (written.folder / "batches.meta.txt").write_bytes(b"\xef\xbb\xbf" + " \r\n".join(written.classes).encode())
    assert read(tmp_path).class_names == written.classes


def test_samples_map_to_their_files(cifar, tmp_path):
    assert read(cifar.root).file_name(3, "test") == "103.png"
    assert read(write_cifar(tmp_path, version="binary").root).file_name(21) == "data_batch_2.bin#1"


@pytest.mark.parametrize("protocol", range(6))
def test_pickles_of_every_protocol_are_read(tmp_path, protocol):
    pixels = np.asfortranarray(np.arange(12, dtype=np.uint8).reshape(3, 4))
    record = {
        b"data": pixels,
        "labels": [np.int64(3), 4],
        "wide": np.array([1, 2], ">i4"),
        "names": np.array(["a", "bé"]),
    }
    (tmp_path / "file").write_bytes(pickle.dumps(record, protocol))
    loaded = load_record(tmp_path / "file")
    assert np.array_equal(loaded["data"], pixels)
    assert (loaded["labels"], loaded["wide"].tolist(), loaded["names"]) == ([3, 4], [1, 2], ["a", "bé"])


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    written = write_cifar(tmp_path)
    (written.folder / "data_batch_1").write_bytes(pickle.dumps({"data": MakesAFolder()}))
    with pytest.raises(StokerError, match=r"data_batch_1.*mkdir, and only arrays"):
        read(tmp_path)
    assert not (tmp_path / "made").exists()


ROWS = np.zeros((2, 3072), np.uint8)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "cut off"),
        (b"<html>Not found</html>", "not a CIFAR file"),
        (pickle.dumps({"data": ROWS, "labels": [0, 1]})[:3000], "cut off"),
        (pickle.dumps([1, 2]), "not a CIFAR file"),
        (pickle.dumps({"data": ROWS, "fine_labels": [0, 1]}), "no 'labels' entry"),
        (pickle.dumps({"data": ROWS, "labels": [0]}), "1 int64 labels for 2 images"),
        (pickle.dumps({"data": ROWS, "labels": [0, 10]}), "image 1 has label 10"),
        (pickle.dumps({"data": ROWS / 255, "labels": [0, 1]}), "float64"),
        (pickle.dumps({"data": ROWS[:, :100], "labels": [0, 1]}), "rows of 3072"),
        (pickle.dumps({"data": ROWS.astype(object), "labels": [0, 1]}), "array of object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, contents, cause):
    written = write_cifar(tmp_path)
    (written.folder / "data_batch_3").write_bytes(contents)
    with pytest.raises(StokerError, match=rf"(?s)data_batch_3.*{cause}.*Restore it"):
        read(tmp_path)


def test_a_cut_off_binary_file_is_named(tmp_path):
    written = write_cifar(tmp_path, version="binary")
    os.truncate(written.folder / "test_batch.bin", 5000)
    with pytest.raises(StokerError, match=r"test_batch.bin.*not a whole number"):
        read(tmp_path)


def test_a_missing_file_is_named_before_training_starts(tmp_path):
    (write_cifar(tmp_path).folder / "test_batch").unlink()
    with pytest.raises(StokerError, match=r"test_batch: No such file"):
        read(tmp_path)


@pytest.mark.parametrize("damage", ["cut off", "one byte changed", "a web page"])
def test_a_damaged_archive_is_named(cifar, tmp_path, damage):
    contents = bytearray(archive_of(cifar.folder))
    contents[len(contents) // 2] ^= damage == "one byte changed"
    contents = {"cut off": contents[:-5000], "a web page": b"<html>"}.get(damage, contents)
    (tmp_path / "cifar-10-python.tar.gz").write_bytes(contents)
    with pytest.raises(StokerError, match=r"cifar-10-python.tar.gz is cut off or damaged"):
        read(tmp_path)


def test_one_dataset_is_never_taken_for_another(cifar, tmp_path):
    with pytest.raises(StokerError, match="no cifar100"):
        read(cifar.folder, "cifar100")
    (tmp_path / "other.tar.gz").write_bytes(archive_of(cifar.folder))
    with pytest.raises(StokerError, match="does not hold the files of cifar100"):
        read(tmp_path / "other.tar.gz", "cifar100")
    read(tmp_path / "demo", "demo")
    with pytest.raises(StokerError, match="no cifar10 "):
        read(tmp_path / "demo")


def test_the_default_root_is_stoker_data(cifar, tmp_path, monkeypatch):
    shutil.copytree(cifar.root, tmp_path / "sets")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("STOKER_DATA", "~/sets")
    assert_holds(read(None), cifar)


def test_demo_data_is_balanced_and_normalised(tmp_path):
    images, labels = joined(CIFARDataModule(tmp_path, "demo").train_eval_dataloader())
    assert labels.bincount().tolist() == [400] * 10
    assert images.mean().item() == pytest.approx(0, abs=0.05)
    assert images.std().item() == pytest.approx(1, abs=0.1)
