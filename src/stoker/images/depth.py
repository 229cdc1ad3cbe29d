"""Tell whether a dataset's 16-bit images really use more than 12 bits."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from stoker.errors import BadImageError
from stoker.images.conversion import SHALLOW_BITS
from stoker.images.decoding import Decoding, highest_deep_level
from stoker.stores.base import Store

JPEG_EXTENSIONS = (".jpg", ".jpeg")


class DepthSurvey:
    """Looks through the dataset when a dark 16-bit image is first met, and stops at the first bright one.

    Args:
        stores: gives the images of each split.
    """

    def __init__(self, stores: Callable[[], Iterable[Store]], max_pixels: int) -> None:
        self._stores = stores
        self._decoding = Decoding(exif_orientation=False, max_pixels=max_pixels)
        self._answer: bool | None = None

    def __call__(self) -> bool:
        if self._answer is None:
            self._answer = any(map(self._has_deep_image, self._stores()))
        return self._answer

    def _has_deep_image(self, store: Store) -> bool:
        for sample in range(len(store)):
            if not store.name(sample).lower().endswith(JPEG_EXTENSIONS):
                with suppress(BadImageError):
                    if highest_deep_level(store.read(sample), self._decoding) >= 2**SHALLOW_BITS:
                        return True
        return False
