"""Find the images that cannot be read, before a run.

Dropping one in the middle of an epoch could empty a batch, and would leave its count known to one rank only.
"""

from collections.abc import Iterable

import numpy as np
from xxhash import xxh3_64_intdigest

from stoker.errors import BadImageError, ConversionError
from stoker.images.decoding import Decoding, open_image
from stoker.stores.base import Store
from stoker.stores.caching import Arrays, cache_path, cached_for
from stoker.workers import map_on_all_cores

CACHE_VERSION = 2


def bad_images(store: Store, decoding: Decoding) -> dict[int, str]:
    """What is wrong with each bad image. Files are decoded once, and again when any has changed."""
    if (suspects := store.suspects(decoding.max_pixels)) is not None:
        return _faults(store, suspects.tolist(), decoding)
    version = store.version()
    if store.root is None or version is None:
        found = _decode_all(store, decoding)
    else:
        names = xxh3_64_intdigest(store.names.text.data)
        path = cache_path("bad_images", store.root.resolve(), names, decoding.max_pixels, CACHE_VERSION)
        found = cached_for(path, version, lambda: _decode_all(store, decoding))
    return dict(zip(found["files"].tolist(), found["causes"].tolist(), strict=True))


def _decode_all(store: Store, decoding: Decoding) -> Arrays:
    faults: dict[int, str] = {}
    for found in map_on_all_cores(
        lambda part: _faults(store, part, decoding), len(store), "Checking the images", waits=store.is_remote
    ):
        faults |= found
    return {"files": np.array(list(faults), np.int64), "causes": np.array(list(faults.values()), np.str_)}


def _faults(store: Store, samples: Iterable[int], decoding: Decoding) -> dict[int, str]:
    faults = {}
    for sample in samples:
        try:
            open_image(store.read(sample), decoding).whole()
        except BadImageError as error:
            faults[sample] = str(error)
        except ConversionError:
            pass  # the file is sound, and loading it will ask for the option that it needs
    return faults
