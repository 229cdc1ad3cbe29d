import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from stoker import ArrayDataModule, CIFARDataModule
from stoker.images.decoding import Decoding, ImageFile
from stoker.images.fetching import fetch
from stoker.images.rendering import Painting
from stoker.plans import Plan
from stoker.stores.arrays import Arrays
from stoker.stores.files import Files
from stoker.transforms import AutoAugment, CenterCrop, RandomCrop, RandomHorizontalFlip, Resize
from stoker.transforms.draws import Draws
from support import by_id, from_pillow, photo_like, to_pillow

sides = st.integers(1, 70)


@given(sides, sides, sides, sides, st.integers(-75, 75), st.integers(-75, 75), st.booleans())
def test_a_window_equals_pillows_pad_crop_and_mirror(height, width, out_height, out_width, top, left, mirrored):
    image, fill = photo_like(height, width), (1, 2, 3)
    top, left = top % (height + out_height + 2) - out_height - 1, left % (width + out_width + 2) - out_width - 1

    [fetched] = fetch(Arrays(image[None]), np.zeros(1, np.int64), np.zeros(1, np.uint64), Decoding())
    plan = Plan.whole(fetched.sizes)
    plan.top[:], plan.left[:], plan.mirrored[:], plan.fills[:] = top, left, mirrored, fill
    guarded = np.full((3, 3, out_height, out_width), 77, np.uint8)
    fetched.render(Painting(plan, guarded[1:2]))
    expected = Image.new("RGB", (out_width, out_height), fill)
    expected.paste(to_pillow(image), (-left, -top))
    np.testing.assert_array_equal(guarded[1], from_pillow(ImageOps.mirror(expected) if mirrored else expected))
    assert (guarded[::2] == 77).all()


def test_offsets_and_flips_are_uniform_and_independent():
    count = 81 * 2 * 400
    keys = np.arange(count, dtype=np.uint64)
    plan = Plan.whole(np.full((count, 2), 32))
    RandomCrop(padding=4).place(plan, Draws(keys, "crop"))
    RandomHorizontalFlip().place(plan, Draws(keys, "flip"))
    outcomes, counts = np.unique([plan.top, plan.left, plan.mirrored], axis=1, return_counts=True)
    assert outcomes.min() == -4
    assert outcomes.max() == 4
    assert len(counts) == 162
    assert np.abs(counts - 400).max() < 90


def test_the_standard_geometry_is_a_crop_of_the_padded_image(cifar):
    images = by_id(CIFARDataModule(cifar.root, dtype="uint8", with_ids=True).train_dataloader())
    draws = set()
    for image, original in zip(images, cifar.train, strict=True):
        crops = torch.nn.functional.pad(original, (4, 4, 4, 4)).unfold(1, 32, 1).unfold(2, 32, 1).permute(1, 2, 0, 3, 4)
        matches = (torch.stack([crops, crops.flip(-1)]) == image).flatten(3).all(3).nonzero()
        assert len(matches) == 1
        draws.add(tuple(matches[0].tolist()))
    assert len(draws) > 60


def test_the_cdarts_policy_brings_grey_padding(cifar):
    def commonest_level(variant):
        data = CIFARDataModule(cifar.root, aug=AutoAugment(variant=variant), dtype="uint8", with_ids=True)
        border = by_id(data.train_dataloader())[:, :, :, 0].flatten().bincount()
        return border.argmax().item()

    assert (commonest_level("torchvision"), commonest_level("cdarts")) == (0, 128)


def test_a_crop_of_another_size(cifar):
    data = CIFARDataModule(cifar.root, geometry=[RandomCrop((24, 20))])
    assert data.image_shape == (3, 24, 20)
    assert next(iter(data.train_dataloader()))[0].shape == (100, 3, 24, 20)


@settings(max_examples=150)
@given(
    st.lists(st.integers(1, 150), min_size=4, max_size=4), st.sampled_from(["bilinear", "bicubic"]), st.integers(1, 80)
)
def test_a_resize_and_a_cut_equal_pillows_bit_for_bit(sides, interpolation, crop):
    height, width, *size = sides
    pixels = np.random.default_rng(crop).integers(0, 256, (1, 3, height, width), np.uint8)
    geometry = [Resize(size, interpolation, keep_aspect_ratio=False), CenterCrop(crop), RandomHorizontalFlip(crop % 2)]
    ((images, _),) = ArrayDataModule(
        pixels, [0], channels_first=True, geometry=geometry, dtype="uint8"
    ).train_dataloader()
    top, left = (round((side - crop) / 2) for side in size)
    expected = to_pillow(pixels[0]).resize(size[::-1], Image.Resampling[interpolation.upper()])
    expected = from_pillow(expected.crop((left, top, left + crop, top + crop)))
    assert np.array_equal(images[0], expected[:, :, :: -1 if crop % 2 else 1])


@pytest.mark.parametrize("progressive", [False, True])
def test_an_image_with_two_rows_is_decoded_once_for_both_views(tmp_path, monkeypatch, progressive):
    to_pillow(photo_like(60, 50)).save(tmp_path / "photo.jpg", progressive=progressive)
    decoded, decode = [], ImageFile.stored_piece
    monkeypatch.setattr(ImageFile, "stored_piece", lambda *parts: decoded.append(1) or decode(*parts))
    [fetched] = fetch(Files([tmp_path / "photo.jpg"]), np.zeros(1, np.int64), np.zeros(1, np.uint64), Decoding())
    plan, views = Plan.whole(fetched.sizes.repeat(2, 0)), np.empty((2, 3, 16, 16), np.uint8)
    plan.images = np.zeros(2, np.int64)
    plan.resize(np.array([[0, 0, 20, 20], [30, 20, 30, 30]]), np.full((2, 2), 16), "bilinear")
    fetched.render(Painting(plan, views))
    for view, box in zip(views, [(0, 0, 20, 20), (20, 30, 50, 60)], strict=True):
        expected = Image.open(tmp_path / "photo.jpg").crop(box).resize((16, 16), Image.Resampling.BILINEAR)
        np.testing.assert_array_equal(view, from_pillow(expected))
    assert len(decoded) == progressive  # by the library
