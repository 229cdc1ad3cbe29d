from itertools import product

import pytest

from stoker import StokerError
from stoker.loading.sharding import Shard, batch_bounds


def plan(samples, batch_size, ranks, drop_last=False):
    """For each step, each rank's places in the order."""
    bounds = [batch_bounds(samples, batch_size, Shard(r, ranks), drop_last=drop_last, name="val") for r in range(ranks)]
    per_rank = [[list(range(start, start + size)) for start, size in zip(*bound, strict=True)] for bound in bounds]
    return list(zip(*per_rank, strict=True))


@pytest.mark.parametrize("ranks", range(1, 9))
def test_every_sample_comes_once_in_equal_steps_of_batches_that_are_neither_empty_nor_too_large(ranks):
    for samples, batch_size in product(range(ranks, 60), (2, 3, 7)):
        steps = plan(samples, batch_size, ranks)
        assert len(steps) == -(-samples // (batch_size * ranks))
        assert [place for step in steps for batch in step for place in batch] == list(range(samples))
        assert all(1 <= len(batch) <= batch_size for step in steps for batch in step)


def test_global_batches_do_not_depend_on_the_ranks():
    for ranks in (1, 2, 3, 6):
        steps = [[place for batch in step for place in batch] for step in plan(30, 12 // ranks, ranks)]
        assert steps == [list(range(12)), list(range(12, 24)), list(range(24, 30))]


def test_drop_last_leaves_full_batches():
    assert plan(11, 2, 2, drop_last=True) == [([0, 1], [2, 3]), ([4, 5], [6, 7])]


@pytest.mark.parametrize(
    ("samples", "batch_size", "drop_last", "message"),
    [(2, 4, False, "fewer than the 3 ranks"), (7, 1, False, "at batch size 1"), (11, 4, True, "would drop them all")],
)
def test_what_cannot_be_shared_is_refused_by_every_rank(samples, batch_size, drop_last, message):
    for rank in range(3):
        with pytest.raises(StokerError, match=message):
            batch_bounds(samples, batch_size, Shard(rank, 3), drop_last=drop_last, name="val")
