import numpy as np
import pytest
import torch

from stoker import ArrayDataModule, CIFARDataModule, StokerError
from stoker.transforms import AutoAugment, Cutout, Mixup
from support import joined, same

IMAGES, LABELS = np.random.default_rng(0).integers(0, 200, (6, 9, 14, 3), np.uint8), [0, 1, 2, 0, 1, 2]


def test_it_is_cifars_pipeline(cifar):
    options = {"aug": [AutoAugment(), Cutout(), Mixup()], "normalize": "symmetric", "val_size": 20, "batch_size": 16}
    own = ArrayDataModule(
        cifar.train, cifar.train_labels, test_images=cifar.test, test_labels=cifar.test_labels, **options
    )
    reference = CIFARDataModule(cifar.root, **options)
    for loader in ("train_dataloader", "val_dataloader", "test_dataloader"):
        assert same(getattr(own, loader)(), getattr(reference, loader)())


@pytest.mark.parametrize("form", ["nhwc", "nchw", "fortran", "read-only map", "list", "grey", "one channel"])
def test_images_as_people_keep_them(tmp_path, form):
    np.save(tmp_path / "images.npy", np.ascontiguousarray(IMAGES.transpose(0, 3, 1, 2)))
    given = {
        "nhwc": IMAGES,
        "nchw": torch.from_numpy(IMAGES).permute(0, 3, 1, 2),
        "fortran": np.asfortranarray(IMAGES),
        "read-only map": np.load(tmp_path / "images.npy", "r"),
        "list": list(IMAGES),
        "grey": IMAGES[..., 0],
        "one channel": IMAGES[..., :1],
    }[form]
    data = ArrayDataModule(given, np.array(LABELS, np.float32)[:, None], dtype="uint8")
    images, labels = joined(data.train_eval_dataloader())
    assert np.array_equal(
        images.permute(0, 2, 3, 1), IMAGES[..., [0, 0, 0]] if form in ("grey", "one channel") else IMAGES
    )
    assert (labels.tolist(), data.class_names, data.image_shape) == (LABELS, ["0", "1", "2"], (3, 9, 14))


def test_statistics_are_measured_and_the_arrays_left_alone():
    given = np.ascontiguousarray(IMAGES.transpose(0, 3, 1, 2))
    data = ArrayDataModule(given, LABELS, val_images=IMAGES[:2], val_labels=[3, 0], aug=AutoAugment(), geometry=False)
    list(data.train_dataloader())
    std, mean = torch.std_mean(joined(data.train_eval_dataloader())[0], (0, 2, 3), correction=0)
    torch.testing.assert_close((mean, std), (torch.zeros(3), torch.ones(3)))
    assert (data.num_classes, data.split_sizes) == (4, {"train": 6, "val": 2})
    assert np.array_equal(given, IMAGES.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": IMAGES / 255}, "must be uint8"),
        ({"images": IMAGES.reshape(6, -1)}, "N x H x W x 3"),
        ({"images": IMAGES[:0], "labels": []}, "not empty"),
        ({"images": [IMAGES[0], IMAGES[0, :5]]}, "one shape"),
        ({"images": IMAGES[:, :3]}, "Set channels_first"),
        ({"labels": LABELS[:5]}, "6 images but 5 labels"),
        ({"labels": [-1] * 6}, "whole number from 0"),
        ({"labels": [0.5] * 6, "task": "classification"}, "whole number from 0"),
        ({"labels": list("abcdef")}, "whole number from 0"),
        ({"labels": np.eye(3)[LABELS]}, "argmax"),
        ({"labels": [10**12] * 6}, "at most 10,000,000 classes"),
        ({"class_names": ["a", "b"]}, "label 2, but at most 2 classes"),
        ({"val_images": IMAGES}, "both val_images and val_labels"),
        ({"test_images": IMAGES[:, :5], "test_labels": LABELS}, r"test_images are \(5, 14\)"),
        ({"val_images": IMAGES, "val_labels": LABELS, "val_size": 2}, "not both"),
    ],
)
def test_bad_arrays_are_explained(changes, message):
    with pytest.raises(StokerError, match=message):
        ArrayDataModule(**{"images": IMAGES, "labels": LABELS} | changes)
