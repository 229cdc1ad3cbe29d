"""Tell whether a dataset's 16-bit images really use more than 12 bits."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from stoker.sources.conversion import SHALLOW_BITS
from stoker.sources.decoding import Decoding, highest_deep_level
from stoker.sources.image_errors import BadImageError
from stoker.sources.listing import Listing

JPEG_EXTENSIONS = (".jpg", ".jpeg")


class DepthSurvey:
    """Looks through the dataset when a dark 16-bit image is first met, and stops at the first bright one.

    Args:
        listings: gives the images of each split.
    """

    def __init__(self, listings: Callable[[], Iterable[Listing]], max_pixels: int) -> None:
        self._listings = listings
        self._decoding = Decoding(exif_orientation=False, max_pixels=max_pixels)
        self._answer: bool | None = None

    def __call__(self) -> bool:
        if self._answer is None:
            self._answer = any(map(self._has_deep_image, self._listings()))
        return self._answer

    def _has_deep_image(self, listing: Listing) -> bool:
        for file in range(len(listing)):
            if not listing.name(file).lower().endswith(JPEG_EXTENSIONS):
                with suppress(BadImageError):
                    if highest_deep_level(listing.read(file), self._decoding) >= 2**SHALLOW_BITS:
                        return True
        return False
