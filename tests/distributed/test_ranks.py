"""The DataModule on real ranks, with stock Lightning and a stranger's model."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from lightning.pytorch.callbacks import ModelCheckpoint

from own_datasets import own_scores
from stoker import CIFARDataModule, ImageNetDataModule, workers
from stoker.transforms import Cutout
from strangers import Stranger
from support import joined, quiet_trainer, run_python, torchrun, write_photos


def data(root, **options):
    return CIFARDataModule(
        root, **{"aug": Cutout(), "batch_size": 12, "val_size": 13, "with_ids": True, "seed": 0} | options
    )


@pytest.fixture(scope="module", params=[2, 3])
def run(request, cifar, tmp_path_factory):
    folder, alone = tmp_path_factory.mktemp("ranks"), Stranger()
    saver = ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=5)
    quiet_trainer(max_epochs=2, callbacks=[saver]).fit(alone, data(cifar.root))
    (folder / "step=5.ckpt").rename(folder / "one_process.ckpt")
    (write_photos(folder / "photos", {"a": 20, "b": 4}) / "a/0_3.jpg").write_bytes(b"")
    run_python(*torchrun(request.param), Path(__file__).parent / "programs/on_ranks.py", cifar.root, folder)
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(request.param)]
    return SimpleNamespace(ranks=ranks, alone=alone.trained, folder=folder)


def global_batches(run, key, ids_of=lambda step: step):
    """Fails if the ranks' step counts differ or a batch is empty."""
    steps = [[ids_of(part) for part in step] for step in zip(*(seen[key] for seen in run.ranks), strict=True)]
    assert all(part for step in steps for part in step)
    return [[sample for part in step for sample in part] for step in steps]


def flat(batches):
    return [sample for batch in batches for sample in batch]


@pytest.mark.parametrize(("key", "first"), [("fit True", 0), ("fit False", 0), ("bare", 0), ("resumed", 5)])
def test_global_batches_and_their_pixels_are_those_of_one_process(run, key, first):
    assert global_batches(run, key, lambda step: step[1]) == [ids for _, ids, _ in run.alone[first:]]
    sums = [sum(parts) for parts in global_batches(run, key, lambda step: step[2:])]
    assert sums == pytest.approx([total for _, _, total in run.alone[first:]], abs=1e-6)


def test_one_process_resumes_from_the_ranks_checkpoint(run, cifar):
    model = Stranger()
    quiet_trainer(max_epochs=2).fit(model, data(cifar.root), ckpt_path=run.folder / "True/step=3.ckpt")
    assert model.trained == run.alone[3:]


def test_plain_loops_and_fabric_shard_by_the_process_group(run):
    expected = [ids for _, ids, _ in run.alone]
    assert global_batches(run, "plain") == expected
    assert global_batches(run, "fabric") == expected[:8]
    assert all(flat(seen["unsharded"]) == list(range(23)) for seen in run.ranks)


def test_a_weighted_subset_with_a_skipped_image_keeps_the_ranks_in_step(run):
    options = {"on_bad_image": "skip", "weights": "balanced", "subset_fraction": 0.8, "with_ids": True, "seed": 0}
    loader = ImageNetDataModule(run.folder / "photos", 32, batch_size=6, **options).train_dataloader()
    assert global_batches(run, "photos", lambda step: step[1]) == [ids.tolist() for _, _, ids in (*loader, *loader)]


def test_both_halves_of_the_search_are_sharded(run):
    first, second = (flat(global_batches(run, "paired", lambda step, n=half: step[n])[:5]) for half in (1, 2))
    assert sorted(first + second) == list(range(100))
    assert flat(global_batches(run, "arch")) == second


@pytest.mark.parametrize("mode", ["validate", "test", "predict"])
def test_evaluation_counts_each_sample_once(run, cifar, mode):
    expected = joined(data(cifar.root).val_dataloader())[2].tolist() if mode == "validate" else list(range(23))
    assert flat(global_batches(run, mode)) == expected
    for seen in run.ranks if mode != "predict" else []:
        scores = {"mean_id": sum(expected) / len(expected), "one_epoch": 1}
        assert seen[f"{mode} scores"] == pytest.approx(scores, rel=1e-6)
        assert seen["bare score"] == seen["score in fit"] == pytest.approx(seen["validate scores"]["mean_id"])


def test_what_cannot_be_shared_is_the_same_error_on_every_rank(run):
    too_few, batch_of_one, undivided = run.ranks[0]["refusals"]
    assert all(seen["refusals"] == run.ranks[0]["refusals"] for seen in run.ranks)
    assert "fewer than the" in too_few
    assert "at batch size 1" in batch_of_one
    assert "global_batch_size=7 cannot be divided" in undivided


@pytest.mark.parametrize(
    ("cores", "variables", "expected"),
    [
        (8, {}, 8),
        (128, {}, 16),
        (8, {"LOCAL_WORLD_SIZE": "4", "LOCAL_RANK": "0"}, 2),
        (2, {"LOCAL_WORLD_SIZE": "4", "LOCAL_RANK": "0"}, 1),
        (8, {"SLURM_NTASKS_PER_NODE": "4", "SLURM_CPUS_PER_TASK": "8"}, 8),
        (32, {"SLURM_NTASKS_PER_NODE": "4", "SLURM_CPUS_PER_TASK": "8"}, 8),
        (8, {"SLURM_CPUS_PER_TASK": "8", "LOCAL_WORLD_SIZE": "4", "LOCAL_RANK": "0"}, 2),
    ],
)
def test_default_workers_share_the_cores(cifar, monkeypatch, cores, variables, expected):
    monkeypatch.setattr(workers.joblib, "cpu_count", lambda: cores)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert data(cifar.root).train_dataloader().stream.workers == expected


def test_each_kind_of_target_scores_as_in_one_process(run):
    expected = own_scores(quiet_trainer)
    assert len(expected) == 22
    for seen in run.ranks:
        assert seen["own scores"] == pytest.approx(expected, rel=1e-5)


def test_scores_of_boxes_and_masks_are_the_same_on_any_number_of_ranks(coco):
    program = Path(__file__).parent / "programs/scoring.py"
    alone, shared = (
        json.loads(run_python(*launcher, program, coco.root).stdout.splitlines()[-1]) for launcher in ((), torchrun(3))
    )
    assert shared == alone
    assert all(0.1 < alone[name] < 0.99 for name in ("map", "mask_map", "miou"))
