"""Fetch images from a store as far as their sizes, and then render a plan from them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from stoker.errors import ImageError
from stoker.images.decoding import Decoding, OpenImage, open_image
from stoker.images.rendering import Piece, Rendering, grey_image, to_grey
from stoker.kernels.crop import copy_windows
from stoker.plans import Plan
from stoker.stores.arrays import Arrays
from stoker.stores.base import Store

GROUP_BYTES = 8 * 2**20  # this much is held at a time, as a batch of large photos would take gigabytes


class Fetched:
    """Consecutive images whose sizes are known, and whose pixels may not be decoded yet.

    Attributes:
        sizes: N x 2, each one's height and width as it is delivered.
        values: what the store read beside each.
    """

    def __init__(
        self, store: Store, ids: NDArray[np.int64], images: list[OpenImage], values: list[Mapping[str, object]]
    ) -> None:
        self.sizes = np.array([image.size for image in images], np.int64)
        self.ids, self.values = ids, values
        self._store, self._images = store, images

    def render(self, plan: Plan, out: NDArray[np.uint8], *, grey: bool = False) -> None:
        """Fill `out` (outputs x 3 x H x W, RGB). An image with several rows is decoded once for all of them."""
        rendering, outputs, images = Rendering(plan, out.shape[2:]), plan.outputs.tolist(), plan.images.tolist()
        for image, group in groupby(range(len(images)), images.__getitem__):
            rows = list(group)
            tops, lefts, bottoms, rights = zip(*(rendering.needed[row] for row in rows), strict=True)
            box = min(tops), min(lefts), max(bottoms), max(rights)
            try:
                piece = self._image(image).piece(box)
            except ImageError as error:
                raise self._store.error_for(int(self.ids[image]), error) from error
            piece = Piece(grey_image(piece.cut(box)), box[0], box[1]) if grey else piece
            for row in rows:
                rendering.render(row, piece, out[outputs[row]])

    def whole_images(self) -> Iterator[NDArray[np.uint8]]:
        """Each as an H x W x 3 view."""
        for image, sample in enumerate(self.ids.tolist()):
            with naming(self._store, sample):
                pixels = self._image(image).whole()
            yield pixels

    def _image(self, image: int) -> OpenImage:
        return self._images[image]


class _FetchedArrays(Fetched):
    """Images in memory, of which all windows are cut in one call."""

    _store: Arrays

    def __init__(self, store: Arrays, ids: NDArray[np.int64]) -> None:
        self.sizes = np.full((len(ids), 2), store.size)
        self.ids, self.values, self._store = ids, [], store

    def render(self, plan: Plan, out: NDArray[np.uint8], *, grey: bool = False) -> None:
        if plan.interpolation or len(plan.outputs) != len(self.ids):
            super().render(plan, out, grey=grey)
            return
        fill = np.array(plan.fill, np.uint8)
        copy_windows(self._store.images, self.ids, plan.top, plan.left, plan.mirrored, fill, out)
        if plan.upside_down.any():
            out[plan.upside_down] = out[plan.upside_down, :, ::-1]
        if grey:
            to_grey(out)

    def _image(self, image: int) -> OpenImage:
        return open_image(self._store.read(int(self.ids[image])), Decoding())


def fetch(store: Store, ids: NDArray[np.int64], keys: NDArray[np.uint64], decoding: Decoding) -> Iterator[Fetched]:
    """These images, in groups that are small enough to hold."""
    if isinstance(store, Arrays):
        yield _FetchedArrays(store, ids)
        return
    items, first = store.fetch(ids, keys), 0
    while first < len(ids):
        images: list[OpenImage] = []
        values, held = [], 0
        try:
            while held < GROUP_BYTES and first + len(images) < len(ids):
                item = next(items)
                images.append(open_image(item.image, decoding))
                values.append(item.values or {})
                held += images[-1].bytes_held
        except ImageError as error:
            raise store.error_for(int(ids[first + len(images)]), error) from error
        yield Fetched(store, ids[first : first + len(images)], images, values)
        first += len(images)


@contextmanager
def naming(store: Store, sample: int) -> Iterator[None]:
    """Turn an `ImageError` in the block into the user's message about this image."""
    try:
        yield
    except ImageError as error:
        raise store.error_for(sample, error) from error
