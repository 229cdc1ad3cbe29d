"""What must hold for every format and every kind of target. A new one adds an entry to FORMATS."""

import json
import pickle
import runpy
import shutil
from functools import partial
from itertools import islice

import datasets
import numpy as np
import pytest
import torch
from torchvision.datasets import ImageFolder

import downloads
from own_datasets import InHdf5, Pictures, encoded, write_hdf5
from scenes import write_coco, write_masks
from stoker import (
    ArrayDataModule,
    CIFARDataModule,
    CocoDataModule,
    DetectionDataModule,
    ImageDataModule,
    SegmentationDataModule,
    StokerError,
    check,
    pack,
    preview,
)
from stoker.transforms import Cutout, RandomResizedCrop
from support import REPOSITORY, write_cifar, write_photos

OPTIONS = {"batch_size": 4, "val_size": 5, "with_ids": True, "seed": 0, "aug": Cutout(8)}
PIXELS = np.random.default_rng(0).integers(0, 256, (23, 32, 32, 3), np.uint8)
images = partial(ImageDataModule, image_size=32)
boxes = partial(CocoDataModule, image_size=32, match=False, train_on_crowds=True)
objects = partial(DetectionDataModule, image_size=32, recipe="lsj", masks=True, normalize="dataset")
masks = partial(SegmentationDataModule, image_size=32)


def folders(root):
    return write_photos(root / "photos", {"a": 13, "b": 10})


def own_format(root):
    for file in folders(root).rglob("*.jpg"):
        shutil.copy(file, root)
    namespace = runpy.run_path(str(REPOSITORY / "examples/own_format.py"))
    return partial(images, root, format=ByValue(namespace["named_files"](root)))


class ByValue:
    """A function from `runpy` cannot be pickled, but the dataset that it gave can."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __call__(self, root):
        return self.dataset


def hugging_face(root):
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["x", "y"])})
    rows = {"image": [{"bytes": encoded(sample), "path": None} for sample in range(23)], "label": [0, 1] * 11 + [0]}
    return partial(images, train=datasets.Dataset.from_dict(rows, features))


FORMATS = {
    "cifar": lambda root: partial(CIFARDataModule, write_cifar(root, train=60).root, stratified=False),
    "folders": lambda root: partial(images, folders(root)),
    "grey": lambda root: partial(images, folders(root), channels=1),
    "flat": lambda root: partial(images, folders(root) / "a", task="unlabelled"),
    "pack": lambda root: partial(images, pack(images(folders(root)), root / "pack")),
    "coco": lambda root: partial(boxes, write_coco(root, train=23).root),
    "table": lambda root: partial(images, downloads.write_table(root), group_by="patient"),
    "parquet": lambda root: partial(images, downloads.write_parquet(root)),
    "snappy parquet": lambda root: partial(images, downloads.write_parquet(root, compression="snappy")),
    "arrow": lambda root: partial(images, downloads.write_arrow(root)),
    "webdataset": lambda root: partial(images, downloads.write_webdataset(root)),
    "yolo": lambda root: partial(boxes, downloads.write_yolo(root)),
    "voc": lambda root: partial(boxes, downloads.write_voc(root)),
    "box table": lambda root: partial(boxes, downloads.write_box_table(root)),
    "box parquet": lambda root: partial(boxes, downloads.write_box_parquet(root)),
    "instance masks": lambda root: partial(objects, write_coco(root, train=23).root),
    "masks": lambda root: partial(masks, write_masks(root, 23)),
    "polygons": lambda root: partial(masks, write_coco(root, train=23).root),
    "own format": own_format,
    "arrays": lambda root: partial(ArrayDataModule, PIXELS, np.arange(23) % 3),
    "arrays of numbers": lambda root: partial(ArrayDataModule, PIXELS, np.arange(23) / 3, columns={"n": range(23)}),
    "arrays of flags": lambda root: partial(ArrayDataModule, PIXELS, PIXELS[:, 0, :4, 0] > 128),
    "arrays alone": lambda root: partial(ArrayDataModule, PIXELS),
    "torchvision": lambda root: partial(images, train=ImageFolder(folders(root))),
    "hdf5": lambda root: partial(images, train=InHdf5(write_hdf5(root / "images.h5"))),
    "hugging face": hugging_face,
    "own class": lambda root: partial(images, train=Pictures(), columns=["weight", "site"]),
    "own classes": lambda root: partial(images, train=Pictures("multilabel")),
    "own numbers": lambda root: partial(images, train=Pictures("regression"), worker_type="threads"),
    "own unlabelled": lambda root: partial(images, train=Pictures("unlabelled")),
}


@pytest.fixture(scope="module", params=FORMATS)
def make(request, tmp_path_factory):
    return partial(FORMATS[request.param](tmp_path_factory.mktemp("data")), **OPTIONS)


def assert_equal(first, second):
    if isinstance(first, torch.Tensor):
        assert torch.equal(first, second)
    elif isinstance(first, dict):
        assert_equal(list(first.items()), list(second.items()))
    elif isinstance(first, list | tuple):
        for pair in zip(first, second, strict=True):
            assert_equal(*pair)
    else:
        assert first == second


def ids_of(batch):
    return [int(target["id"]) for target in batch[-1]] if isinstance(batch[-1], list) else batch[-1].tolist()


def images_by_id(*loaders):
    pairs = [pair for loader in loaders for batch in loader for pair in zip(ids_of(batch), batch[0], strict=True)]
    return sorted(pairs, key=lambda pair: pair[0])


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_the_ranks_share_every_sample_once_and_its_pixels_stay_the_same(make, ranks):
    seen = []
    for method in ("train_dataloader", "val_dataloader"):
        loaders = [getattr(make(), method)(shard=(rank, ranks)) for rank in range(ranks)]
        shared = images_by_id(*loaders)
        assert len(set(map(len, loaders))) == 1
        assert_equal(shared, images_by_id(getattr(make(batch_size=7, num_workers=0), method)()))
        seen += [sample for sample, _ in shared]
    sizes = make().split_sizes
    assert len(set(seen)) == len(seen) == sizes["train"] + sizes["val"]


def test_a_resumed_loader_goes_on_with_the_next_batch(make):
    whole, stopped, resumed = (make().train_dataloader() for _ in range(3))
    expected = [*whole, *whole]
    list(islice(stopped, 1))
    resumed.load_state_dict(stopped.state_dict())
    assert_equal([*resumed, *resumed], expected[1:])


def test_a_pickled_copy_gives_the_same_batches(make):
    data = make()
    data.setup("fit")
    assert_equal(list(pickle.loads(pickle.dumps(data)).train_dataloader()), list(data.train_dataloader()))


def test_its_pack_gives_the_same_batches(make, tmp_path):
    data = make()
    if data.contents.dataset.why_not_packed:
        with pytest.raises(StokerError, match=r"pack already|memory"):
            pack(data, tmp_path / "pack")
        return
    same_pixels = {"geometry": [RandomResizedCrop(32)], "normalize": "symmetric", "channels": data.channels}
    if data.task_name in ("detection", "segmentation"):
        kind = {CocoDataModule: boxes, DetectionDataModule: objects, SegmentationDataModule: masks}[type(data)]
        packed, source = kind(pack(data, tmp_path / "pack"), **OPTIONS), data
    else:
        same_groups = {"group_by": data.group_by}
        packed = images(pack(data, tmp_path / "pack"), **OPTIONS | same_pixels | same_groups)
        source = make(**same_pixels)
    assert (packed.task_name, packed.class_names) == (data.task_name, data.class_names)
    assert_equal(list(packed.train_dataloader()), list(source.train_dataloader()))


def test_check_counts_its_images_and_preview_draws_them(make):
    data = make()
    report = check(data)
    assert not report.errors
    assert report.splits["train"].images >= data.split_sizes["train"]
    assert json.loads(report.to_json())["splits"]["train"]["images"] == report.splits["train"].images
    assert np.asarray(preview(data, samples=3, epochs=2)).std() > 10
