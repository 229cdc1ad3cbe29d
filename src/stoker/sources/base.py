"""What a loader needs from a dataset."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stoker.windows import Windows

# Narrows whole images' windows. The slice says which of the images being read they are.
Place = Callable[[Windows, slice], None]


class Source(ABC):
    """Labelled images, numbered from 0. It is picklable, and several threads read from it at once."""

    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def read(self, ids: NDArray[np.int64], place: Place, out: NDArray[np.uint8]) -> None:
        """Fill `out` (N x 3 x H x W, RGB) with a window of each image."""

    @abstractmethod
    def whole_image(self, sample_id: int) -> NDArray[np.uint8]:
        """An H x W x 3 view."""

    def inspect(self, sample_id: int) -> tuple[NDArray[np.uint8], str | None]:
        """The whole image, and the decoder's complaint if it had to make up some of the pixels."""
        return self.whole_image(sample_id), None

    def version(self, ids: NDArray[np.int64]) -> bytes:
        """Changes when any of these images does."""
        return b""

    @abstractmethod
    def file_name(self, sample_id: int) -> str:
        """What a user would call the sample."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes with the data, and not with where or in which format it is stored."""
