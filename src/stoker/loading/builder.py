"""Turn sample ids into batches: fetch, plan and render on the host, and then finish there or on a device."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker import buffers
from stoker.errors import ConfigError, DataError
from stoker.formats.dataset import Split
from stoker.images.decoding import Decoding
from stoker.images.fetching import Begun, Fetched, fetch, read_ahead
from stoker.images.kept import KeptImages
from stoker.images.rendering import Painting, grey_image
from stoker.loading.remembered import Key, PixelMemory
from stoker.plans import Plan
from stoker.stores.objects.windows import Window
from stoker.stores.placed import PlacedStore
from stoker.targets.base import Field, Ids
from stoker.transforms.floats import widened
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
    window: Window | None = None  # until then, if its images come from a bucket

    @property
    def bounds(self) -> list[tuple[int, int]]:
        """Each batch's first row and the one after its last."""
        return list(pairwise([0, *accumulate(self.sizes)]))


Built = tuple[Chunk, tuple[np.ndarray, ...]]


class Rendered(NamedTuple):
    """A chunk's pixels (N x C x H x W for each view) after the byte stage, with the fields that have followed them."""

    views: list[np.ndarray]
    plan: Plan
    target: Field
    columns: dict[str, Field]


class BatchForm(Protocol):
    """How one loader's fields become its batches. A task makes it."""

    @property
    def has_rows_for_samples(self) -> bool:
        """Whether all its arrays have, so that a chunk can hold several batches."""

    def arrays(self, rendered: Rendered) -> tuple[list[np.ndarray], Notes]:
        """What travels with the pixels: arrays, the targets first, and notes."""

    def soft(self, targets: Tensor, smoothing: float) -> Tensor:
        """The targets as float32 N x K, for Mixup and CutMix to mix in place."""

    def assemble(self, chunk: Chunk, batches: list[Batch]) -> Sequence[object]:
        """What the caller gets, from each batch's images, arrays and perhaps ids."""


class Part(NamedTuple):
    """Some consecutive samples of a chunk after the byte stage. The plan is that of the first view.

    `target` is theirs if it has had to follow them already.
    """

    views: list[np.ndarray]
    plan: Plan
    values: list[Mapping[str, object]]
    target: Field | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class BatchBuilder:
    """Builds the chunks of one loader. It is picklable, and several threads use it at once.

    Attributes:
        pipelines: one, or one for each view.
        memory, memory_name: where pixels are kept if the geometry's draws never change, and under which name.
        kept_images: where whole images are kept otherwise.
    """

    split: Split
    decoding: Decoding
    pipelines: Sequence[Pipeline]
    form: BatchForm
    with_ids: bool
    memory: PixelMemory | None = None
    memory_name: Hashable = None
    kept_images: KeptImages | None = None

    @property
    def pipeline(self) -> Pipeline:
        """The first, with which any others share the form of their output."""
        return self.pipelines[0]

    @property
    def holds_gil(self) -> bool:
        """Whether building is slow in Python, and so belongs in processes."""
        return any(pipeline.holds_gil for pipeline in self.pipelines) or self.split.store.holds_gil

    def for_chunk(self, chunk: Chunk) -> Self:
        """The builder that takes its images from the chunk's window, if that has one."""
        if chunk.window is None:
            return self
        split = self.split.changed()
        assert isinstance(split.store, PlacedStore)
        split.store = split.store.served_by(chunk.window)
        return replace(self, split=split)

    def not_in_memory(self, ids: Ids) -> Ids:
        """Those of these samples whose pixels have not been kept."""
        if self.kept_images:
            return ids[~self.kept_images.holds(ids)]
        return self.memory.lacking(self.memory_name, ids) if self.memory else ids

    def build(self, chunk: Chunk, whole: Part | None = None) -> Built:
        """The chunk with its notes, and its arrays: each view's pixels, those of the form, and perhaps ids."""
        rendered = self.for_chunk(chunk).render(chunk, whole)
        arrays, notes = self.form.arrays(rendered)
        if self.with_ids:
            arrays.append(chunk.ids)
        return chunk._replace(notes=notes, window=None), (*rendered.views, *arrays)

    def render(self, chunk: Chunk, whole: Part | None = None) -> Rendered:
        """Fetch, plan and render a chunk, unless that was done in parts, and have its fields follow the plan."""
        views, plan, values, target = whole or self.render_part(chunk.ids, chunk.keys, self.room_for(len(chunk.ids)))
        if target is None:
            target = self.split.target.take(chunk.ids, values).opened(plan.image_sizes).follow(plan, views[0].shape[2:])
        columns = {name: field.take(chunk.ids, values) for name, field in self.split.columns.items()}
        return Rendered(views, plan, target, columns)

    def finish(self, chunk: Chunk, arrays: Batch) -> list[Batch]:
        """Run the float stages on the device that holds the arrays, and split them into the chunk's batches."""
        targets, *others = arrays[len(self.pipelines) :]
        views = [
            pipeline.normalise(pixels, chunk.keys) for pipeline, pixels in zip(self.pipelines, arrays, strict=False)
        ]
        pipeline, bounds = self.pipeline, chunk.bounds
        if pipeline.mixing:
            soft = self.form.soft(targets, pipeline.mixing.label_smoothing)
            for turn, (start, stop) in enumerate(bounds, chunk.turn):
                pipeline.mixing.mix(views[0][start:stop], soft[start:stop], int(chunk.keys[start]), turn)
            targets = soft if soft.shape[1] else targets  # images with no targets keep their -1
        targets = widened(targets) if targets.dtype == torch.int16 else targets  # masks travel narrow
        columns = *(pipeline.output.arrange(images, pipeline.dtype) for images in views), targets, *others
        return [columns] if len(bounds) == 1 else list(zip(*(_split(each, bounds) for each in columns), strict=True))

    def assemble(self, chunk: Chunk, batches: list[Any]) -> Sequence[object]:
        """What the caller gets of finished batches."""
        if self.pipeline.view is not None:
            count = len(self.pipelines)
            batches = [(list(batch[:count]), *batch[count:]) for batch in batches]
        return self.form.assemble(chunk, batches)

    def room_for(self, count: int) -> list[NDArray[np.uint8]]:
        """For each view, an array for the geometry to render this many samples into, if their size is known."""
        if self.pipeline.needs_whole_batches:
            return []
        return [buffers.empty((count, 3, *pipeline.read_size), np.uint8) for pipeline in self.pipelines]

    def read_ahead(self, ids: Ids) -> Begun:
        """Begin to read these samples, if their store is slow and their pixels cannot be in memory."""
        if self.kept_images and not self.kept_images.has_given_up:
            return None
        if self.memory and self.memory.holds(self._memory_key(ids)):
            return None
        return read_ahead(self.split.store, ids[self._firsts(ids)])

    def render_part(self, ids: Ids, keys: Keys, rooms: list[NDArray[np.uint8]], begun: Begun = None) -> Part:
        """Run the geometry into `rooms`, and then the byte stage, which may give other arrays."""
        if self.pipeline.takes_whole_images:
            return self._transform_whole_images(ids, keys)
        if self.pipeline.needs_whole_batches:
            return self._render_whole_batch(ids, keys, begun)
        version = self.split.store.version(ids) if self.memory else None
        if self.memory is None or version is None:
            plan, values = self._run_geometry(ids, keys, rooms, begun)
        else:
            key, values = self._memory_key(ids), []
            kept = self.memory.recall(key, version, rooms[0])
            plan = kept or self._run_geometry(ids, keys, rooms, begun)[0]
            if kept is None:
                self.memory.keep(key, version, rooms[0], plan)
        views = [pipeline.augment(room, keys)[0] for pipeline, room in zip(self.pipelines, rooms, strict=True)]
        return Part(views, plan, values)

    def _memory_key(self, ids: Ids) -> Key:
        return self.memory_name, ids.tobytes()

    def _firsts(self, ids: Ids) -> NDArray[np.bool_]:
        """Which samples are fetched. The others repeat the one before them, and share its decoding."""
        is_first = np.ones(len(ids), np.bool_)
        if not self.split.store.draws_at_random:
            is_first[1:] = ids[1:] != ids[:-1]
        return is_first

    def _groups(self, ids: Ids, keys: Keys, begun: Begun) -> Iterator[tuple[Fetched, slice, Ids]]:
        """Each group of images, with the samples that are of them, and for each of those its place in the group."""
        is_first, store = self._firsts(ids), self.split.store
        sources, first = is_first.cumsum() - 1, 0
        if self.kept_images and not begun:
            groups = self.kept_images.fetch(store, ids[is_first], keys[is_first], self.decoding)
        else:
            groups = fetch(store, ids[is_first], keys[is_first], self.decoding, begun)
        for fetched in groups:
            self._check_sizes(fetched)
            rows = slice(*sources.searchsorted([first, first + len(fetched.ids)]).tolist())
            yield fetched, rows, sources[rows] - first
            first += len(fetched.ids)

    def _run_geometry(
        self, ids: Ids, keys: Keys, rooms: list[NDArray[np.uint8]], begun: Begun
    ) -> tuple[Plan, list[Mapping[str, object]]]:
        plans, values = [], []
        for fetched, rows, sources in self._groups(ids, keys, begun):
            sizes = fetched.sizes[sources]
            guides = self.split.target.guides(ids[rows], sizes) if self.pipeline.needs_guides else None
            own = [pipeline.plan(sizes, keys[rows], guides) for pipeline in self.pipelines]
            paintings = [
                Painting(replace(plan, images=sources), room[rows]) for plan, room in zip(own, rooms, strict=True)
            ]
            for plan, room in paintings:
                if (plan.height != room.shape[2]).any() or (plan.width != room.shape[3]).any():
                    raise ConfigError(
                        "The geometry leaves images of different sizes. End it with a crop of a given size."
                    )
            fetched.render(*paintings, grey=self.pipeline.channels == 1)
            plans.append(own[0])
            values += _values_of(fetched, sources)
        return Plan.joined(plans), values

    def _render_whole_batch(self, ids: Ids, keys: Keys, begun: Begun) -> Part:
        """All images are fetched before any is placed. Those of several sizes are padded with black."""
        groups = list(self._groups(ids, keys, begun))
        sizes = np.concatenate([fetched.sizes[sources] for fetched, _, sources in groups])
        values = [each for fetched, _, sources in groups for each in _values_of(fetched, sources)]
        target = self.split.target.take(ids, values).opened(sizes)
        plan = self.pipeline.plan(sizes, keys, target.guides(np.arange(len(ids)), sizes))
        size = self.pipeline.padded_size(plan)
        pixels = buffers.empty((len(ids), 3, *size), np.uint8)
        if (plan.output_sizes != size).any():
            pixels.fill(0)
        for fetched, rows, sources in groups:
            own = plan.take((rows.start <= plan.images) & (plan.images < rows.stop))
            own.images = sources[own.images - rows.start]
            fetched.render(Painting(own, pixels), grey=self.pipeline.channels == 1)
        augmented, followed = self.pipeline.augment(pixels, keys, target.follow(plan, size))
        return Part([augmented], plan, values, followed)

    def _transform_whole_images(self, ids: Ids, keys: Keys) -> Part:
        parts, first = [], 0
        for fetched in fetch(self.split.store, ids, keys, self.decoding):
            whole = map(grey_image, fetched.whole_images()) if self.pipeline.channels == 1 else fetched.whole_images()
            planes = (image.transpose(2, 0, 1) for image in whole)
            pixels, _ = self.pipeline.augment(planes, keys[first : first + len(fetched.ids)])
            parts.append(Part([pixels], Plan.whole(fetched.sizes), fetched.values))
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


def _values_of(fetched: Fetched, sources: Ids) -> list[Mapping[str, object]]:
    return [fetched.values[source] for source in sources.tolist()] if fetched.values else []


def joined(parts: Sequence[Part], views: list[np.ndarray] | None = None) -> Part:
    """Consecutive parts as one. `views` are the arrays that theirs already lie in, if there are such."""
    if len(parts) == 1:
        return parts[0]
    if views is None:
        views = list(map(np.concatenate, zip(*(part.views for part in parts), strict=True)))
    return Part(views, Plan.joined([part.plan for part in parts]), list(chain(*(part.values for part in parts))))


def _split(column: Tensor, bounds: list[tuple[int, int]]) -> list[Tensor]:
    """On the host the parts share nothing that torch can see, so saving one does not save the others."""
    if not column.is_cpu:
        return [column[start:stop] for start, stop in bounds]
    if column.dtype == torch.bfloat16:  # which NumPy lacks
        return [part.view(torch.bfloat16) for part in _split(column.view(torch.int16), bounds)]
    rows = column.numpy()
    return [torch.from_numpy(rows[start:stop]) for start, stop in bounds]
