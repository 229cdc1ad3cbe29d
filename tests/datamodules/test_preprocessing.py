"""Evaluation matches training, and a DataModule says what it does."""

import numpy as np
import pytest
import timm.data
import torch
from PIL import Image
from torchvision.transforms import v2

from stoker import ArrayDataModule, CIFARDataModule, CocoDataModule, ImageNetDataModule, StokerError
from stoker.transforms import (
    CenterCrop,
    ColorJitter,
    Cutout,
    PerSample,
    PixelTransform,
    RandomCrop,
    RandomResizedCrop,
    Resize,
)
from support import joined, to_pillow, write_photos


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({"geometry": RandomResizedCrop(56)}, v2.Resize(56)),
        ({"geometry": RandomResizedCrop((40, 48))}, v2.Compose([v2.Resize(48), v2.CenterCrop((40, 48))])),
        ({"geometry": RandomCrop(24)}, v2.CenterCrop(24)),
        ({"geometry": CenterCrop(24)}, v2.CenterCrop(24)),
        ({"geometry": [Resize(40), RandomCrop(36)]}, v2.Compose([v2.Resize(40), v2.CenterCrop(36)])),
        ({"aug": PerSample(v2.Resize(48))}, v2.Resize(48)),
    ],
)
def test_evaluation_on_cifar_follows_the_training_size(cifar, options, reference):
    data = CIFARDataModule(cifar.root, dtype="uint8", **options)
    expected = torch.stack([v2.functional.pil_to_tensor(reference(to_pillow(image))) for image in cifar.test])
    assert torch.equal(joined(data.test_dataloader())[0], expected)
    assert data.image_shape == expected.shape[1:]


def test_evaluation_on_files_follows_the_training_size(tmp_path, coco):
    def images(**options):
        return joined(ImageNetDataModule(write_photos(tmp_path, {"a": 2}), **options).train_eval_dataloader())[0]

    assert torch.equal(images(geometry=RandomResizedCrop(24)), images(image_size=24))
    assert torch.equal(images(image_size=24, eval_image_size=40), images(image_size=40))
    boxes = CocoDataModule(coco.root, match=False, geometry=RandomResizedCrop(24))
    assert next(iter(boxes.val_dataloader())).images.shape[2:] == (24, 24)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_callable_that_crops_for_itself_gets_whole_images(tmp_path, workers):
    files = sorted(write_photos(tmp_path, {"a": 3, "b": 3}).rglob("*.jpg"))
    squash, evaluation = (
        v2.Compose([v2.Resize((24, 24)), v2.PILToTensor(), v2.ToDtype(torch.float32)]),
        timm.data.create_transform(24),
    )
    options = {"geometry": False, "shuffle": False, "batch_size": 3, "num_workers": workers}
    data = ImageNetDataModule(tmp_path, aug=PerSample(squash, evaluation), **options)
    for loader, transform in ((data.train_dataloader(), squash), (data.train_eval_dataloader(), evaluation)):
        assert torch.equal(joined(loader)[0], torch.stack([transform(Image.open(file)) for file in files]))
    with pytest.raises(StokerError, match="put it before ColorJitter"):
        ImageNetDataModule(tmp_path, aug=[ColorJitter(0.1), PerSample(squash, evaluation)], geometry=False)


def test_a_transform_of_ones_own_must_say_that_boxes_stay_in_place(coco):
    class Mirror(PixelTransform):
        def apply(self, images, draws):
            return images[..., ::-1]

    class Invert(PixelTransform):
        keeps_positions = True

        def apply(self, images, draws):
            return ~images

    with pytest.raises(StokerError, match="keeps_positions = True"):
        CocoDataModule(coco.root, aug=Mirror())
    plain, inverted = (CocoDataModule(coco.root, aug=aug, dtype="uint8").train_dataloader() for aug in (None, Invert()))
    assert torch.equal(~joined(plain)[0], joined(inverted)[0])


@pytest.mark.parametrize("kind", [CIFARDataModule, ImageNetDataModule, CocoDataModule])
def test_printing_reads_and_fetches_nothing(tmp_path, kind):
    text = str(kind(tmp_path / "nowhere", aug=Cutout()))
    assert all(part in text for part in (str(tmp_path / "nowhere"), "not read yet", "Cutout", "pixels"))
    assert not list(tmp_path.iterdir())


def test_printing_says_what_has_been_read(tmp_path):
    data = ImageNetDataModule(write_photos(tmp_path, {"cat": 3, "dog\x1b[2J": 3}), 48, val_size=2)
    data.setup("fit")
    assert str(data).splitlines() == [
        f"ImageNetDataModule: a folder for each class in {tmp_path}",
        "  splits     train 4, val 2",
        "  classes    2 (cat, 'dog\\x1b[2J')",
        "  training   48 x 48 pixels: RandomResizedCrop, RandomHorizontalFlip, Normalize",
        "  evaluation 48 x 48 pixels: Resize, CenterCrop, Normalize",
    ]
    assert "train 4" in str(ArrayDataModule(np.zeros((4, 8, 8), np.uint8), [0, 1, 0, 1]))


@pytest.mark.parametrize(
    ("kind", "wrong", "right"),
    [(CIFARDataModule, "batchsize", "batch_size"), (ImageNetDataModule, "img_size", "image_size")],
)
def test_a_misspelt_argument_gets_the_right_one(kind, wrong, right):
    with pytest.raises(StokerError, match=f"{kind.__name__} has no option {wrong}. Did you mean {right}?"):
        kind(**{wrong: 8})
