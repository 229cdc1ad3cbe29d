"""Images of any size, each in a file of its own or in a tar."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from stoker.errors import DataError
from stoker.sources import jpeg
from stoker.sources.base import Place, Source
from stoker.sources.decoding import BadImageError, Decoding, OpenImage, orientation_in, size_by_pillow
from stoker.sources.listing import Listing
from stoker.sources.rendering import render, rows_needed, turn_upside_down
from stoker.windows import Windows

MAX_FILE_BYTES = 2**30
HEADER_BYTES = (4096, 2**17)  # most headers end within the first; a camera's has a thumbnail
GROUP_BYTES = 4 * 2**20  # images are opened this much at a time, so that their windows are drawn together


class FileSource(Source):
    """`labels` is -1 for an image that has none."""

    def __init__(self, listing: Listing, labels: NDArray[np.int64], decoding: Decoding) -> None:
        self.listing = listing
        self.labels = labels
        self.decoding = decoding

    def read(self, ids: NDArray[np.int64], place: Place, out: NDArray[np.uint8]) -> None:
        files, first = ids.tolist(), 0
        while first < len(files):
            images: list[OpenImage] = []
            held = 0
            while held < GROUP_BYTES and first + len(images) < len(files):
                with self._named(files[first + len(images)]):
                    images.append(open_image(self.listing, files[first + len(images)], self.decoding))
                held += images[-1].bytes_held
            rows = slice(first, first + len(images))
            windows = Windows.whole(*np.array([image.size for image in images], np.int64).T.copy())
            place(windows, rows)
            for row, image in enumerate(images):
                with self._named(files[first + row]):
                    render(image.pixels(rows_needed(windows, row)), windows, row, out[first + row])
            turn_upside_down(out[rows], windows)
            first = rows.stop

    def file_name(self, sample_id: int) -> str:
        return self.listing.relative_path(sample_id)

    def fingerprint(self) -> str:
        """Of the names and labels. Reading every file would take as long as an epoch."""
        checksum = zlib.crc32(self.listing.names.data, zlib.crc32(self.labels.data))
        return f"{len(self)} files, checksum {checksum:08x}"

    @contextmanager
    def _named(self, file: int) -> Iterator[None]:
        try:
            yield
        except BadImageError as error:
            raise DataError(
                f"Cannot read {self.listing.describe(file)}: {error}.\nReplace or remove it, or set on_bad_image=skip."
            ) from error


def open_image(listing: Listing, file: int, decoding: Decoding) -> OpenImage:
    return OpenImage(read_file(listing, file), decoding)


def stored_size(listing: Listing, file: int) -> tuple[int, int, int]:
    """The height, width and EXIF orientation in a file's header. The size is 0 if it cannot be read."""
    try:
        for limit in HEADER_BYTES:
            if header := jpeg.read_header(read_file(listing, file, limit), whole=False):
                return header.height, header.width, orientation_in(header.exif)
        return size_by_pillow(read_file(listing, file))
    except BadImageError:
        return 0, 0, 1


def read_file(listing: Listing, file: int, limit: int = MAX_FILE_BYTES) -> bytearray:
    path, offset, size = listing.locate(file)
    try:
        with open(path, "rb", buffering=0) as stream:  # noqa: PTH123 (a Path for each image is slow)
            size = os.fstat(stream.fileno()).st_size if size is None else size
            if size > MAX_FILE_BYTES:
                raise BadImageError("the file is larger than 1 GiB")
            if offset:
                stream.seek(offset)
            contents = bytearray(min(size, limit))
            del contents[stream.readinto(contents) :]
    except OSError as error:
        raise BadImageError(error.strerror) from error
    return contents
