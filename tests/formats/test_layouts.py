"""Every layout gives the images and labels of plain class folders."""

import json
import os
import shutil
import tarfile
import unicodedata

import numpy as np
import pytest
import scipy.io
from torchvision.datasets import ImageFolder

from stoker import ImageNetDataModule, StokerError
from stoker.storage import cache_folder
from stoker.stores import scanning
from support import joined, same, write_photos

SYNSETS = ["n01440764", "n01443537", "n02085620"]
VAL = {f"ILSVRC2012_val_{number:08}.JPEG": SYNSETS[label] for number, label in enumerate([2, 0, 2, 0], 1)}


def load(root, **options):
    data = ImageNetDataModule(root, 16, dtype="uint8", **options)
    data.prepare_data()
    data.setup()
    return data


def pairs(loader):
    images, labels = joined(loader)
    return sorted(zip(labels.tolist(), (image.numpy().tobytes() for image in images), strict=True))


def pack(tar, folder, mode="w"):
    with tarfile.open(tar, mode) as archive:
        for path in sorted(folder.iterdir(), reverse=True):
            archive.add(path, path.name)
    shutil.rmtree(folder)


@pytest.fixture
def plain(tmp_path):
    """The middle class is missing from val."""
    root = tmp_path / "plain"
    write_photos(root / "train", dict.fromkeys(SYNSETS, 3), ".JPEG")
    photos = sorted(write_photos(tmp_path / "spare", {"x": 0, "y": 0, "z": 0, "val": 4}).rglob("*.jpg"))
    for photo, (name, synset) in zip(photos, VAL.items(), strict=True):
        (root / "val" / synset).mkdir(parents=True, exist_ok=True)
        photo.rename(root / "val" / synset / name)
    return root


@pytest.fixture
def flat(plain, tmp_path):
    root = shutil.copytree(plain, tmp_path / "flat")
    for path in list((root / "val").rglob("*.JPEG")):
        path.rename(root / "val" / path.name)
    return root


def assert_equal_data(root, plain, **options):
    found, expected = load(root, **options), load(plain)
    assert found.class_names == SYNSETS
    assert same(found.train_eval_dataloader(), expected.train_eval_dataloader())
    assert pairs(found.val_dataloader()) == pairs(expected.val_dataloader())


def test_labels_are_torchvisions_and_val_uses_the_train_map(plain):
    data, reference = load(plain), ImageFolder(plain / "train")
    assert [
        (f"{plain}/train/{data.file_name(n)}", label)
        for n, label in enumerate(joined(data.train_eval_dataloader())[1].tolist())
    ] == reference.samples
    assert joined(data.val_dataloader())[1].tolist() == [0, 0, 2, 2]


@pytest.mark.parametrize("name", ["validation", "valid", "Val"])
def test_other_names_for_val(plain, tmp_path, name):
    root = shutil.copytree(plain, tmp_path / "other")
    (root / "val").rename(root / name)
    assert_equal_data(root, plain)


@pytest.mark.parametrize("inner", ["", "ILSVRC", "ILSVRC/Data/CLS-LOC"])
def test_kaggle(plain, flat, tmp_path, inner):
    (tmp_path / "kaggle/ILSVRC/Data").mkdir(parents=True)
    base = flat.rename(tmp_path / "kaggle/ILSVRC/Data/CLS-LOC")
    write_photos(base, {"test": 2})
    rows = [f"{name[:-5]},{synset} 1 2 3 4 {synset} 5 6 7 8 " for name, synset in reversed(VAL.items())]
    (tmp_path / "kaggle/LOC_val_solution.csv").write_text("\n".join(["ImageId,PredictionString", *rows]))
    assert_equal_data(tmp_path / "kaggle" / inner, plain)
    assert load(tmp_path / "kaggle" / inner).split_sizes == {"train": 9, "val": 4, "unlabelled": 2}


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("", "{name} {label}\n"),
        ("", "{synset}\n"),
        ("\ufeffimage,class\r\n", "val\\{name},{synset}\r\n"),
        ("My labels\n\nfile;class\n", '"{name}"; {synset}\n\n'),
        ("", "{name}\t{synset}\t0\t0\t9\t9\n"),
        (",file,label\n", "7,{name},{label}\n"),
        ("file,width,split,class\n", "{name},1,val,{synset}\n"),
        ("label,file\n", "{synset},{name}\n"),
    ],
)
def test_label_files_as_people_save_them(plain, flat, head, line):
    lines = [line.format(name=name, synset=synset, label=SYNSETS.index(synset)) for name, synset in VAL.items()]
    (flat / "val.txt").write_bytes("".join([head, *lines]).encode())
    assert_equal_data(flat, plain)
    assert_equal_data(flat, plain, val_labels=(flat / "val.txt").rename(flat / "mine"))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "no label file"),
        ("ILSVRC2012_val_00000001.JPEG 0", "no label for ILSVRC2012_val_00000002.JPEG"),
        ("".join(f"{name} 3\n" for name in VAL), "has label 3"),
        ("".join(f"{name} dog\n" for name in VAL), "class 'dog'"),
        ("ILSVRC2012_val_00000001 0\nILSVRC2012_val_00000001 1", "line 2.*two classes"),
        ("".join(f"{name},0,1,0\n" for name in VAL), "Which column has the classes"),
        ("1\n2\n3\n1", "names none of the images"),
        ("é,0".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_bad_label_file_is_explained(flat, contents, message):
    if contents:
        (flat / "val.txt").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    with pytest.raises(StokerError, match=message):
        load(flat)


@pytest.mark.parametrize("outer_tar", [True, False], ids=["official", "a tar for each class"])
def test_tars_are_read_in_place(plain, flat, outer_tar):
    for synset in SYNSETS:
        pack(flat / f"train/{synset}.tar", flat / "train" / synset)
    if outer_tar:
        pack(flat / "ILSVRC2012_img_train.tar", flat / "train")
    pack(flat / "ILSVRC2012_img_val.tar", flat / "val")
    devkit, order = flat / "kit/ILSVRC2012_devkit_t12/data", [SYNSETS[1], SYNSETS[2], SYNSETS[0]]
    devkit.mkdir(parents=True)
    synsets = np.array(list(enumerate(order, 1)), [("ILSVRC2012_ID", object), ("WNID", object)])
    scipy.io.savemat(devkit / "meta.mat", {"synsets": synsets[:, None]})
    (devkit / "ILSVRC2012_validation_ground_truth.txt").write_text(
        "".join(f"{order.index(s) + 1}\n" for s in VAL.values())
    )
    pack(flat / "ILSVRC2012_devkit_t12.tar.gz", flat / "kit", "w:gz")
    before = sorted(flat.rglob("*"))
    assert_equal_data(flat, plain)
    assert sorted(flat.rglob("*")) == before


def test_a_cut_off_tar_is_named(plain):
    pack(plain / "ILSVRC2012_img_train.tar", plain / "train")
    os.truncate(plain / "ILSVRC2012_img_train.tar", 6000)
    with pytest.raises(StokerError, match=r"img_train.tar is cut off"):
        load(plain)


def test_one_folder_of_classes_even_if_one_is_called_train(tmp_path):
    data = load(write_photos(tmp_path, {"bus": 5, "train": 5}), val_size=0.2)
    assert (data.class_names, data.split_sizes) == (["bus", "train"], {"train": 8, "val": 2})
    assert joined(data.val_dataloader())[1].tolist() == [0, 1]


def test_val_size_beside_a_val_folder(plain):
    assert load(plain, val_size=3).split_sizes == {"train": 6, "val": 3, "test": 4}
    assert load(plain, val_size="auto").split_sizes == {"train": 9, "val": 4}
    assert load(plain / "train", val_size="auto").split_sizes == {"train": 8, "val": 1}
    write_photos(plain / "test", {SYNSETS[0]: 1})
    with pytest.raises(StokerError, match="Leave val_size and folds unset"):
        load(plain, val_size=3)


def test_a_labelled_test_split_and_an_unlabelled_folder(plain, tmp_path):
    write_photos(plain / "test", {SYNSETS[1]: 2})
    loose = write_photos(tmp_path, {"loose": 3}) / "loose"
    assert joined(load(plain).test_dataloader())[1].tolist() == [1, 1]
    for data in (load(loose), load(plain, unlabelled=loose)):
        assert [column.tolist() for column in joined(data.predict_dataloader())[1:]] == [[-1] * 3, [0, 1, 2]]


def test_labels_do_not_shift_with_an_empty_folder_or_macos_accents(tmp_path):
    write_photos(tmp_path / "train", {"10": 1, "9": 1, "empty": 0, unicodedata.normalize("NFD", "éa"): 1, "f": 1})
    write_photos(tmp_path / "val", {"éa": 1})
    data = load(tmp_path)
    assert data.class_names == ["10", "9", "empty", "f", "éa"]
    assert joined(data.val_dataloader())[1].tolist() == [4]


def test_a_class_in_val_alone_is_an_error(plain):
    write_photos(plain / "val", {"new": 1})
    with pytest.raises(StokerError, match="val split has the class 'new'"):
        load(plain)


@pytest.mark.parametrize(
    ("file", "contents"),
    [
        ("map.txt", "\ufeff" + "".join(f"{synset} a, b\r\n" for synset in SYNSETS[::-1])),
        ("map.json", json.dumps(SYNSETS[::-1])),
        ("map.json", json.dumps({synset: 2 - label for label, synset in enumerate(SYNSETS)})),
        ("map.json", json.dumps({str(2 - label): [synset, "a"] for label, synset in enumerate(SYNSETS)})),
    ],
)
def test_a_class_map_from_a_file(plain, tmp_path, file, contents):
    (tmp_path / file).write_bytes(contents.encode())
    assert joined(load(plain, classes=tmp_path / file).val_dataloader())[1].tolist() == [2, 2, 0, 0]


def test_imagenet1k_labels_for_a_part_of_its_classes(plain):
    assert joined(load(plain, classes="imagenet1k").val_dataloader())[1].tolist() == [0, 0, 151, 151]
    shutil.rmtree(plain / "train")
    assert joined(load(plain).val_dataloader())[1].tolist() == [0, 0, 151, 151]


def test_the_listing_is_cached_until_a_folder_changes(plain, monkeypatch):
    load(plain)
    with monkeypatch.context() as patch:
        patch.setattr(scanning, "_Scan", None)
        assert load(plain).split_sizes["train"] == 9
    (plain / "train" / SYNSETS[0] / "0_0.JPEG").rename(plain / "train" / SYNSETS[2] / "moved.JPEG")
    assert joined(load(plain).train_eval_dataloader())[1].bincount().tolist() == [2, 3, 4]
    for cached in cache_folder().glob("listings/*.npz"):
        os.truncate(cached, 100)
    assert load(plain).split_sizes["train"] == 9


@pytest.mark.parametrize(("root", "message"), [("nowhere", "There is no"), (".", "no images")])
def test_no_data_is_explained(tmp_path, root, message):
    with pytest.raises(StokerError, match=message):
        load(tmp_path / root)
