"""Find the images that cannot be read, before a run.

Dropping one in the middle of an epoch could empty a batch, and would leave its count known to one rank only.
"""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
from tqdm import tqdm

from stoker.sources.decoding import BadImageError, Decoding
from stoker.sources.listing import Listing, stamp
from stoker.sources.packs.reader import PackedListing
from stoker.storage import CACHE_REMEDY, cache_folder, create_once

FILES_AT_ONCE = 4096


def bad_images(listing: Listing, decoding: Decoding) -> dict[int, str]:
    """What is wrong with each bad file. All are decoded once, and again when any has changed."""
    if isinstance(listing, PackedListing):
        return listing.faults(decoding)

    def fault(file: int) -> str | None:
        try:
            listing.open(file, decoding).whole()
        except BadImageError as error:
            return str(error)
        return None

    def write(draft: Path) -> None:
        faults: dict[int, str] = {}
        progress = tqdm(desc=f"Checking {listing.root}", total=len(listing), unit=" images", delay=1)
        with progress, ThreadPoolExecutor(joblib.cpu_count()) as pool:
            for first in range(0, len(listing), FILES_AT_ONCE):
                files = range(first, min(first + FILES_AT_ONCE, len(listing)))
                faults |= {file: found for file, found in zip(files, pool.map(fault, files), strict=True) if found}
                progress.update(len(files))
        draft.write_text(json.dumps(list(faults.items())))

    path = cache_folder() / "bad_images" / f"{_digest(listing, decoding)}.json"
    return dict(json.loads(create_once(path, write, CACHE_REMEDY).read_text()))


def _digest(listing: Listing, decoding: Decoding) -> str:
    """Of every file's stamp, since overwriting a file leaves its folder's as it was."""
    digest = hashlib.sha256(repr((listing.root.resolve(), decoding.max_pixels)).encode())
    digest.update(listing.names.data)
    previous = None
    for file in range(len(listing)):
        path, _, _ = listing.locate(file)
        if path != previous:
            try:
                digest.update(repr(stamp(os.stat(path))).encode())  # noqa: PTH116
            except OSError:
                digest.update(b"missing")
        previous = path
    return digest.hexdigest()[:24]
