"""What every store has."""

import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from stoker.errors import DataError, ImageError
from stoker.stores.bundles import Bundle
from stoker.stores.locations import Location
from stoker.stores.names import Names
from stoker.stores.objects.paths import ObjectPath
from stoker.stores.packs.format import PackedImage

Stored = bytes | bytearray | memoryview | str | os.PathLike[str] | Image.Image | np.ndarray | Tensor | PackedImage


class Item(NamedTuple):
    """A stored image, with any values that the store could only read together with it."""

    image: Stored
    values: Mapping[str, object] | None = None


class Store(ABC):
    """Images by sample id, from 0. It is picklable, and several threads read from it at once.

    A store of your own needs only `__len__` and `read`.

    Attributes:
        root: the folder or file that it reads, if it has one.
        holds_gil: whether reading is slow in Python, and so belongs in worker processes.
        draws_at_random: whether what `fetch` gives may depend on the keys.
    """

    root: Location | None = None
    holds_gil = False
    draws_at_random = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, sample: int) -> Stored:
        """An image's encoded bytes, its path, a Pillow image, or a uint8 array. It may raise `BadImageError`."""

    def fetch(self, ids: NDArray[np.int64], keys: NDArray[np.uint64]) -> Iterator[Item]:
        """These images in turn. `keys` seed anything that reading one draws at random."""
        return (Item(self.read(sample)) for sample in ids.tolist())

    def read_bundle(self, ids: NDArray[np.int64]) -> Bundle | None:
        """As many of the first of these images as fit a bundle, if the store can read them without the GIL."""
        return None

    @property
    def is_slow(self) -> bool:
        """Whether `read_bundle` has been waiting so long that it should run ahead of decoding."""
        return False

    @property
    def is_remote(self) -> bool:
        return isinstance(self.root, ObjectPath)

    def values_of(self, samples: Sequence[int]) -> list[Mapping[str, object]]:
        """The values that `fetch` would give with these images, or an empty list if it gives none."""
        return []

    def name(self, sample: int) -> str:
        """What a user would call the sample."""
        return str(sample)

    @cached_property
    def names(self) -> Names:
        """The names of all samples."""
        return Names.of(map(self.name, range(len(self))))

    def describe(self, sample: int) -> str:
        """The name with where the image is, for messages."""
        return f"image {self.name(sample)}"

    def error_for(self, sample: int, fault: ImageError) -> DataError:
        """The message for the user, which names the image."""
        return DataError(f"Cannot read {self.describe(sample)}: {fault}.\n{fault.remedy}")

    def version(self, ids: NDArray[np.int64] | None = None) -> int | None:
        """A number that changes when any of these images does, by default of all; None if the store cannot tell."""
        return None

    def versions(self, ids: NDArray[np.int64]) -> NDArray[np.uint64] | None:
        """Such a number for each image, if the store can tell and its images are worth keeping decoded."""
        return None

    def source_of(self, sample: int) -> int | None:
        """64 bits that stand for where an image is and for its state, so that packing can go on after a stop."""
        return None

    def fingerprint(self, targets_checksum: int) -> str:
        """Describes the samples with their targets, wherever they are kept. It reads no image file."""
        return f"{len(self)} files, checksum {zlib.crc32(self.names.text.data, targets_checksum):08x}"

    def suspects(self, max_pixels: int) -> NDArray[np.int64] | None:
        """The only images that can be bad, if the store knows without decoding them all."""
        return None

    @property
    def faster_form(self) -> str | None:
        """Advice on how the same images would load faster."""
        return (
            "Run `stoker pack` with these options and pack.to=DEST, and set data.root=DEST: the pixels stay the same."
        )
