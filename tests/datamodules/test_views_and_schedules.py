"""Views and repeats share one decode, and schedules follow from the epoch alone."""

from itertools import islice

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningModule
from torch.utils._pytree import tree_leaves

from stoker import CIFARDataModule, ImageDataModule, StokerError, preview
from stoker import transforms as T
from stoker.stores.files import Files
from support import joined, metrics_of, quiet_trainer, same, write_photos


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_photos(root, {"a": 16, "b": 5})
    return write_photos(root, {"c": 3}, ".png")


def opened(root, **options):
    return ImageDataModule(root, 28, **{"batch_size": 6, "with_ids": True, "train_cache_gb": 0} | options)


def columns(*loaders):
    """Each view, the labels and the ids, from the ranks in turn."""
    return joined(tree_leaves(batch) for step in zip(*loaders, strict=True) for batch in step)


@pytest.fixture
def reads(monkeypatch):
    counts, read_bundle = [], Files.read_bundle
    monkeypatch.setattr(Files, "read_bundle", lambda files, ids: counts.append(len(ids)) or read_bundle(files, ids))
    return counts


def test_each_view_has_the_pixels_of_its_own_pipeline(photos, reads):
    pipelines = [
        [T.Resize(40, "bicubic"), T.CenterCrop(36), T.Solarize(p=1)],
        [T.Resize((9, 20), keep_aspect_ratio=False), T.RandomVerticalFlip(1), T.GaussianBlur(1)],
    ]
    *views, _, _ = columns(opened(photos, aug=T.Views(pipelines)).train_dataloader())
    assert sum(reads) == 24
    for view, pipeline in zip(views, pipelines, strict=True):
        alone = opened(photos, geometry=False, aug=pipeline).train_dataloader()
        assert torch.equal(view, joined(alone)[0])


@pytest.mark.parametrize(
    ("aug", "sides"),
    [(T.Views.simclr(), [28] * 2), (T.Views.byol(16), [16] * 2), (T.Views.dino(), [28] * 2 + [12] * 6)],
)
def test_the_published_views_differ_from_each_other(photos, aug, sides):
    views, labels = next(iter(opened(photos, aug=aug, with_ids=False).train_dataloader()))
    assert [view.shape for view in views] == [(6, 3, side, side) for side in sides]
    assert labels.shape == (6,)
    assert len({view.sum().item() for view in views}) == len(sides)


@pytest.mark.parametrize("options", [{"aug": [T.Views.dino(), T.Cutout()]}, {"repeats": 3, "aug": T.TimmAugment()}])
def test_batches_do_not_depend_on_ranks_workers_kept_images_or_a_resume(photos, options):
    expected = columns(opened(photos, **options).train_dataloader())
    ranks = [opened(photos, batch_size=2, **options).train_dataloader(shard=(rank, 2)) for rank in range(2)]
    assert same([columns(*ranks)], [expected])
    others = {"batch_size": 5, "num_workers": 0, "train_cache_gb": 1}
    assert same([columns(opened(photos, **others, **options).train_dataloader())], [expected])
    stopped, resumed = (opened(photos, **options).train_dataloader() for _ in range(2))
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert same([columns(resumed)], [[column[6:] for column in expected]])


def test_repeats_are_decoded_once_and_augmented_apart(photos, reads):
    loader = opened(photos, repeats=3).train_dataloader()
    images, _, ids = joined(loader)
    assert sum(reads) == 8
    assert torch.equal(ids, ids[::3].repeat_interleave(3))
    assert len(ids.unique()) == 8
    assert len(images.flatten(1).unique(dim=0)) == 24
    assert len(torch.cat([joined(loader)[2] for _ in range(20)]).unique()) == 24
    with pytest.raises(StokerError, match="Set repeats=3"):
        opened(photos).train_dataloader().load_state_dict(loader.state_dict())


def test_preview_shows_the_views_side_by_side(photos):
    assert preview(opened(photos, aug=T.Views.dino()), samples=2).width == preview(opened(photos), epochs=8).width


def test_the_size_follows_the_epoch(photos, cifar):
    for data in (
        opened(photos, size_schedule={1: 16, "3": 20}),
        CIFARDataModule(cifar.root, size_schedule={1: 16, 3: 20}),
    ):
        loader = data.train_dataloader()
        assert [joined(loader)[0].shape[-1] for _ in range(5)] == [data.resolution[0], 16, 16, 20, 20]
        assert joined(data.train_eval_dataloader())[0].shape[-1] == data.resolution[0]
    views, *_ = next(iter(opened(photos, aug=T.Views.dino(local_views=1), size_schedule={0: 14}).train_dataloader()))
    assert [view.shape[-1] for view in views] == [14, 14, 6]


def test_a_transform_is_on_in_its_epochs_only_and_a_resume_agrees(photos):
    options = {
        "aug": {"mine": T.Cutout(), "grey": T.Grayscale()},
        "aug_epochs": {"mine": [1, -1]},
        "schedule_length": 4,
    }
    scheduled = opened(photos, **options).train_dataloader()
    off, on = (opened(photos, aug=aug).train_dataloader() for aug in (T.Grayscale(), options["aug"]))
    for epoch, expected in enumerate([off, on, on, off]):
        expected.set_epoch(epoch)
        assert same(scheduled, expected)
    scheduled.set_epoch(2)
    list(islice(scheduled, 2))
    resumed = opened(photos, **options).train_dataloader()
    resumed.load_state_dict(scheduled.state_dict())
    on.set_epoch(2)
    assert same(resumed, list(on)[2:])


def test_a_trainer_gives_the_end_and_labels_stay_soft(photos):
    class Watcher(LightningModule):
        def training_step(self, batch, _):
            seen.append(batch[1].count_nonzero(1).max().item())

        def configure_optimizers(self):
            return None

    seen, options = [], {"aug": T.Mixup(10), "aug_epochs": {"mixup": [0, -1]}, "batch_size": 24}
    quiet_trainer(max_epochs=3).fit(Watcher(), opened(photos, **options))
    assert seen == [2, 2, 1]
    with pytest.raises(StokerError, match="Set schedule_length"):
        opened(photos, **options).train_dataloader()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aug_epochs": {"mixup": [0, 3]}}, "names mixup, but training has only"),
        ({"aug_epochs": {"random_horizontal_flip": 3}}, "first epoch and its end"),
        ({"size_schedule": [1, 2]}, "takes a mapping"),
        ({"aug": [T.Views.simclr(), T.Mixup()]}, "do not go with Views"),
        ({"aug": T.Views.simclr(), "geometry": T.RandomResizedCrop(8)}, "nothing reads geometry"),
        ({"repeats": 2, "shuffle": False}, "shuffle=true"),
    ],
)
def test_mistakes(photos, options, message):
    with pytest.raises(StokerError, match=message):
        opened(photos, **options)


def test_simclr_trains_and_its_checkpoint_repeats_its_score(stoker):
    run = stoker("train", "experiment=simclr_quick", "model.width=2", "trainer.max_epochs=1", "data.batch_size=25")
    again = stoker("train", "mode=test", f"ckpt_path={run}/checkpoints/last.ckpt")
    assert metrics_of(again)["test/acc"] == metrics_of(run)["test/acc"]


def test_deit_trains_with_a_schedule_from_the_command_line(stoker, photos):
    data = f"data.root={photos}", "data.image_size=32", "data.global_batch_size=6", "data.val_size=6"
    schedules = "data.size_schedule={0:16,1:32}", "data.aug_epochs={timm:[0,-1]}", "trainer.max_epochs=2"
    run = stoker("train", "experiment=deit", "model.name=test_resnet", *data, *schedules)
    assert np.isfinite(metrics_of(run)["val/loss"])
