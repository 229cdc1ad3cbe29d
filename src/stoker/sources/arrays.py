"""Images of one size, held in memory."""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.kernels.crop import copy_windows
from stoker.sources.base import Place, Source
from stoker.sources.rendering import Piece, Rendering
from stoker.windows import Windows


class ArraySource(Source):
    """`images` is uint8 N x 3 x H x W, `labels` int64 N, and `names` the samples' file names, if they have any."""

    def __init__(self, images: NDArray[np.uint8], labels: NDArray[np.int64], names: Sequence[str] = ()) -> None:
        self.images = np.ascontiguousarray(images)
        self.labels = labels
        self._names = names
        self._fingerprint = ""

    @property
    def size(self) -> tuple[int, int]:
        return self.images.shape[2], self.images.shape[3]

    def read(self, ids: NDArray[np.int64], place: Place, out: NDArray[np.uint8]) -> None:
        height, width = self.size
        windows = Windows.whole(np.full(len(ids), height, np.int64), np.full(len(ids), width, np.int64))
        place(windows, slice(None))
        if windows.resizing is None:
            fill = np.array(windows.fill, np.uint8)
            copy_windows(self.images, ids, windows.top, windows.left, windows.mirrored, fill, out)
            if windows.upside_down is not None:
                out[windows.upside_down] = out[windows.upside_down, :, ::-1]
        else:
            rendering = Rendering(windows, np.tile(self.size, (len(ids), 1)), out.shape[2:])
            for row, sample in enumerate(ids):
                rendering.render(row, Piece(self.whole_image(sample)), out[row])

    def whole_image(self, sample_id: int) -> NDArray[np.uint8]:
        return self.images[sample_id].transpose(1, 2, 0)

    def file_name(self, sample_id: int) -> str:
        return self._names[sample_id] if self._names else str(sample_id)

    def fingerprint(self) -> str:
        if not self._fingerprint:
            checksum = zlib.crc32(self.images.data, zlib.crc32(self.labels.tobytes()))
            self._fingerprint = f"{len(self)} images, checksum {checksum:08x}"
        return self._fingerprint
