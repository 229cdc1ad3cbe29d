import shutil

import pytest
import torch

from stoker import CIFARDataModule, StokerError
from stoker.transforms import AutoAugment, Cutout, NoAugmentation, Normalize, RandomCrop
from support import by_id, joined, same


def ids_of(loader):
    return joined(loader)[2].tolist()


@pytest.fixture
def data(cifar):
    return lambda **options: CIFARDataModule(cifar.root, with_ids=True, **{"batch_size": 16} | options)


def test_augment_trains_on_everything_and_has_no_validation(data):
    assert data().split_sizes == {"train": 100, "test": 23}
    assert data().val_dataloader() == []
    assert (data().num_classes, data().image_shape) == (10, (3, 32, 32))


@pytest.mark.parametrize(("val_size", "count"), [(20, 20), (0.3, 30), (15, 15), (1, 1)])
def test_validation_is_stratified_disjoint_and_unaugmented(data, cifar, val_size, count):
    module = data(val_size=val_size, dtype="uint8")
    images, labels, ids = joined(module.val_dataloader())
    assert module.split_sizes == {"train": 100 - count, "val": count, "test": 23}
    assert sorted(ids.tolist() + ids_of(module.train_dataloader())) == list(range(100))
    assert (labels.bincount(minlength=10) - count / 10).abs().max() < 1
    assert torch.equal(images, cifar.train[ids])


def test_splits_depend_on_split_seed_alone(data):
    held_out = [
        ids_of(data(val_size=20, **options).val_dataloader()) for options in ({}, {"seed": 9}, {"split_seed": 9})
    ]
    assert held_out[0] == held_out[1] != held_out[2]


def test_search_halves_are_disjoint_and_stratified(data, cifar):
    module = data(split="search", search_fraction=0.7)
    first, second = ids_of(module.train_dataloader()), ids_of(module.arch_dataloader())
    assert sorted(first + second) == list(range(100))
    assert cifar.train_labels[second].bincount().tolist() == [3] * 10
    assert ids_of(module.val_dataloader()) == sorted(second) != second


def test_search_halves_in_file_order(data):
    module = data(split="search", stratified=False)
    assert sorted(ids_of(module.train_dataloader())) == list(range(50))
    assert ids_of(module.val_dataloader()) == list(range(50, 100))


def test_the_second_half_gets_the_same_aug(data):
    images, _, ids = joined(data(split="search", aug=Cutout()).arch_dataloader())
    assert torch.equal(images, by_id(data(aug=Cutout()).train_dataloader())[ids])


def test_search_does_not_read_the_test_set(cifar, tmp_path):
    shutil.copytree(cifar.folder, tmp_path / "copy")
    (tmp_path / "copy/test_batch").write_bytes(b"unreadable")
    module = CIFARDataModule(tmp_path / "copy", split="search", paired=True)
    module.prepare_data()
    module.setup("fit")
    assert len([*module.train_dataloader(), *module.val_dataloader()]) == 2
    with pytest.raises(StokerError, match="test_batch"):
        module.setup("test")


@pytest.mark.parametrize("fraction", [0.5, 0.8, 0.2])
def test_a_paired_epoch_is_one_pass_over_the_first_half(data, fraction):
    options = {"split": "search", "search_fraction": fraction, "aug": Cutout()}
    batches = list(data(paired=True, **options).train_dataloader())
    assert same([batch["weights"] for batch in batches], data(**options).train_dataloader())
    assert all(len(batch["arch"][0]) == len(batch["weights"][0]) for batch in batches)
    images, _, ids = joined(batch["arch"] for batch in batches)
    second_half = set(ids_of(data(**options).val_dataloader()))
    assert set(ids.tolist()) <= second_half
    assert len(set(ids.tolist())) == min(len(ids), len(second_half))
    assert len(images.unique(dim=0)) == len(images)


def test_no_augmentation_is_the_evaluation_transform(data):
    expected = by_id(data().train_eval_dataloader())
    assert torch.equal(by_id(data(aug=NoAugmentation()).train_dataloader()), expected)
    assert torch.equal(by_id(data(geometry=False).train_dataloader()), expected)


def test_stages_run_in_their_own_order(data):
    assert same(*(data(aug=aug).train_dataloader() for aug in ([Cutout(), AutoAugment()], [AutoAugment(), Cutout()])))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "cifar20"}, "name must be one of cifar10, cifar100"),
        ({"split": "train"}, "split must be one of"),
        ({"batch_size": 0}, "batch_size must be a whole number"),
        ({"batch_size": 1.5}, "batch_size must be a whole number"),
        ({"drop_last": "no"}, "drop_last must be true or false"),
        ({"val_size": 1.5}, "val_size must be a fraction"),
        ({"val_size": 100}, "takes 100 of 100"),
        ({"val_size": 0.001}, "takes 0 of 100"),
        ({"dtype": "int8"}, "dtype must be one of"),
        ({"paired": True}, "Set split=search"),
        ({"split": "search", "val_size": 5}, "Set search_fraction"),
        ({"split": "search", "test_curve": True}, "never reads the test set"),
        ({"split": "search", "search_fraction": 1}, "Both parts need"),
        ({"aug": "cutout"}, "aug takes transforms"),
        ({"aug": [Cutout]}, "aug takes transforms"),
        ({"aug": [NoAugmentation(), Cutout()]}, "does not stack"),
        ({"aug": Normalize()}, "pass it as normalize"),
        ({"aug": Cutout(), "dtype": "uint8"}, "cannot be used with dtype=uint8"),
        ({"aug": RandomCrop(8)}, "one crop only"),
        ({"geometry": RandomCrop(64)}, "does not fit"),
        ({"geometry": Cutout()}, "Put that in aug"),
    ],
)
def test_a_bad_argument_is_named(data, options, message):
    with pytest.raises(StokerError, match=message):
        data(**options).setup("fit")
