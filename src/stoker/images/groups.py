"""Render all the images of a bundle in one call: JPEGs with Stoker's own decoder, or a pack's raw pixels."""

import numpy as np
from numpy.typing import NDArray

from stoker import buffers
from stoker.images.decoding import Decoding, orientation_in
from stoker.images.rendering import Rendering
from stoker.kernels.jpeg import huffman
from stoker.kernels.jpeg.areas import AREA, find_areas
from stoker.kernels.jpeg.decoder import Keeping, Scratch, decode_and_render
from stoker.kernels.jpeg.frames import FRAME, read_frames
from stoker.kernels.jpeg.scans import LANE
from stoker.kernels.placing import read_and_render
from stoker.kernels.vectors import LANES
from stoker.stores.bundles import Bundle
from stoker.stores.packs.format import Encoding

NOTHING_KEPT = np.empty(0, np.uint8), np.empty(0, np.int64)
PLANE_BYTES = 96 * 2**20  # for all lanes together; larger images get fewer lanes


class JpegGroup:
    """A bundle whose headers have been read.

    Attributes:
        is_covered: for each image, whether the decoder takes it.
        sizes: N x 2, the height and width of those as they are delivered.
    """

    def __init__(self, bundle: Bundle, decoding: Decoding) -> None:
        self._data, packed = bundle.data, bundle.packed
        self._frames = frames = np.zeros(len(bundle.sizes), FRAME)
        frames["start"], frames["end"] = bundle.starts, bundle.starts + bundle.sizes
        if packed is not None:
            frames["is_indexed"] = packed["encoding"] == Encoding.CUTTABLE
        read_frames(self._data, frames)

        heights, widths = frames["height"], frames["width"]
        self.is_covered = (frames["is_covered"] > 0) & (heights * widths <= decoding.max_pixels)
        self._orientations = self._from_exif() if decoding.exif_orientation else np.ones(len(frames), np.int64)
        if packed is not None:
            is_indexed, turns = frames["is_indexed"] > 0, packed["orientation"]
            is_as_recorded = (packed["height"] == heights) & (packed["width"] == widths) & (turns >= 1) & (turns <= 8)
            self.is_covered &= is_as_recorded | ~is_indexed
            if decoding.exif_orientation:
                self._orientations[is_indexed] = turns[is_indexed]
        self.sizes = np.where(self._orientations >= 5, [widths, heights], [heights, widths]).T.copy()

    def _from_exif(self) -> NDArray[np.int64]:
        starts, ends = self._frames["exif_start"].tolist(), self._frames["exif_end"].tolist()
        blocks = (self._data[start:end].tobytes() if end else b"" for start, end in zip(starts, ends, strict=True))
        return np.array(list(map(orientation_in, blocks)), np.int64)

    def render(self, images: slice, rendering: Rendering, keeping: Keeping = NOTHING_KEPT) -> NDArray[np.bool_]:
        """Render a plan for these images, and say which were done. Each image can be rendered only once."""
        frames, chosen = self._frames[images], np.flatnonzero(self.is_covered[images])
        done = np.zeros(len(frames), np.bool_)
        if not len(chosen):
            return done
        # The longest go first, so that the lanes end at about the same time.
        work = (frames["end"] - frames["start"])[chosen] * rendering.boxes[chosen, 2] / self.sizes[images][chosen, 0]
        areas = np.zeros(len(chosen), AREA)
        areas["image"] = chosen[np.argsort(-work)]
        areas["orientation"] = self._orientations[images][areas["image"]]
        find_areas(frames, rendering.boxes, areas)
        side = int(max(areas["canvas_height"].max(), areas["canvas_width"].max()))
        job = rendering.job(side)
        decode_and_render(self._data, frames, areas, _scratch_for(frames[chosen], areas), job, keeping, done)
        return done


class RawGroup:
    """The same for a bundle of a raw pack, of whose images only the rows that are needed are read."""

    def __init__(self, bundle: Bundle, decoding: Decoding) -> None:
        packed, extents, self._is_intact = bundle.packed, bundle.extents, bundle.is_intact
        assert packed is not None
        assert extents is not None
        self.sizes = np.column_stack([packed["height"], packed["width"]]).astype(np.int64)
        pixels = self.sizes.prod(1, np.float64)
        is_upright = packed["orientation"] == 1
        is_whole = (packed["encoding"] == Encoding.RAW) & (packed["size"] == 3 * pixels) & (pixels > 0)
        self.is_covered = is_whole & is_upright & (pixels <= decoding.max_pixels) & (extents[:, 0] >= 0)
        self._extents = np.where(self.is_covered[:, None], extents, -1)

    def render(self, images: slice, rendering: Rendering) -> NDArray[np.bool_]:
        extents, sizes = self._extents[images], self.sizes[images]
        done, buffer = np.zeros(len(extents), np.bool_), np.empty(max(extents[:, 2].max(), 0), np.uint8)
        read_and_render(extents, sizes[:, 1].copy(), buffer, rendering.job(int(sizes.max())), done)
        return done & self._is_intact()


Group = JpegGroup | RawGroup


def group_of(bundle: Bundle, decoding: Decoding) -> Group:
    return JpegGroup(bundle, decoding) if bundle.extents is None else RawGroup(bundle, decoding)


def _scratch_for(frames: NDArray[np.void], areas: NDArray[np.void]) -> Scratch:
    plane_bytes = int(areas["plane_bytes"].max())
    lanes = min(huffman.LANES, len(areas), max(1, PLANE_BYTES // plane_bytes))
    with_restarts = frames[frames["interval"] > 0]
    intervals = (with_restarts["rows"] * with_restarts["columns"] // with_restarts["interval"]).max(initial=0) + 1
    canvas_bytes = 3 * areas["canvas_height"] * np.maximum(areas["canvas_width"], LANES)
    return (
        np.empty(huffman.LANES, LANE),
        np.empty(lanes * huffman.LANE_LOOKUPS, np.uint32),
        np.empty(lanes * huffman.LANE_COEFFICIENTS, np.int16),
        np.empty((lanes, intervals + 1), np.int64),
        buffers.empty((lanes, plane_bytes), np.uint8),
        buffers.empty((int(canvas_bytes.max()),), np.uint8),
        np.empty(canvas_bytes.max(initial=0, where=areas["orientation"] != 1), np.uint8),
    )
