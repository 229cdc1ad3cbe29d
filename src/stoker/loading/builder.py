"""Turn sample ids into batches: fetch, plan and render on the host, and then finish there or on a device."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker import buffers
from stoker.errors import DataError
from stoker.formats.dataset import Split
from stoker.images.decoding import Decoding
from stoker.images.fetching import Begun, Fetched, fetch, read_ahead
from stoker.images.kept import KeptImages
from stoker.images.rendering import grey_image
from stoker.loading.remembered import PixelMemory
from stoker.plans import Plan
from stoker.targets.base import Field, Ids
from stoker.transforms.pipeline import Keys, Pipeline

Batch = tuple[Tensor, ...]
Notes = Mapping[str, Sequence[object]]  # for each sample, what a batch needs that stays on the host


class WithExactTargets(tuple[object, ...]):
    """A batch of which only the images are to be converted to a model's precision."""


class Chunk(NamedTuple):
    """Consecutive batches, built together so that small batches share the cost of each call."""

    ids: Ids
    keys: Keys
    sizes: list[int]
    turn: int  # of the first batch; it goes up by one with each step and each epoch
    notes: Notes | None = None  # once it is built

    @property
    def bounds(self) -> list[tuple[int, int]]:
        """Each batch's first row and the one after its last."""
        return list(pairwise([0, *accumulate(self.sizes)]))


Built = tuple[Chunk, tuple[np.ndarray, ...]]


class Rendered(NamedTuple):
    """A chunk's pixels (N x C x H x W) after the byte stage, with the fields that have followed them."""

    pixels: np.ndarray
    target: Field
    columns: dict[str, Field]


class BatchForm(Protocol):
    """How one loader's fields become its batches. A task makes it."""

    def arrays(self, rendered: Rendered) -> tuple[list[np.ndarray], Notes]:
        """What travels with the pixels: arrays with a row for each sample, the targets first, and notes."""

    def soft(self, targets: Tensor) -> Tensor:
        """The targets as float32 N x K, for Mixup and CutMix to mix in place."""

    def assemble(self, chunk: Chunk, batches: list[Batch]) -> Sequence[object]:
        """What the caller gets, from each batch's images, arrays and perhaps ids."""


class Part(NamedTuple):
    """Some consecutive samples of a chunk after the byte stage."""

    pixels: np.ndarray
    plan: Plan
    values: list[Mapping[str, object]]


@dataclass(frozen=True, kw_only=True, eq=False)
class BatchBuilder:
    """Builds the chunks of one loader. It is picklable, and several threads use it at once.

    Attributes:
        memory, memory_name: where pixels are kept if the geometry's draws never change, and under which name.
        kept_images: where whole images are kept otherwise.
    """

    split: Split
    decoding: Decoding
    pipeline: Pipeline
    form: BatchForm
    with_ids: bool
    memory: PixelMemory | None = None
    memory_name: Hashable = None
    kept_images: KeptImages | None = None

    @property
    def holds_gil(self) -> bool:
        """Whether building is slow in Python, and so belongs in processes."""
        return self.pipeline.holds_gil or self.split.store.holds_gil

    def build(self, chunk: Chunk, whole: Part | None = None) -> Built:
        """The chunk with its notes, and its arrays: pixels, those of the form, and perhaps ids."""
        rendered = self.render(chunk, whole)
        arrays, notes = self.form.arrays(rendered)
        if self.with_ids:
            arrays.append(chunk.ids)
        return chunk._replace(notes=notes), (rendered.pixels, *arrays)

    def render(self, chunk: Chunk, whole: Part | None = None) -> Rendered:
        """Fetch, plan and render a chunk, unless that was done in parts, and have its fields follow the plan."""
        pixels, plan, values = whole or self.render_part(chunk.ids, chunk.keys, self.room_for(len(chunk.ids)))
        columns = {name: field.take(chunk.ids, values).follow(plan) for name, field in self.split.columns.items()}
        return Rendered(pixels, self.split.target.take(chunk.ids, values).follow(plan), columns)

    def finish(self, chunk: Chunk, arrays: Batch) -> list[Batch]:
        """Run the float stages on the device that holds the arrays, and split them into the chunk's batches."""
        pixels, targets, *others = arrays
        pipeline, bounds = self.pipeline, chunk.bounds
        images = pipeline.normalise(pixels, chunk.keys)
        if pipeline.mixes:
            soft = self.form.soft(targets)
            for turn, (start, stop) in enumerate(bounds, chunk.turn):
                pipeline.mix(images[start:stop], soft[start:stop], chunk.keys[start:stop], turn)
            targets = soft if soft.shape[1] else targets  # images with no targets keep their -1
        images = pipeline.output.arrange(images, pipeline.dtype)
        return list(zip(*(_split(column, bounds) for column in (images, targets, *others)), strict=True))

    def room_for(self, count: int) -> NDArray[np.uint8]:
        """An array for the geometry to render this many samples into."""
        return buffers.empty((count, 3, *self.pipeline.read_size), np.uint8)

    def read_ahead(self, ids: Ids) -> Begun:
        """Begin to read these samples, if their store is slow and their pixels cannot be in memory."""
        if self.kept_images and not self.kept_images.has_given_up:
            return None
        return None if self.memory and self.memory.holds(self._memory_key(ids)) else read_ahead(self.split.store, ids)

    def render_part(self, ids: Ids, keys: Keys, pixels: NDArray[np.uint8], begun: Begun = None) -> Part:
        """Run the geometry into `pixels`, and then the byte stage, which may give another array."""
        if self.pipeline.takes_whole_images:
            return self._transform_whole_images(ids, keys)
        version = self.split.store.version(ids) if self.memory else None
        if self.memory is None or version is None:
            plan, values = self._run_geometry(ids, keys, pixels, begun)
        else:
            key, values = self._memory_key(ids), []
            kept = self.memory.recall(key, version, pixels)
            plan = kept or self._run_geometry(ids, keys, pixels, begun)[0]
            if kept is None:
                self.memory.keep(key, version, pixels, plan)
        return Part(self.pipeline.augment(pixels, keys), plan, values)

    def _memory_key(self, ids: Ids) -> Hashable:
        return self.memory_name, ids.tobytes()

    def _run_geometry(
        self, ids: Ids, keys: Keys, out: NDArray[np.uint8], begun: Begun
    ) -> tuple[Plan, list[Mapping[str, object]]]:
        plans, values, first = [], [], 0
        if self.kept_images and not begun:
            groups = self.kept_images.fetch(self.split.store, ids, keys, self.decoding)
        else:
            groups = fetch(self.split.store, ids, keys, self.decoding, begun)
        for fetched in groups:
            rows = slice(first, first + len(fetched.ids))
            self._check_sizes(fetched)
            plan = self.pipeline.plan(fetched.sizes, keys[rows], self.split.target.guides(fetched.ids, fetched.sizes))
            fetched.render(plan, out[rows], grey=self.pipeline.channels == 1)
            plans.append(plan)
            values += fetched.values
            first = rows.stop
        return Plan.joined(plans), values

    def _transform_whole_images(self, ids: Ids, keys: Keys) -> Part:
        parts, first = [], 0
        for fetched in fetch(self.split.store, ids, keys, self.decoding):
            whole = map(grey_image, fetched.whole_images()) if self.pipeline.channels == 1 else fetched.whole_images()
            planes = (image.transpose(2, 0, 1) for image in whole)
            pixels = self.pipeline.augment(planes, keys[first : first + len(fetched.ids)])
            parts.append(Part(pixels, Plan.whole(fetched.sizes), fetched.values))
            first += len(fetched.ids)
        return joined(parts)

    def _check_sizes(self, fetched: Fetched) -> None:
        """An image may be overwritten after its targets were read."""
        if self.split.image_sizes is not None:
            expected = self.split.image_sizes[fetched.ids]
            has_changed = (fetched.sizes != expected).any(1) & expected.all(1)
            if has_changed.any():
                name = self.split.store.name(int(fetched.ids[has_changed.argmax()]))
                raise DataError(f"{name} has changed its size since it was indexed.\nStart the run again.")


def joined(parts: Sequence[Part], pixels: np.ndarray | None = None) -> Part:
    """Consecutive parts as one. `pixels` is the array that theirs already lie in, if there is one."""
    if len(parts) == 1:
        return parts[0]
    if pixels is None:
        pixels = np.concatenate([part.pixels for part in parts])
    return Part(pixels, Plan.joined([part.plan for part in parts]), list(chain(*(part.values for part in parts))))


def _split(column: Tensor, bounds: list[tuple[int, int]]) -> list[Tensor]:
    """On the host the parts share nothing that torch can see, so saving one does not save the others."""
    if not column.is_cpu:
        return [column[start:stop] for start, stop in bounds]
    if column.dtype == torch.bfloat16:  # which NumPy lacks
        return [part.view(torch.bfloat16) for part in _split(column.view(torch.int16), bounds)]
    rows = column.numpy()
    return [torch.from_numpy(rows[start:stop]) for start, stop in bounds]
