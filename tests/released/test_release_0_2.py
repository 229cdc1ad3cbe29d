"""What release 0.2.0 gave and stored. The files beside this one were made by it, and must never be made again."""

import json
import zlib
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

from scenes import write_coco
from stoker import CIFARDataModule, CocoDataModule, ImageNetDataModule, pack
from stoker.transforms import AutoAugment, ColorJitter, CutMix, Cutout, Mixup, RandAugment, RandomErasing
from support import metrics_of, weights_of, write_cifar, write_photos

HERE = Path(__file__).parent
BYTES = {"dtype": "uint8"}
CASES = {
    "cifar": ("cifar", BYTES | {"aug": AutoAugment(), "val_size": 20}),
    "cifar mixed": ("cifar", {"aug": [Cutout(), Mixup(), CutMix()], "output": {"layout": "nhwc", "bgr": True}}),
    "cifar search": ("cifar", BYTES | {"split": "search", "paired": True, "search_fraction": 0.7}),
    "cifar shaped": ("cifar", {"device_batches": {"devices": 2, "steps": 2}, "normalize": "per_image"}),
    "folders": ("photos", BYTES),
    "folders held out": ("photos", BYTES | {"val_size": 0.25, "weights": "balanced", "interpolation": "bicubic"}),
    "folders subset": ("photos", {"subset_classes": 2, "subset_fraction": 0.6, "aug": RandomErasing(value="random")}),
    "folders policy": ("photos", BYTES | {"aug": [RandAugment(), ColorJitter(0.3, hue=0.1)], "eval_crop": "random"}),
    "folders packed": ("photos exact", BYTES | {"val_size": 5}),
    "folders packed raw": ("photos raw", BYTES),
    "coco": ("coco", BYTES),
    "coco zoomed": ("coco", {"match": False, "zoom_out": True, "crop": "torchvision", "val_size": 3}),
    "coco weighted": ("coco", BYTES | {"weights": "balanced", "drop_empty": "always", "train_on_crowds": True}),
    "coco packed": ("coco exact", BYTES | {"match": False}),
}
RUN = ("data=imagenet", "data.root=photos", "data.image_size=16", "data.batch_size=4", "data.val_size=8")
RUN += ("aug=cutout", "model=resnet9", "model.width=1", "model.schedule=constant", "trainer.max_epochs=2")


def data_module(source, folder, options):
    kind, _, mode = source.partition(" ")
    options = {"batch_size": 5, "seed": 3, "with_ids": True} | options
    if kind == "cifar":
        return CIFARDataModule(write_cifar(folder).root, **options)
    root = folder / kind
    if kind == "photos":
        write_photos(root / "train", {"a": 14, "b": 9, "c": 5})
        write_photos(root / "val", {"a": 3, "c": 4}, ".png")
    else:
        write_coco(root, suffix=".jpg")
    module = ImageNetDataModule if kind == "photos" else CocoDataModule
    if mode:
        root = pack(module(root), folder / "pack", mode)
    return module(root, 32, **options)


def digest(data):
    """A checksum of all whole numbers, a weighted mean of all floats, and the state that a run resumes from."""
    train = data.train_dataloader()
    loaders = [train, train, data.predict_dataloader(), *([data.val_dataloader()] if "val" in data.split_names else [])]
    checksum, means = 0, []
    for tensor in tree_leaves([batch for loader in loaders for batch in loader]):
        checksum = zlib.crc32(str(tensor.shape).encode(), checksum)
        if not tensor.is_floating_point():
            checksum = zlib.crc32(tensor.contiguous().numpy().tobytes(), checksum)
        elif tensor.numel():
            means.append((tensor.flatten().double() * torch.arange(tensor.numel()).double().cos()).mean().item())
    return {"checksum": checksum, "floats": sum(means), "state": train.state_dict()}


@pytest.mark.parametrize("case", CASES)
def test_a_seed_gives_the_batches_that_it_gave(case, tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.transforms.operations.ROUNDING", 0.0)  # the digests were made beside Pillow 13.0
    source, options = CASES[case]
    data, released = data_module(source, tmp_path, options), json.loads((HERE / "digests.json").read_text())[case]
    found = digest(data)
    assert found["checksum"] == released["checksum"]
    assert found["floats"] == pytest.approx(released["floats"], abs=1e-6)
    data.train_dataloader().load_state_dict(released["state"])


def test_its_checkpoint_resumes_in_mid_epoch(stoker, tmp_path):
    write_photos(tmp_path / "photos", {"a": 14, "b": 10})
    resumed = stoker("train", *RUN, f"ckpt_path={HERE}/stopped.ckpt")
    released = torch.load(HERE / "finished.pt", weights_only=True)
    torch.testing.assert_close(weights_of(resumed), released["weights"], atol=1e-4, rtol=1e-3)


def test_its_checkpoint_alone_is_enough_to_repeat_its_score(stoker, tmp_path):
    write_photos(tmp_path / "photos", {"a": 14, "b": 10})
    scored = stoker("train", "mode=validate", f"ckpt_path={HERE}/stopped.ckpt")
    expected = torch.load(HERE / "finished.pt", weights_only=True)["stopped"]
    assert {name: metrics_of(scored)[name] for name in expected} == pytest.approx(expected, rel=1e-4)
