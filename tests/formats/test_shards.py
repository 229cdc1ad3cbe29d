"""Parquet, Arrow and WebDataset shards are read in place, with the pixels and labels that their own libraries give."""

import json
import os
import sys
import tarfile

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from downloads import (
    PETS,
    hub_dataset,
    photo,
    pixels_of,
    write_arrow,
    write_files,
    write_parquet,
    write_tar,
    write_webdataset,
)
from stoker import CIFARDataModule, ImageDataModule, StokerError
from stoker.stores.tars import members, reading
from support import joined, run_python


def opened(root, side=32, **options):
    return ImageDataModule(root, side, scale=1, dtype="uint8", **options)


def assert_holds(data, samples, side=32):
    images, labels = joined(data.train_eval_dataloader())
    assert torch.equal(images, pixels_of(photo(sample, side) for sample in samples))
    assert labels.tolist() == [sample % 3 for sample in samples]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "snappy"},
        {"compression": "snappy", "use_dictionary": False, "row_group_size": 5},
        {"compression": "snappy", "data_page_version": "2.0", "use_dictionary": False},
        {"compression": "snappy", "dictionary_pagesize_limit": 10_000, "write_batch_size": 2, "data_page_size": 10_000},
        {"compression": "none", "data_page_version": "2.0"},
        {"compression": "zstd"},
        {"compression": "gzip"},
        {"compression": "lz4"},
    ],
    ids=str,
)
def test_parquet_however_it_was_written(tmp_path, options):
    samples = [*range(22), 3, 3]  # with repeats, which a dictionary holds once
    data = opened(write_parquet(tmp_path, samples=samples, side=200, **options), 200)
    assert_holds(data, samples, 200)
    assert data.class_names == PETS
    assert data.file_name(13) == "data/train-00001-of-00002.parquet/13.jpg"


def test_arrow_as_saved_to_disk(tmp_path):
    data = opened(write_arrow(tmp_path))
    assert_holds(data, range(23))
    assert data.class_names == PETS


@pytest.mark.parametrize("layout", ["data/{}-00000-of-00001-ab12.parquet", "small/{}/0000.parquet", "{}.parquet"])
def test_splits_come_from_names_and_a_test_split_without_labels_is_predicted_on(tmp_path, layout):
    for split, labels in {"train": [0, 1, 2, -1], "validation": [2, 1], "test": [-1] * 3}.items():
        hub_dataset(range(len(labels)), labels).to_parquet(tmp_path / layout.format(split))
    assert opened(tmp_path).split_sizes == {"train": 3, "val": 2, "unlabelled": 3}


def test_two_datasets_in_one_repository_are_not_mixed(tmp_path):
    for size in ("160px", "full"):
        write_parquet(tmp_path / size, samples=range(4))
    with pytest.raises(StokerError, match="different datasets"):
        opened(tmp_path).setup("fit")
    assert_holds(opened(tmp_path / "full"), range(4))


@pytest.mark.parametrize("path", ["files/1.jpg", "../outside.jpg"])
def test_an_image_without_bytes_is_a_file_under_the_root(tmp_path, path):
    root = write_files(tmp_path, ["outside.jpg", "root/files/1.jpg"]) / "root"
    images = [{"bytes": photo(0), "path": None}, {"bytes": None, "path": path}]
    pq.write_table(pa.table({"image": images, "label": [0, 1]}), root / "train.parquet")
    if path.startswith(".."):
        with pytest.raises(StokerError, match=r"row 1 of .* no file under"):
            opened(root).setup("fit")
    else:
        assert_holds(opened(root), range(2))


@pytest.mark.parametrize("write", [write_parquet, write_webdataset])
def test_a_replaced_shard_is_noticed_and_a_cut_one_named(tmp_path, write):
    assert_holds(opened(write(tmp_path, samples=range(6))), range(6))
    assert_holds(opened(write(tmp_path, samples=range(1, 8))), range(1, 8))
    shard = max(path for path in tmp_path.rglob("*") if path.is_file())
    os.truncate(shard, 2000)
    with pytest.raises(StokerError, match=shard.name):
        opened(tmp_path).setup("fit")


def test_a_damaged_parquet_file_gives_an_error_or_batches(tmp_path):
    generator = np.random.default_rng(0)
    [path] = write_parquet(tmp_path, samples=range(3), shards=1, compression="snappy").rglob("*.parquet")
    intact, errors = path.read_bytes(), 0
    for place in [*range(4, 40), *generator.integers(len(intact), size=40)]:
        path.write_bytes(intact[:place] + bytes([intact[place] ^ generator.integers(1, 256)]) + intact[place + 1 :])
        try:
            assert len(joined(opened(tmp_path, num_workers=0).predict_dataloader())[0]) <= 3
        except StokerError:
            errors += 1
    assert errors > 10


def test_without_pyarrow_the_error_names_the_extra(tmp_path, monkeypatch):
    write_parquet(tmp_path, samples=range(2))
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(StokerError, match=r"needs pyarrow: pip install 'stoker\[huggingface]'$"):
        opened(tmp_path).setup("fit")


def test_a_hub_url_is_found_in_the_cache_when_offline(tmp_path):
    repository, commit = tmp_path / "datasets--lab--pets", "a" * 40
    write_parquet(repository / "snapshots" / commit, samples=range(5))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    program = """if True:
        from stoker import ImageDataModule
        print(ImageDataModule("hf://datasets/lab/pets").split_sizes)
        ImageDataModule("hf://datasets/lab/other").setup()
    """
    variables = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": "http://127.0.0.1:9"}
    result = run_python("-c", program, env=os.environ | variables, check=False)
    assert result.stdout == "{'train': 5}\n"
    assert "Cannot fetch hf://datasets/lab/other" in result.stderr


def test_cifar_as_parquet_has_the_same_batches(cifar, tmp_path):
    features = datasets.Features({"img": datasets.Image(), "label": datasets.ClassLabel(names=cifar.classes)})
    for split in ("train", "test"):
        pixels, labels = vars(cifar)[split].permute(0, 2, 3, 1).numpy(), vars(cifar)[f"{split}_labels"].tolist()
        dataset = datasets.Dataset.from_dict({"img": list(pixels), "label": labels}, features)
        dataset.to_parquet(tmp_path / f"plain_text/{split}-00000-of-00001.parquet")
    ours, official = (CIFARDataModule(root, download=False) for root in (tmp_path, cifar.root))
    assert ours.class_names == official.class_names
    for loader in ("train_dataloader", "test_dataloader"):
        torch.testing.assert_close(joined(getattr(ours, loader)()), joined(getattr(official, loader)()), atol=0, rtol=0)


def test_webdataset_by_folder_and_by_pattern(tmp_path):
    write_webdataset(tmp_path, samples=range(12), shards=4)
    write_webdataset(tmp_path, "pets-validation", range(3), shards=1)
    assert_holds(opened(tmp_path), range(12))
    assert opened(tmp_path).split_sizes == {"train": 12, "val": 3}
    assert_holds(opened(f"{tmp_path}/pets-train-{{0001..0002}}.tar"), range(3, 9))
    with pytest.raises(StokerError, match=r"no .*pets-train-0004\.tar"):
        opened(f"{tmp_path}/pets-train-{{0001..0005}}.tar").setup("fit")


def test_webdataset_targets_from_json_or_none(tmp_path):
    root = write_webdataset(tmp_path / "json", samples=range(4), label="json")
    assert opened(root).class_names == sorted(PETS)
    assert joined(opened(root, target="age").train_eval_dataloader())[1].tolist() == [[0], [0.5], [1], [1.5]]
    assert opened(write_webdataset(tmp_path / "none", label=None)).task_name == "unlabelled"


def test_timms_list_names_the_splits_and_may_not_leave_the_root(tmp_path):
    write_webdataset(tmp_path, "part", range(6), shards=3)
    splits = {
        "train": {"filenames": ["part-0000.tar", "part-0002.tar"]},
        "validation": {"filenames": ["part-0001.tar"]},
    }
    (tmp_path / "_info.json").write_text(json.dumps({"splits": splits}))
    assert_holds(opened(tmp_path), [0, 1, 4, 5])
    (tmp_path / "_info.json").write_text(json.dumps({"splits": {"train": {"filenames": ["../other.tar"]}}}))
    with pytest.raises(StokerError, match="outside its folder"):
        opened(tmp_path).setup("fit")


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_a_tars_members_are_those_that_tarfile_finds(tmp_path, format):
    names = ["a.jpg", "é/ü.cls", "long/" * 25 + "b.jpg", "empty"]
    path = write_tar(tmp_path / "a.tar", zip(names, [b"x" * 512, b"1", b"y" * 700, b""], strict=True), format)
    with tarfile.open(path, "a", format=format) as tar:
        tar.add(tmp_path, "folder", recursive=False)
    with tarfile.open(path) as tar, reading(path) as (read_at, size):
        expected = [(each.name, each.offset_data, each.size) for each in tar if each.isfile()]
        assert list(members(read_at, 0, size, path)) == expected
