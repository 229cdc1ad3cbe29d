"""From a stored image to its record in a pack."""

from dataclasses import replace

import numpy as np
import simplejpeg

from stoker import checks
from stoker.errors import ConfigError
from stoker.images.decoding import Decoding, file_contents, open_image
from stoker.images.indexed_jpeg import index_jpeg
from stoker.images.rendering import resized
from stoker.kernels.floats import interleave
from stoker.stores.base import Stored
from stoker.stores.packs.format import Encoded, Encoding

DEFAULT_QUALITY = 90
MAX_JPEG_SIDE = 65_500


class Encoder:
    """Images stay as they are stored, with their EXIF orientation beside them."""

    def __init__(self, mode: str, max_side: int | None, quality: int | None) -> None:
        self.mode = checks.choice("pack mode", mode, ("exact", "jpeg", "raw"))
        self.max_side = checks.optional_integer("pack max_side", max_side, 1, MAX_JPEG_SIDE)
        self.quality = checks.optional_integer("pack quality", quality, 1, 100)
        if (mode == "exact" and max_side is not None) or (mode != "jpeg" and quality is not None):
            raise ConfigError("max_side is for the pack modes jpeg and raw, and quality for jpeg. Set mode too.")
        if mode == "jpeg":
            self.quality = self.quality or DEFAULT_QUALITY

    def encode(self, stored: Stored, decoding: Decoding) -> Encoded:
        """The record for an image. It raises an `ImageError` if the image cannot be decoded."""
        contents = file_contents(stored)
        image = open_image(stored if contents is None else contents, replace(decoding, exif_orientation=True))
        height, width = image.stored_size
        if self.mode == "exact" and contents and image.jpeg_contents and (record := index_jpeg(contents)):
            return Encoded(record, Encoding.CUTTABLE, height, width, image.orientation)
        pixels = image.stored_piece((0, 0, height, width)).pixels
        if self.mode == "exact" and contents:
            return Encoded(contents, Encoding.FILE, height, width, image.orientation)
        pixels = self._shrunk(pixels)
        height, width, _ = pixels.shape
        if self.mode == "jpeg" and max(height, width) <= MAX_JPEG_SIDE:
            jpeg = simplejpeg.encode_jpeg(pixels, self.quality, colorsubsampling="420", fastdct=False)
            if record := index_jpeg(jpeg, always=True):
                return Encoded(record, Encoding.CUTTABLE, height, width, image.orientation)
        return Encoded(pixels.reshape(-1).data, Encoding.RAW, height, width, image.orientation)

    def _shrunk(self, pixels: np.ndarray) -> np.ndarray:
        longer = max(pixels.shape[:2])
        if self.max_side is None or longer <= self.max_side:
            return np.ascontiguousarray(pixels)
        height, width = (max(round(side * self.max_side / longer), 1) for side in pixels.shape[:2])
        out = np.empty((height, width, 3), np.uint8)
        interleave(resized(pixels, (height, width), "bicubic").reshape(1, 3, -1), out.reshape(1, -1, 3))
        return out
