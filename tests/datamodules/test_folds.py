"""Folds divide the train set evenly by class, and never part a group."""

import csv
import statistics

import numpy as np
import pytest

from downloads import write_table
from stoker import ArrayDataModule, ImageDataModule, StokerError
from support import joined, metrics_of, write_photos

LABELS = np.repeat([0, 1, 2], [300, 80, 20])
GROUPS = LABELS * 1000 + np.random.default_rng(0).integers(0, 60, 400)


def held_out(**options):
    data = ArrayDataModule(np.zeros((400, 4, 4), np.uint8), LABELS, with_ids=True, normalize="none", **options)
    train, val = (
        np.concatenate([each[-1] for each in loader]) for loader in (data.train_dataloader(), data.val_dataloader())
    )
    assert sorted([*train, *val]) == list(range(400))
    return val


@pytest.mark.parametrize(("options", "slack"), [({}, 0), ({"columns": {"site": GROUPS}, "group_by": "site"}, 3)])
def test_each_sample_is_in_one_fold_and_each_fold_has_its_share_of_each_class(options, slack):
    folds = [held_out(folds=4, fold=fold, **options) for fold in range(4)]
    assert sorted(np.concatenate(folds)) == list(range(400))
    assert max(abs(np.bincount(LABELS[fold]) - [75, 20, 5]).max() for fold in folds) <= slack
    assert (sum(len(set(GROUPS[fold])) for fold in folds) == len(set(GROUPS))) == bool(options)
    assert set(held_out(folds=4, split_seed=1, **options)) != set(folds[0])


def test_val_size_keeps_groups_whole():
    val = held_out(val_size=0.2, columns={"site": GROUPS}, group_by="site")
    assert abs(len(val) - 80) <= 4
    assert np.isin(GROUPS, GROUPS[val]).sum() == len(val)


def test_folders_as_groups(tmp_path):
    for name in ("cat", "dog"):
        write_photos(tmp_path / name, {f"video{number}": 3 for number in range(4)})
    data = ImageDataModule(tmp_path, 8, folds=4, group_by="folder", with_ids=True)
    _, labels, ids = joined(data.val_dataloader())
    assert labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert len({data.file_name(sample).rpartition("/")[0] for sample in ids}) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 3, "fold": 3}, "fold must"),
        ({"folds": 3, "val_size": 5}, "not both"),
        ({"folds": 3, "group_by": "site"}, "no column site"),
        ({"folds": 4, "group_by": "site", "columns": {"site": LABELS}}, "too few"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(StokerError, match=message):
        held_out(**options)


def test_a_sweep_over_folds_ends_with_the_mean_and_spread(stoker, tmp_path):
    options = f"data.root={write_table(tmp_path / 'pets')}", "data.image_size=16", "data.group_by=patient"
    model = "model=resnet9", "model.width=1", "trainer.max_epochs=1"
    sweep = stoker("train", "-m", "data=images", *options, *model, "data.fold=0,1,2").parent
    losses = [metrics_of(path.parent)["val/loss"] for path in sweep.glob("*/metrics.json")]
    [row] = csv.DictReader((sweep / "summary_over_folds.csv").read_text().splitlines())
    assert len(set(losses)) == 3
    assert float(row["val/loss mean"]) == pytest.approx(statistics.mean(losses), abs=1e-3)
    assert float(row["val/loss std"]) == pytest.approx(statistics.stdev(losses), abs=1e-3)
