"""Collect what the ranks of torch's process group have."""

from typing import Any

import torch.distributed


def gathered(own: list[Any]) -> list[Any]:
    """Every rank's list, one after the other, on every rank. All ranks must call it. With no group it is `own`."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return own
    of_ranks: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(of_ranks, own)
    return [entry for part in of_ranks for entry in part]
