import time
from threading import current_thread

import numpy as np
import pytest
import timm.data
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from PIL import Image, ImageOps
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as vision

from jpegs import random_jpeg
from stoker import CIFARDataModule, ImageNetDataModule, StokerError
from stoker.images import fetching
from stoker.loading import streams
from stoker.plans import Plan
from stoker.stores import disks, files
from stoker.transforms import AutoAugment, Cutout, Draws, Mixup, RandomHorizontalFlip, RandomResizedCrop, Resize
from strangers import Stranger
from support import assert_same_distribution, by_id, joined, photo_like, quiet_trainer, same, to_pillow, write_photos

SIZES = [(120, 160), (333, 150), (47, 400), (20, 24), (65, 65), (600, 450)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Larger and smaller than the output, with hard edges, and one stored on its side."""
    root = tmp_path_factory.mktemp("photos")
    (root / "a").mkdir()
    for number, size in enumerate(SIZES):
        pixels, exif = photo_like(*size, number), Image.Exif()
        pixels[:, 5::17], pixels[:, :, 3::11], exif[0x0112] = 255, 0, 6 if number == 1 else 1
        to_pillow(pixels).save(root / f"a/{number}.jpg", quality=95, exif=exif)
    return root, [ImageOps.exif_transpose(Image.open(root / f"a/{number}.jpg")) for number in range(len(SIZES))]


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    root = tmp_path_factory.mktemp("uneven")
    write_photos(root / "train", {"a": 30, "b": 8, "c": 2})
    write_photos(root / "val", {"a": 2, "b": 2, "c": 2})
    return root


def assert_same_pixels(images, expected):
    assert torch.equal(images, torch.stack([vision.pil_to_tensor(image) for image in expected]))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("size", "scale", "keep"), [(56, 0.875, True), (75, 0.9, True), (56, 0.875, False), (40, 1, True)]
)
def test_evaluation_gives_pillows_pixels(photos, interpolation, size, scale, keep):
    data = ImageNetDataModule(
        photos[0], size, scale=scale, keep_aspect_ratio=keep, interpolation=interpolation, dtype="uint8"
    )
    side = int(size / scale)
    reference = v2.Compose(
        [v2.Resize(side if keep else (side, side), v2.InterpolationMode(interpolation)), v2.CenterCrop(size)]
    )
    assert_same_pixels(joined(data.train_eval_dataloader())[0], map(reference, photos[1]))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_training_gives_pillows_pixels(photos, monkeypatch, interpolation):
    drawn = []

    def rendering(painting, original=fetching.Rendering, **options):
        drawn.extend(zip(painting.plan.regions.tolist(), painting.plan.mirrored, strict=True))
        return original(painting, **options)

    monkeypatch.setattr(fetching, "Rendering", rendering)
    options = {"dtype": "uint8", "shuffle": False, "batch_size": 6, "num_workers": 0, "train_cache_gb": 0}
    loader = ImageNetDataModule(photos[0], (48, 40), interpolation=interpolation, **options).train_dataloader()
    images = torch.cat([joined(loader)[0] for _ in range(8)])
    crops = [
        vision.resized_crop(photo, *region, (48, 40), v2.InterpolationMode(interpolation))
        for photo, (region, _) in zip(photos[1] * 8, drawn, strict=True)
    ]
    assert_same_pixels(
        images, [ImageOps.mirror(crop) if mirrored else crop for crop, (_, mirrored) in zip(crops, drawn, strict=True)]
    )
    assert 12 < sum(mirrored for _, mirrored in drawn) < 36


@pytest.mark.parametrize(("height", "width"), [(375, 500), (600, 60), (2, 3)])
def test_crops_are_drawn_as_torchvision_draws_them(height, width):
    plan, count = Plan.whole(np.full((3000, 2), (height, width))), 3000
    RandomResizedCrop(8).place(plan, Draws(np.arange(count, dtype=np.uint64), "test"))
    torch.manual_seed(0)
    theirs = [list(v2.RandomResizedCrop(8).make_params([torch.empty(3, height, width)]).values()) for _ in range(count)]
    for pair in zip(plan.regions.T, np.array(theirs).T, strict=True):
        assert_same_distribution(*pair)


@pytest.mark.parametrize(
    "name", ["resnet18.a1_in1k", "vit_tiny_patch16_224", "vit_tiny_patch16_384", "convnext_tiny.fb_in22k_ft_in1k_384"]
)
def test_a_data_config_gives_timms_transform_unless_overridden(photos, name):
    config = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(name).to_dict())
    expected = torch.stack(list(map(timm.data.create_transform(**config), photos[1])))
    found = joined(ImageNetDataModule(photos[0], data_config=config).train_eval_dataloader())[0]
    torch.testing.assert_close(found, expected, atol=2.01 / 255 / min(config["std"]), rtol=0)
    assert ImageNetDataModule(photos[0], 64, data_config=config).image_shape == (3, 64, 64)


def test_random_evaluation_crops_and_flips_repeat_in_every_pass(uneven):
    def images(**options):
        loader = ImageNetDataModule(uneven, 16, eval_cache_gb=0, **options).train_eval_dataloader()
        assert same(loader, loader)
        return joined(loader)[0]

    plain, flipped = images(), images(eval_hflip=True, eval_vflip=True)
    kinds = torch.stack([(flipped == plain.flip(axes)).flatten(1).all(1) for axes in ((), (2,), (3,), (2, 3))])
    assert kinds.any(0).all()
    assert kinds.any(1).all()
    assert not torch.equal(images(eval_crop="random"), plain)


def test_without_a_crop_training_has_the_evaluation_resize(uneven):
    for geometry, axes in ((False, ()), (RandomHorizontalFlip(1), (3,))):
        data = ImageNetDataModule(uneven, 16, geometry=geometry, with_ids=True, batch_size=8)
        assert torch.equal(by_id(data.train_dataloader()), by_id(data.train_eval_dataloader()).flip(axes))
    with pytest.raises(StokerError, match="different sizes"):
        list(ImageNetDataModule(uneven, geometry=Resize(16), batch_size=8).train_dataloader())


def test_a_resize_works_on_cifar_and_in_its_evaluation(cifar):
    data = CIFARDataModule(cifar.root, geometry=Resize(48, "bicubic"), dtype="uint8")
    assert_same_pixels(
        joined(data.test_dataloader())[0], [to_pillow(image).resize((48, 48), Image.BICUBIC) for image in cifar.test]
    )


def test_augmentation_does_not_depend_on_how_files_are_grouped(uneven, monkeypatch):
    def images(**options):
        return by_id(
            ImageNetDataModule(uneven, 24, aug=[AutoAugment(), Cutout()], with_ids=True, **options).train_dataloader()
        )

    expected = images(batch_size=40, num_workers=0)
    monkeypatch.setattr(disks, "BUNDLE_BYTES", 3000)
    assert torch.equal(images(batch_size=5, num_workers=3), expected)


@pytest.mark.parametrize("bundle_bytes", [3000, 2**20])
def test_a_slow_disk_is_read_ahead_by_many_threads_until_it_is_fast_again(uneven, monkeypatch, bundle_bytes):
    def loader():
        return ImageNetDataModule(uneven, 64, batch_size=5, num_workers=1, train_cache_gb=0).train_dataloader()

    fast, slow, readers = loader(), loader(), set()
    expected, read_files = [list(fast) for _ in range(5)], disks.read_files

    def noted(*arguments):
        readers.add(current_thread().name.partition("_")[0])
        time.sleep(0.002)
        read_files(*arguments)

    monkeypatch.setattr(disks, "read_files", noted)
    monkeypatch.setattr(disks, "BUNDLE_BYTES", bundle_bytes)
    monkeypatch.setattr(disks, "SECONDS_PER_BYTE", -1e-4)  # which adds to every wait
    assert all(same(slow, epoch) for epoch in expected[:3])
    assert {"stoker-ahead", "stoker-reader"} <= readers
    monkeypatch.setattr(disks, "SECONDS_PER_BYTE", 1)
    assert same(slow, expected[3])
    readers.clear()
    assert same(slow, expected[4])
    assert readers == {"stoker"}


@pytest.mark.parametrize("options", [{}, {"channels": 1}, {"aug": [AutoAugment(), Mixup()]}, {"dtype": "uint8"}])
def test_a_batch_that_is_built_in_parts_is_the_same(uneven, monkeypatch, options):
    def loader(workers):
        return ImageNetDataModule(uneven, 24, batch_size=19, num_workers=workers, **options).train_dataloader()

    expected = list(loader(0))
    monkeypatch.setattr(streams, "PART_PIXELS", 4 * 24 * 24)
    monkeypatch.setattr(streams, "LEAST_PART_PIXELS", 1)
    assert same(loader(3), expected)


@pytest.mark.parametrize(("budget", "decoded"), [(None, 0), (25 * 3 * 224 * 224 / 1e9, 16), (0, 40)])
def test_evaluation_pixels_are_kept_within_the_budget(uneven, monkeypatch, budget, decoded):
    data = ImageNetDataModule(uneven, batch_size=8, eval_cache_gb=budget, dtype="uint8", num_workers=0)
    first, opened = list(data.train_eval_dataloader()), []
    expected = [(images.clone(), labels) for images, labels in first]
    first[0][0].zero_()
    read = files.Listing.read_bundle
    monkeypatch.setattr(files.Listing, "read_bundle", lambda store, ids: opened.extend(ids) or read(store, ids))
    assert same(data.train_eval_dataloader(), expected)
    assert len(opened) == decoded


@pytest.mark.parametrize(
    ("weights", "counts"),
    [("balanced", [40 / 3] * 3), ({"a": 0, "c": 4}, [0, 20, 20]), ([1] * 10 + [0] * 28 + [5, 5], [20, 0, 20])],
)
def test_weighted_orders_draw_in_proportion_and_repeats_differ(uneven, weights, counts):
    loader = ImageNetDataModule(uneven, 16, weights=weights, batch_size=8, aug=Cutout()).train_dataloader()
    epochs = [joined(loader) for _ in range(20)]
    images, labels = joined(epochs)
    assert (labels.bincount() / 20).tolist() == pytest.approx(counts, abs=1.5)
    assert len(images.unique(dim=0)) == 800


def test_subsets_are_seeded_and_stratified(uneven):
    def files_of(**options):
        data = ImageNetDataModule(uneven, 16, with_ids=True, **options)
        return data, [data.file_name(sample) for sample in joined(data.train_eval_dataloader())[2]]

    _, half = files_of(subset_fraction=0.5)
    assert [sum(name[0] == label for name in half) for label in "abc"] == [15, 4, 1]
    assert files_of(subset_fraction=0.5, seed=1)[1] == half != files_of(subset_fraction=0.5, split_seed=1)[1]
    kept = set()
    for seed in range(6):
        data, names = files_of(subset_classes=2, split_seed=seed)
        assert sorted({name[0] for name in names}) == data.class_names
        assert joined(data.val_dataloader())[1].tolist() == [0, 0, 1, 1]
        kept.add(tuple(data.class_names))
    assert len(kept) > 1


def test_a_weighted_subset_resumes_and_a_changed_folder_is_refused(uneven, tmp_path):
    def fit(root=uneven, ckpt_path=None, weights="balanced", **options):
        model = Stranger()
        data = ImageNetDataModule(root, 32, weights=weights, subset_fraction=0.5, batch_size=6, with_ids=True)
        quiet_trainer(max_epochs=2, **options).fit(model, data, ckpt_path=ckpt_path)
        return model.trained

    unbroken = fit(callbacks=[ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1)])
    assert fit(ckpt_path=tmp_path / "step=2.ckpt") == unbroken[2:]
    with pytest.raises(StokerError, match="weighting has changed"):
        fit(ckpt_path=tmp_path / "step=2.ckpt", weights=None)
    with pytest.raises(StokerError, match="dataset has changed"):
        fit(write_photos(tmp_path / "other", {"a": 30, "b": 8, "c": 3}), tmp_path / "step=2.ckpt")


def test_evaluation_takes_the_checkpoints_class_map(uneven, tmp_path):
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(Stranger(), ImageNetDataModule(uneven, 32, batch_size=8, with_ids=True))
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    data = ImageNetDataModule(write_photos(tmp_path / "new/val", {"c": 2}).parent, 32, with_ids=True)
    quiet_trainer().validate(Stranger(), datamodule=data, ckpt_path=tmp_path / "model.ckpt", verbose=False)
    assert joined(data.val_dataloader())[1].tolist() == [2, 2]


@pytest.mark.parametrize("options", [{}, {"weights": "balanced", "channels": 1}, {"num_workers": 0}])
def test_a_small_train_set_is_decoded_once_with_the_same_pixels(tmp_path, monkeypatch, options):
    root, generator = write_photos(tmp_path, {"a": 5, "b": 4}, ".png"), np.random.default_rng(0)
    for number in range(20):
        (root / f"a/{number}.jpg").write_bytes(random_jpeg(generator))
    kept, plain, too_small = (
        ImageNetDataModule(root, 24, batch_size=4, drop_last=False, train_cache_gb=budget, **options)
        for budget in (None, 0, 1e-4)
    )
    loaders = [data.train_dataloader() for data in (kept, plain, too_small)]
    for epoch in range(4):
        if epoch == 2:
            for path in root.glob("b/*"):
                Image.new("RGB", (40, 30), "red").save(path)
        expected = list(loaders[1])
        assert same(loaders[0], expected)
        assert same(loaders[2], expected)
    assert kept.loaders.kept_images["train"].used > 1e5 > too_small.loaders.kept_images["train"].used
    monkeypatch.setattr(files.Listing, "read_bundle", None)
    loaders[0].set_epoch(3)
    assert same(loaders[0], expected)
