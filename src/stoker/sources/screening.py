"""Find the images that cannot be read, before a run.

Dropping one in the middle of an epoch could empty a batch, and would leave its count known to one rank only.
"""

from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
from tqdm import tqdm
from xxhash import xxh3_64_intdigest

from stoker.sources.caching import Arrays, cache_path, cached_for
from stoker.sources.decoding import Decoding
from stoker.sources.image_errors import BadImageError, ConversionError
from stoker.sources.listing import Listing
from stoker.sources.stamps import digest

FILES_AT_ONCE = 4096
CACHE_VERSION = 2


def bad_images(listing: Listing, decoding: Decoding) -> dict[int, str]:
    """What is wrong with each bad file. All are decoded once, and again when any has changed."""
    if (known := listing.faults(decoding)) is not None:
        return known
    names = xxh3_64_intdigest(listing.names.data)
    path = cache_path("bad_images", listing.root.resolve(), names, decoding.max_pixels, CACHE_VERSION)
    found = cached_for(path, digest(listing.file_stamps()), lambda: _decode_all(listing, decoding))
    return dict(zip(found["files"].tolist(), found["causes"].tolist(), strict=True))


def _decode_all(listing: Listing, decoding: Decoding) -> Arrays:
    def fault(file: int) -> str | None:
        try:
            listing.open(file, decoding).whole()
        except BadImageError as error:
            return str(error)
        except ConversionError:
            pass  # the file is sound, and loading it will ask for the option that it needs
        return None

    faults: dict[int, str] = {}
    progress = tqdm(desc=f"Checking {listing.root}", total=len(listing), unit=" images", delay=1)
    with progress, ThreadPoolExecutor(joblib.cpu_count()) as pool:
        for first in range(0, len(listing), FILES_AT_ONCE):
            files = range(first, min(first + FILES_AT_ONCE, len(listing)))
            faults |= {file: found for file, found in zip(files, pool.map(fault, files), strict=True) if found}
            progress.update(len(files))
    return {"files": np.array(list(faults), np.int64), "causes": np.array(list(faults.values()), np.str_)}
