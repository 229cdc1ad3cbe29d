"""Images of any size: in files, in tars or in a pack."""

import zlib

import numpy as np
from numpy.typing import NDArray

from stoker.sources.base import Place, Source
from stoker.sources.decoding import Decoding, OpenImage
from stoker.sources.image_errors import ImageError
from stoker.sources.listing import Listing
from stoker.sources.rendering import Rendering
from stoker.windows import Windows

GROUP_BYTES = 8 * 2**20  # images are opened this much at a time, so that their windows are drawn together


class FileSource(Source):
    """`labels` is -1 for an image that has none."""

    def __init__(self, listing: Listing, labels: NDArray[np.int64], decoding: Decoding) -> None:
        self.listing = listing
        self.labels = labels
        self.decoding = decoding

    def read(self, ids: NDArray[np.int64], place: Place, out: NDArray[np.uint8]) -> None:
        self.listing.read_ahead(ids)
        files, first = ids.tolist(), 0
        while first < len(files):
            images: list[OpenImage] = []
            held = row = 0
            try:
                while held < GROUP_BYTES and first + (row := len(images)) < len(files):
                    images.append(self.listing.open(files[first + row], self.decoding))
                    held += images[-1].bytes_held
                sizes = np.array([image.size for image in images], np.int64)
                windows = Windows.whole(*sizes.T.copy())
                place(windows, slice(first, first + len(images)))
                rendering = Rendering(windows, sizes, out.shape[2:])
                for row, image in enumerate(images):
                    rendering.render(row, image.piece(rendering.needed[row]), out[first + row])
            except ImageError as error:
                raise self.listing.error_for(files[first + row], error) from error
            first += len(images)

    def whole_image(self, sample_id: int) -> NDArray[np.uint8]:
        return self.inspect(sample_id)[0]

    def inspect(self, sample_id: int) -> tuple[NDArray[np.uint8], str | None]:
        try:
            image = self.listing.open(sample_id, self.decoding)
            return image.whole(), image.damage
        except ImageError as error:
            raise self.listing.error_for(sample_id, error) from error

    def version(self, ids: NDArray[np.int64]) -> bytes:
        return self.listing.file_stamps(ids.tolist()).tobytes()

    def file_name(self, sample_id: int) -> str:
        return self.listing.relative_path(sample_id)

    def fingerprint(self) -> str:
        """Of the names and labels. Reading every file would take as long as an epoch."""
        checksum = zlib.crc32(self.listing.names.data, zlib.crc32(self.labels.data))
        return f"{len(self)} files, checksum {checksum:08x}"
