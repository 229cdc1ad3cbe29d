"""Fetch images from a store as far as their sizes, and then render a plan from them."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from stoker.errors import BadImageError, ImageError
from stoker.images.decoding import Decoding, OpenImage, open_image
from stoker.images.groups import Group, JpegGroup, group_of
from stoker.images.rendering import Painting, Rendering, to_grey
from stoker.kernels.crop import copy_windows
from stoker.kernels.placing import render_planar
from stoker.plans import Plan
from stoker.stores.arrays import Arrays
from stoker.stores.base import Store
from stoker.stores.bundles import BUNDLE_IMAGES, Bundle
from stoker.stores.disks import threads
from stoker.stores.packs.format import Encoding

Begun = Future[Bundle | None] | None  # the reading of the first bundle of some images, if that was begun ahead

GROUP_BYTES = 8 * 2**20  # this much is held at a time, as a batch of large photos would take gigabytes


class Fetched:
    """Consecutive images whose sizes are known, and whose pixels may not be decoded yet.

    Attributes:
        sizes: N x 2, each one's height and width as it is delivered.
        values: what the store read beside each.
        opened: those that have been opened one by one, by place.
        group: the group that renders them in one call, and their places in it.
    """

    def __init__(self, store: Store, ids: NDArray[np.int64], sizes: NDArray[np.int64], decoding: Decoding) -> None:
        self.ids, self.sizes = ids, sizes
        self.values: list[Mapping[str, object]] = []
        self.opened: dict[int, OpenImage] = {}
        self.group: tuple[Group, slice] | None = None
        self._store, self._decoding = store, decoding

    def render(self, *paintings: Painting, grey: bool = False) -> None:
        """Carry out plans for these images, once. An image with several rows is decoded once for all of them."""
        rendering, left = Rendering(*paintings, grey=grey), np.arange(len(self.ids))
        if self.group:
            group, images = self.group
            left = left[~group.render(images, rendering)]
        for image in left.tolist():
            try:
                piece = self._image(image).piece(rendering.box(image))
            except ImageError as error:
                raise self._store.error_for(int(self.ids[image]), error) from error
            rendering.render(image, piece)

    def decode_whole(self, pixels: NDArray[np.uint8], offsets: NDArray[np.int64]) -> None:
        """In place of `render`: write each whole image as H x W x 3 to its offset in `pixels`."""
        left = np.arange(len(self.ids))
        if self.group and isinstance(self.group[0], JpegGroup):
            plan, corners = Plan.whole(self.sizes), np.empty((len(left), 3, 1, 1), np.uint8)
            plan.height[:] = plan.width[:] = 1  # as the decoder always renders something
            rendering = Rendering(Painting(plan, corners))
            rendering.boxes = plan.regions
            left = left[~self.group[0].render(self.group[1], rendering, (pixels, offsets))]
        for image in left.tolist():
            with naming(self._store, int(self.ids[image])):
                whole = self._image(image).whole()
            pixels[offsets[image] :][: whole.size].reshape(whole.shape)[:] = whole

    def whole_images(self) -> Iterator[NDArray[np.uint8]]:
        """Each as an H x W x 3 view."""
        for image, sample in enumerate(self.ids.tolist()):
            with naming(self._store, sample):
                pixels = self._image(image).whole()
            yield pixels

    def _image(self, image: int) -> OpenImage:
        if image in self.opened:
            return self.opened[image]
        opened = open_image(self._store.read(int(self.ids[image])), self._decoding)
        if list(opened.size) != self.sizes[image].tolist():
            raise BadImageError("it was overwritten while it was being read")
        return opened


class _FetchedArrays(Fetched):
    """Images in memory, of which all windows are cut in one call."""

    _store: Arrays

    def render(self, *paintings: Painting, grey: bool = False) -> None:
        if any(plan.is_resized for plan, _ in paintings):
            self._resize(Rendering(*paintings, grey=grey))
            return
        for plan, out in paintings:
            ids = self.ids[plan.images]
            copy_windows(
                self._store.images, ids, plan.top, plan.left, plan.mirrored, plan.is_reflected, plan.fills, out
            )
            if plan.upside_down.any():
                out[plan.upside_down] = out[plan.upside_down, :, ::-1]
            if grey:
                to_grey(out)

    def _resize(self, rendering: Rendering) -> None:
        height, width = self._store.size
        piece = np.empty((height, width, 3), np.uint8)
        complete = render_planar(self._store.images, self.ids, piece, rendering.job(max(height, width)))
        assert complete


def read_ahead(store: Store, ids: NDArray[np.int64]) -> Begun:
    """Begin to read these images, if their store would keep a worker waiting."""
    return threads("ahead").submit(store.read_bundle, ids[:BUNDLE_IMAGES]) if store.is_slow else None


def fetch(
    store: Store, ids: NDArray[np.int64], keys: NDArray[np.uint64], decoding: Decoding, begun: Begun = None
) -> Iterator[Fetched]:
    """These images, in groups that are small enough to hold."""
    if isinstance(store, Arrays):
        yield _FetchedArrays(store, ids, np.full((len(ids), 2), store.size), Decoding())
        return
    first = 0
    while first < len(ids):
        bundle = begun.result() if begun and not first else store.read_bundle(ids[first : first + BUNDLE_IMAGES])
        if bundle is None:
            break
        yield from _from_bundle(store, ids[first : first + len(bundle.sizes)], bundle, decoding)
        first += len(bundle.sizes)
    if first < len(ids):
        yield from _one_by_one(store, ids[first:], keys[first:], decoding)


def _from_bundle(store: Store, ids: NDArray[np.int64], bundle: Bundle, decoding: Decoding) -> Iterator[Fetched]:
    """Only the images that its group does not cover are opened one by one."""
    group = group_of(bundle, decoding)
    is_file = (
        bundle.sizes > 0 if bundle.packed is None else (bundle.sizes > 0) & (bundle.packed["encoding"] == Encoding.FILE)
    )
    others, first = iter(np.flatnonzero(~group.is_covered).tolist()), 0
    while first < len(ids):
        opened, held, end = {}, 0, len(ids)
        for place in others:
            with naming(store, int(ids[place])):
                stored = bundle.contents(place) if is_file[place] else store.read(int(ids[place]))
                image = open_image(stored, decoding)
            opened[place - first], group.sizes[place] = image, image.size
            held += image.bytes_held
            if held >= GROUP_BYTES:
                end = place + 1
                break
        fetched = Fetched(store, ids[first:end], group.sizes[first:end], decoding)
        fetched.opened, fetched.group = opened, (group, slice(first, end))
        yield fetched
        first = end


def _one_by_one(
    store: Store, ids: NDArray[np.int64], keys: NDArray[np.uint64], decoding: Decoding
) -> Iterator[Fetched]:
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
        sizes = np.array([image.size for image in images], np.int64)
        fetched = Fetched(store, ids[first : first + len(images)], sizes, decoding)
        fetched.opened, fetched.values = dict(enumerate(images)), values
        if any(image.jpeg_contents for image in images):
            group = JpegGroup(Bundle.of([image.jpeg_contents for image in images]), decoding)
            group.is_covered &= (group.sizes == sizes).all(1)
            fetched.group = group, slice(None)
        yield fetched
        first += len(images)


@contextmanager
def naming(store: Store, sample: int) -> Iterator[None]:
    """Turn an `ImageError` in the block into the user's message about this image."""
    try:
        yield
    except ImageError as error:
        raise store.error_for(sample, error) from error
