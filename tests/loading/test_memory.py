"""The loaders' memory fits the job's limits. A folder shaped like the cgroup tree stands in for a cluster."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from stoker import CocoDataModule, ImageNetDataModule, buffers
from stoker.loading import memory, streams
from stoker.transforms import ColorJitter, PixelTransform
from support import same, write_photos

GB = 10**9


@pytest.fixture
def limits(tmp_path, monkeypatch):
    def write(own_groups, files):
        for name, text in {"own": own_groups, **files}.items():
            (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "tree" / name).write_text(f"{text}\n")

    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path / "tree")
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "tree/own")
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=500 * GB))
    return write


@pytest.mark.parametrize(
    ("own_groups", "files", "free"),
    [
        ("0::/", {"memory.max": "max"}, 500),
        ("0::/", {"memory.max": 8 * GB, "memory.stat": f"anon {GB}\nfile {6 * GB}"}, 7),
        (
            "0::/job/step/task",
            {"job/memory.max": 4 * GB, "job/step/memory.max": 6 * GB, "job/step/task/memory.max": "max"},
            4,
        ),
        ("0::/job", {"job/memory.max": "max", "job/memory.high": 3 * GB}, 3),
        (
            "3:cpu:/\n4:memory:/slurm/job/step",
            {
                "memory/slurm/job/memory.limit_in_bytes": 5 * GB,
                "memory/slurm/job/step/memory.limit_in_bytes": 2**63 - 4096,
            },
            5,
        ),
        (
            "4:memory:/docker/outside",
            {"memory/memory.limit_in_bytes": 6 * GB, "memory/memory.stat": f"total_rss {GB}"},
            5,
        ),
    ],
)
def test_the_least_limit_counts(limits, own_groups, files, free):
    limits(own_groups, files)
    assert memory.free_memory() == free * GB


def test_ranks_and_jobs_share_one_budget(limits, monkeypatch):
    limits("0::/", {"memory.max": 16 * GB})
    monkeypatch.setenv("STOKER_JOBS", "2")
    assert sum(memory.budget(ranks_on_node=4)) == GB
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1024")
    assert sum(memory.budget(ranks_on_node=4)) == 2**30 / 16


def test_work_ahead_and_kept_pixels_stay_within_it(limits, tmp_path):
    built = []

    class Count(PixelTransform):
        def apply(self, images, draws):
            built.append(images.nbytes)
            return images

    limits("0::/", {"memory.max": 40 * 10**6})
    root = write_photos(tmp_path / "photos", {"a": 150})
    data = ImageNetDataModule(root, aug=Count(), batch_size=8, num_workers=16)
    batches = iter(data.train_dataloader())
    next(batches)
    time.sleep(0.5)
    assert 4 * sum(built) < 10 * 10**6 + 4 * built[0]  # a quarter of the limit as floats, and the batch in hand
    list(data.train_eval_dataloader())
    assert 3 * 10**6 < data.loaders.pixel_memory.used <= 5 * 10**6


def test_workers_that_share_a_batch_give_the_same_one(limits, tmp_path, coco, monkeypatch):
    root, options = (
        write_photos(tmp_path / "photos", {"a": 12}),
        {"batch_size": 11, "num_workers": 4, "aug": ColorJitter(0.4)},
    )

    def batches():
        return [
            *ImageNetDataModule(root, 16, **options).train_dataloader(),
            *CocoDataModule(coco.root, 32, **options).train_dataloader(),
        ]

    expected = batches()
    limits("0::/", {"memory.max": 1})
    monkeypatch.setattr(streams, "LEAST_PART_PIXELS", 1)
    assert same(batches(), expected)


def test_a_large_array_is_used_again_only_when_nothing_refers_to_it():
    shape = (3, 2**19 + 1)
    first = buffers.empty(shape, np.float32)
    address, view = first.ctypes.data, torch.from_numpy(first[1:])[0]
    del first
    second = buffers.empty(shape, np.float32)
    assert second.ctypes.data != address
    del view
    assert buffers.empty(shape, np.float32).ctypes.data == address
