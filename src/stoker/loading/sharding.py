"""Cut an epoch into global batches, and each global batch among the ranks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.errors import ConfigError


@dataclass(frozen=True)
class Shard:
    rank: int = 0
    world_size: int = 1


def batch_bounds(
    samples: int, batch_size: int, shard: Shard, *, drop_last: bool, name: str
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Where in the epoch's order each of this rank's batches starts, and its size.

    All ranks take the same number of steps, and no batch is empty, padded or above `batch_size`. A last global batch
    with fewer samples than ranks takes what it lacks from the one before. 13 samples at batch size 2 on 3 ranks:

        step 0   00 11 22
        step 1   00 1 2
        step 2   0 1 2

    What cannot be cut so is refused from the arguments alone, and so by every rank alike.
    """
    ranks = shard.world_size
    full, rest = divmod(samples, batch_size * ranks)
    if drop_last and not full:
        raise ConfigError(
            f"The {name} split has {samples} samples, fewer than one global batch of {batch_size * ranks}, and "
            "drop_last would drop them all. Lower batch_size or set drop_last=false."
        )
    totals = np.full(full, batch_size * ranks, np.int64)
    if rest and not drop_last:
        totals = np.append(totals, rest)
    if samples < ranks:
        raise ConfigError(f"The {name} split has {samples} samples, fewer than the {ranks} ranks. Use fewer ranks.")
    if totals[-1] < ranks:
        if batch_size == 1:
            raise ConfigError(
                f"The {samples} samples of the {name} split cannot be shared among {ranks} ranks in equal steps at "
                f"batch size 1. Use a batch size of 2 or more, or a number of ranks that divides {samples}."
            )
        totals[-2:] = totals[-2] + rest - ranks, ranks
    each, extra = np.divmod(totals, ranks)
    starts = np.cumsum(totals) - totals + shard.rank * each + np.minimum(shard.rank, extra)
    return starts, each + (shard.rank < extra)
