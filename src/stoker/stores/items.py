"""A user's own dataset: anything with `__len__` and `__getitem__`."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stoker.errors import BadImageError, ConfigError
from stoker.generators import generator_states, generators_restored, seed_generators
from stoker.progress import progress_bar
from stoker.stores.base import Item, Store, Stored
from stoker.workers import WorkerProcesses, default_workers, is_worker_process

IMAGE_COLUMNS = ("image", "img", "pixel_values", "jpg", "png", "image_path", "path", "file_name", "filename", "x")
SLOW_SECONDS = 100e-6  # a longer `__getitem__` would keep the GIL from the training thread too much
TIMED_ITEMS = 3
ITEMS_AT_ONCE = 256

Values = Mapping[str, object]


class Indexable(Protocol):
    """A dataset whose items are an image, a tuple that starts with one, or a dict that has one."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> object: ...


class Items(Store):
    """The images of a user's dataset. An item's other values come with its image, by key or by place in the tuple.

    One thread at a time calls `__getitem__`, which need not be thread-safe.

    Args:
        title: the argument that gave it, for messages.
        image_column: the key of the image in a dict. By default the first of the usual ones.
        worker_type: `threads`, `processes`, or `auto` for processes if `__getitem__` is slow or draws random numbers.
    """

    def __init__(self, dataset: Indexable, title: str, image_column: str | None, worker_type: str) -> None:
        self.dataset, self._title, self._image_column = dataset, title, image_column
        self._length, self._lock = len(dataset), threading.Lock()
        # Datasets open their files on first use, and forked workers must not inherit and share such a handle.
        self._own_copy = _shallow_copy(dataset)
        self.holds_gil = worker_type == "processes" or (worker_type == "auto" and self._needs_processes())

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_lock": None, "_own_copy": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._lock, self._own_copy = threading.Lock(), _shallow_copy(self.dataset)

    def __len__(self) -> int:
        return self._length

    @property
    def draws_at_random(self) -> bool:  # type: ignore[override]
        return self.holds_gil

    def read(self, sample: int) -> Stored:
        return self.item(sample).image

    def fetch(self, ids: NDArray[np.int64], keys: NDArray[np.uint64]) -> Iterator[Item]:
        return map(self.item, ids.tolist(), (keys >> np.uint64(32)).tolist())

    def describe(self, sample: int) -> str:
        return f"{self._title}[{sample}]"

    def fingerprint(self, targets_checksum: int) -> str:
        return f"{len(self)} items, checksum {targets_checksum:08x}"

    def item(self, sample: int, seed: int = 0) -> Item:
        """One item, with the global generators seeded by `seed` for it unless threads share them."""
        if is_worker_process():  # which has one thread, and generators that are nobody else's
            seed_generators(seed)
            return self._item_of(self.dataset, sample)
        with self._lock:
            if not self.holds_gil:
                return self._item_of(self.dataset, sample)
            with generators_restored():
                seed_generators(seed)
                return self._item_of(self._own_copy, sample)

    def values_of(self, samples: Sequence[int]) -> list[Values]:
        """The values beside these items' images. An item that cannot be read is an error that names it."""
        return [self._values(sample) for sample in samples]

    def all_values(self, keys: Sequence[str]) -> dict[str, list[object]]:
        """These values of every item, which takes a pass over the dataset."""
        parts = [
            (range(first, min(first + ITEMS_AT_ONCE, len(self))), keys) for first in range(0, len(self), ITEMS_AT_ONCE)
        ]
        workers = default_workers(1)
        if self.holds_gil and len(parts) > 1:
            results = WorkerProcesses(self._columns, workers).map_ahead(parts, 2 * workers)
        else:
            results = (self._columns(part) for part in parts)
        columns: dict[str, list[object]] = {key: [] for key in keys}
        for result in progress_bar(results, f"Reading the targets of {self._title}", len(parts)):
            for key, values in result.items():
                columns[key] += values
        return columns

    def _columns(self, part: tuple[range, Sequence[str]]) -> dict[str, list[object]]:
        samples, keys = part
        rows = self.values_of(samples)
        return {key: [_plain(row.get(key)) for row in rows] for key in keys}

    def _values(self, sample: int) -> Values:
        try:
            return self.item(sample).values or {}
        except BadImageError as error:
            raise self.error_for(sample, error) from error

    def _needs_processes(self) -> bool:
        """Whether `__getitem__` is slow, or draws from the global generators, which threads would share."""
        seconds = []
        with generators_restored():
            before = generator_states()
            for sample in range(min(TIMED_ITEMS, len(self))):
                started = time.perf_counter()
                with suppress(BadImageError):
                    self._item_of(self._own_copy, sample)
                seconds.append(time.perf_counter() - started)
            return generator_states() != before or min(seconds, default=0) > SLOW_SECONDS

    def _item_of(self, dataset: Indexable, sample: int) -> Item:
        try:
            item = dataset[sample]
        except OSError as error:  # as Pillow raises for a damaged file
            raise BadImageError(str(error)) from error
        except Exception as error:
            error.add_note(f"It was raised by {self.describe(sample)}.")
            raise
        if isinstance(item, Mapping) and item.keys() != {"bytes", "path"}:
            key = self._image_key(item)
            return Item(image_in(item[key]), {str(name): value for name, value in item.items() if name != key})
        if isinstance(item, tuple | list):
            return Item(image_in(item[0]), {str(place): value for place, value in enumerate(item) if place})
        return Item(image_in(item), {})

    def _image_key(self, item: Mapping[str, object]) -> str:
        for key in [self._image_column] if self._image_column else IMAGE_COLUMNS:
            if key in item:
                return key
        raise ConfigError(
            f"Which of {', '.join(map(str, item))} is the image in {self._title}?\nSet image_column to it."
        )


def image_in(value: object) -> Stored:
    """The bytes or the path in an undecoded image of Hugging Face's. Any other value is the image itself."""
    if isinstance(value, Mapping):
        return value.get("bytes") or value.get("path", b"")
    return value  # type: ignore[return-value] # decoding names what it cannot take


def _plain(value: object) -> object:
    """A tensor as an array, as sending it between processes would take shared memory."""
    return value.numpy(force=True) if isinstance(value, Tensor) else value


def _shallow_copy(dataset: Indexable) -> Indexable:
    """A copy with attributes of its own, down through wrappers such as `Subset` and `ConcatDataset`."""
    # A copy that is collected would close what it shares with the original, and one with slots would lack them.
    if not hasattr(dataset, "__dict__") or hasattr(dataset, "__del__") or getattr(dataset, "__slots__", None):
        return dataset
    try:
        twin = object.__new__(type(dataset))  # `copy` would go through pickling hooks, which may refuse or reopen
    except TypeError:
        return dataset
    vars(twin).update(vars(dataset))
    if hasattr(vars(dataset).get("dataset"), "__getitem__"):
        vars(twin)["dataset"] = _shallow_copy(vars(dataset)["dataset"])
    if isinstance(vars(dataset).get("datasets"), list):
        vars(twin)["datasets"] = list(map(_shallow_copy, vars(dataset)["datasets"]))
    return twin
