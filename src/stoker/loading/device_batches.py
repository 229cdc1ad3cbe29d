"""Batches of a fixed shape with a leading axis of devices, as `jax.pmap` and compiled graphs need."""

import math
from collections.abc import Generator
from contextlib import closing

import torch
from torch import Tensor

from stoker import checks
from stoker.arguments import KeepsArguments
from stoker.loading.streams import Stream


class DeviceBatches(KeepsArguments):
    """Makes each batch a dict of `image`, `label` and `mask`, shaped [devices, (steps,) batch, ...].

    Images are H x W x C. A short batch is filled with zeros, where `mask` (bool) is False. With ids it has `id` too.

    Args:
        devices: that this process feeds. `batch_size` is for each of them.
        steps: consecutive optimiser steps in one batch, or None for no such axis.
    """

    def __init__(self, devices: int = 1, steps: int | None = None) -> None:
        self.devices = checks.integer("device_batches devices", devices, 1)
        self.steps = checks.optional_integer("device_batches steps", steps, 1)

    def axes(self, batch_size: int) -> tuple[int, ...]:
        return (self.devices, batch_size) if self.steps is None else (self.devices, self.steps, batch_size)


class ShapedStream:
    """A stream of flat batches of at most prod(axes) samples, seen through `axes`."""

    def __init__(self, flat: Stream, axes: tuple[int, ...]) -> None:
        self.order, self.global_batch_size = flat.order, flat.global_batch_size
        self.plain = flat.plain
        self._flat, self._axes = flat, axes

    def __len__(self) -> int:
        return len(self._flat)

    def batches(self, epoch: int, first_step: int) -> Generator[dict[str, Tensor], None, None]:
        with closing(self._flat.batches(epoch, first_step)) as batches:
            for images, labels, *ids in batches:
                mask = torch.ones(len(images), dtype=torch.bool, device=images.device)
                columns = zip(("image", "label", "mask", "id"), (images, labels, mask, *ids), strict=False)
                yield {name: self._shaped(column) for name, column in columns}

    def _shaped(self, column: Tensor) -> Tensor:
        missing = math.prod(self._axes) - len(column)
        # JAX takes host memory without a copy only if it is aligned to 64 bytes, as a new tensor's is.
        if missing or (column.is_cpu and column.data_ptr() % 64):
            column = torch.cat([column, column.new_zeros(missing, *column.shape[1:])])
        return column.unflatten(0, self._axes)
