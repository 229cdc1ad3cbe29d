import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from scenes import write_coco
from stoker import CIFARDataModule, CocoDataModule, ImageNetDataModule, StokerError, pack
from stoker.images.encoding import Encoder
from stoker.stores.packs import writer
from stoker.transforms import PerSample, RandomCrop
from support import joined, metrics_of, photo_like, run_python, same, to_pillow, write_photos

RELEASED = Path(__file__).parent / "version_1"


def photos_at(root, **options):
    defaults = {"batch_size": 5, "dtype": "uint8", "drop_last": False, "with_ids": True, "seed": 0}
    return ImageNetDataModule(root, 40, **defaults | options)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Cuttable JPEGs in all orientations, other formats, a flat val with a label file, and an unlabelled test."""
    root = tmp_path_factory.mktemp("photos")
    write_photos(root / "train", {"cat": 2, "empty": 0, "hündchen": 2})
    for number in range(1, 9):
        image, exif = to_pillow(photo_like(120 + number, 190, number)), Image.Exif()
        exif[0x0112] = number
        image.save(root / f"train/cat/turned{number}.jpg", quality=95, subsampling=number % 3, exif=exif)
    image.save(root / "train/hündchen/progressive.jpg", progressive=True)
    image.convert("CMYK").save(root / "train/hündchen/cmyk.jpg")
    image.convert("L").save(root / "train/hündchen/grey.jpg", quality=95)
    image.save(root / "train/hündchen/turned.png", exif=exif)
    write_photos(root, {"val": 3, "test": 2})
    (root / "val.txt").write_text("0_0.jpg hündchen\n0_1.jpg cat\n0_2.jpg hündchen\n")
    return root


@pytest.fixture(scope="module")
def exact(photos, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "SHARD_BYTES", 60_000)
        return pack(photos_at(photos), tmp_path_factory.mktemp("exact"))


def everything(data):
    loader = data.train_dataloader()
    return [*loader, *loader, *data.val_dataloader(), *data.predict_dataloader()]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"exif_orientation": False, "interpolation": "bicubic", "crop_area": (0.01, 0.2)},
        {"geometry": RandomCrop(40, padding=20), "subset_fraction": 0.7, "val_size": 3},
        {"aug": PerSample(v2.Identity())},
    ],
)
def test_an_exact_pack_gives_the_folders_batches(photos, exact, options):
    ours, theirs = photos_at(exact, **options), photos_at(photos, **options)
    assert same(everything(ours), everything(theirs))
    assert ours.state_dict() == theirs.state_dict()  # so a run can be resumed on either
    assert ours.file_name(1, "val") == theirs.file_name(1, "val")


def test_an_exact_pack_is_small_and_most_of_it_can_be_cut(photos, exact):
    records = np.load(exact / "records.npy")
    assert records["size"].sum() < 1.15 * sum(path.stat().st_size for path in photos.rglob("*.*g"))
    assert (records["encoding"] == 1).sum() == 9
    assert len(list(exact.glob("*.shard"))) > 2


def test_lossy_packs(photos, tmp_path):
    expected = everything(photos_at(photos))
    assert same(everything(photos_at(pack(photos_at(photos), tmp_path / "raw", "raw"))), expected)
    whole = joined(photos_at(photos).train_eval_dataloader())
    for mode, options in {"raw": {}, "jpeg": {"quality": 95}}.items():
        root = pack(photos_at(photos), tmp_path / f"small {mode}", mode, 100, **options)
        records, found = np.load(root / "records.npy"), joined(photos_at(root).train_eval_dataloader())
        assert (records["width"].max(), records["height"][2]) == (100, 64)
        assert 0 < (found[0].float() - whole[0]).abs().mean() < 3
        assert torch.equal(found[1], whole[1])


def test_boxes_follow_and_scores_keep_their_coordinates(tmp_path):
    source = write_coco(tmp_path / "coco", suffix=".jpg").root
    options = {"image_size": 32, "batch_size": 5, "seed": 0, "zoom_out": True}
    theirs = CocoDataModule(source, **options)
    expected, truth = everything(theirs), theirs.ground_truth().dataset
    lossless, small = pack(theirs, tmp_path / "exact"), pack(theirs, tmp_path / "small", "jpeg", 60)
    shutil.rmtree(source)
    assert same(everything(CocoDataModule(lossless, **options)), expected)
    ours = CocoDataModule(small, **options)
    assert same((batch[1:] for batch in ours.val_dataloader()), (batch[1:] for batch in expected[-4:-2]))
    assert ours.ground_truth().dataset == truth
    for images, targets in CocoDataModule(small, match=False, jitter=False, train_on_crowds=True).train_dataloader():
        for image, target in zip(images, targets, strict=True):
            for (left, top, right, bottom), label in zip(target["boxes"].int(), target["labels"], strict=True):
                assert image[:, (top + bottom) // 2, (left + right) // 2].argmax() == [1, 0, 2][label - 1]
    with pytest.raises(StokerError, match="Use data=detection"):
        ImageNetDataModule(small).setup()


def test_the_command_packs_and_trains(stoker, photos, tmp_path):
    stoker("pack", "data=imagenet", f"data.root={photos}", "pack.to=packed")
    options = (
        "data=imagenet",
        "model=resnet9",
        "model.width=2",
        "data.image_size=16",
        "data.batch_size=4",
        "trainer.max_epochs=1",
    )
    assert metrics_of(stoker("train", *options, "data.root=packed")) == metrics_of(
        stoker("train", *options, f"data.root={photos}")
    )
    with pytest.raises(SystemExit, match=r"Set pack\.to"):
        stoker("pack", "data=imagenet", f"data.root={photos}")


def test_bad_images_follow_the_policy_when_packing_and_reading(tmp_path):
    source = write_photos(tmp_path / "source", {"a": 12, "b": 12})
    (source / "b/1_5.jpg").write_bytes(b"oops")
    with pytest.raises(StokerError, match=r"1_5\.jpg.*damaged"):
        pack(photos_at(source), tmp_path / "pack")
    root = pack(photos_at(source, on_bad_image="skip"), tmp_path / "pack")
    assert same(*(photos_at(each, on_bad_image="skip").train_dataloader() for each in (root, source)))
    with pytest.raises(StokerError, match=r"b/1_5\.jpg in the pack.*damaged"):
        list(photos_at(root).train_dataloader())


def files_of(root):
    return {path.name: path.read_bytes() for path in root.iterdir() if path.suffix in (".shard", ".npy")}


@pytest.fixture
def encodings(monkeypatch):
    """Counts the images that are encoded. Shards are as small as those of `exact`."""
    calls, encode = [], Encoder.encode
    monkeypatch.setattr(writer, "SHARD_BYTES", 60_000)
    monkeypatch.setattr(Encoder, "encode", lambda *arguments: calls.append(1) or encode(*arguments))
    return calls


def test_a_killed_packer_leaves_no_pack_and_is_resumed(photos, exact, tmp_path, encodings):
    program = f"""
import os, stoker
from stoker.stores.packs import writer
writer.SHARD_BYTES, add = 60_000, writer.PackWriter.add
def add_or_die(self, *record):
    add(self, *record)
    self._journal.flush()  # ahead of the shard, as after a loss of power
    self.count < 17 or os.kill(os.getpid(), 9)
writer.PackWriter.add = add_or_die
stoker.pack(stoker.ImageNetDataModule({str(photos)!r}), {str(tmp_path)!r})
"""
    assert run_python("-c", program, check=False).returncode == -9
    with pytest.raises(StokerError, match="not finished"):
        photos_at(tmp_path).setup()
    assert files_of(pack(photos_at(photos), tmp_path)) == files_of(exact)
    assert len(encodings) < 10


def test_a_full_disk_is_foreseen_or_survived(photos, exact, tmp_path, monkeypatch, encodings):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for replaced, message in [
        ((shutil, "disk_usage", lambda path: SimpleNamespace(free=1000)), r"needs about .*kB, and 1.00kB are free"),
        ((os, "fsync", fail), r"No space left.*\n.*goes on where it stopped"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(*replaced)
            with pytest.raises(StokerError, match=message):
                pack(photos_at(photos), tmp_path)
    first = tmp_path / "00000.shard"
    first.write_bytes(first.read_bytes()[:-9] + b"disturbed")
    assert files_of(pack(photos_at(photos), tmp_path)) == files_of(exact)


def test_a_resumed_packer_notices_changed_files_and_settings(tmp_path):
    source = write_photos(tmp_path / "source", {"a": 40})
    (source / "a/z.jpg").write_bytes(b"")
    for mode in ("raw", "exact"):
        with pytest.raises(StokerError, match=r"z\.jpg"):
            pack(photos_at(source), tmp_path / "pack", mode)
    (source / "a/z.jpg").unlink()
    Image.new("RGB", (50, 50), "red").save(source / "a/0_2.jpg")
    root = pack(photos_at(source), tmp_path / "pack")
    assert same(photos_at(root).train_dataloader(), photos_at(source).train_dataloader())
    assert not np.load(root / "records.npy")["encoding"].any()


def test_two_packers_make_one_pack(photos, exact, tmp_path, encodings):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: pack(photos_at(photos), tmp_path), range(2)))
    assert files_of(tmp_path) == files_of(exact)
    assert len(encodings) == 21 + 1  # and one sample for the estimate


def test_nothing_is_overwritten_or_ignored(photos, exact, cifar, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    for data, arguments, message in [
        (photos_at(photos), [tmp_path], "not empty"),
        (photos_at(photos), [exact, "raw"], "other files or settings"),
        (photos_at(photos), [photos / "pack"], "inside the dataset"),
        (photos_at(photos), [tmp_path / "new", "exact", 500], "max_side is for"),
        (photos_at(exact), [tmp_path / "new"], "a pack already"),
        (CIFARDataModule(cifar.root), [tmp_path / "new"], "in memory"),
    ]:
        with pytest.raises(StokerError, match=message):
            pack(data, *arguments)


def flip_a_bit(contents):
    return contents[:-500] + bytes([contents[-500] ^ 1]) + contents[-499:]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("00001.shard", flip_a_bit, r"Record \d+ in .*00001.shard .* checksum"),
        ("00001.shard", lambda contents: contents[:-1], r"Record \d+ in .*00001.shard .* cut off"),
        ("00000.shard", lambda contents: b"", r"Record 0 in .*00000.shard .* cut off"),
        ("00000.shard", None, r"Record 0 in .*00000.shard .* No such file"),
        ("records.npy", flip_a_bit, "records.npy does not match"),
        ("index.npz", flip_a_bit, "index.npz does not match"),
        ("index.npz", lambda contents: b"", "damaged or incomplete"),
        ("pack.json", None, "damaged or incomplete"),
        ("pack.json", lambda contents: json.dumps(json.loads(contents) | {"version": 3}).encode(), "Upgrade"),
    ],
)
def test_damage_is_named(exact, tmp_path, name, change, message):
    path = shutil.copytree(exact, tmp_path / "copy") / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(StokerError, match=message):
        everything(photos_at(path.parent, on_bad_image="skip"))


def test_a_shard_that_is_cut_off_while_in_use_is_an_error(exact, tmp_path):
    data = photos_at(shutil.copytree(exact, tmp_path / "copy"), train_cache_gb=0)
    list(data.train_dataloader())
    os.truncate(data.root / "00001.shard", 10)
    with pytest.raises(StokerError, match="cut off"):
        list(data.train_dataloader())


def test_version_1_still_opens():
    """These packs are as the first release wrote them, and must never be made again."""
    expected = joined(photos_at(RELEASED / "source", on_bad_image="skip").train_eval_dataloader())
    for mode, tolerance in {"exact": 0, "raw": 6, "jpeg": 6}.items():
        data = photos_at(RELEASED / mode, on_bad_image="skip")
        images, labels, _ = joined(data.train_eval_dataloader())
        assert (images.float() - expected[0]).abs().mean() <= tolerance
        assert (labels.tolist(), data.class_names, len(data.bad_images)) == ([0, 0, 1], ["a", "b"], 1)
    data = CocoDataModule(RELEASED / "boxes", 50, dtype="uint8")
    (batch,) = data.val_dataloader()
    assert (data.label_map, data.split_sizes, batch.image_ids.tolist()) == (
        {7: 1, 3: 2, 90: 3},
        {"train": 3, "val": 1},
        [1007],
    )
    left, top, right, bottom = (batch.boxes[0, 0] * 50).int().tolist()
    assert batch.images[0, :, (top + bottom) // 2, (left + right) // 2].tolist() == [250, 10, 10]


def test_version_2_still_opens():
    """These packs are as 0.3.0 wrote them, and must never be made again."""
    folder = RELEASED.with_name("version_2")
    source, packed = (photos_at(root, on_bad_image="skip") for root in (RELEASED / "source", folder / "exact"))
    assert same(packed.train_dataloader(), source.train_dataloader())
    ((images, sets, columns, _),) = photos_at(folder / "sets").train_eval_dataloader()
    assert (images[:, 0, 0, 0].tolist(), sets.tolist()) == ([0, 100, 200], [[1, 0, 0], [1, 0, 1], [0, 0, 0]])
    assert (columns["site"], columns["age"].tolist()) == (["n", "s", "n"], [1.5, 2, 3])
    assert joined(photos_at(folder / "numbers").train_eval_dataloader())[1].tolist() == [[0.5], [1.5], [2.5]]
    boxes = CocoDataModule(folder / "boxes")
    assert (boxes.label_map, boxes.image_files().keys()) == ({7: 1, 3: 2, 90: 3}, {1007})
