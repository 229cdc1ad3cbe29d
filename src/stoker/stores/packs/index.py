"""Read and check what a pack says of its images."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from stoker.errors import DataError
from stoker.stores.array_files import MAPPED_BYTES
from stoker.stores.caching import Arrays, cache_path, cached_arrays
from stoker.stores.locations import Location, stamps_at
from stoker.stores.packs.format import FORMAT, INDEX, MANIFEST, READABLE_VERSIONS, RECORD, RECORDS, UNFINISHED, VERSION

REMEDY = "Copy the pack again, or make it anew."


def read_manifest(root: Location) -> tuple[int, dict[str, int]]:
    """The version, and the checksums of the index's files."""
    # A bucket gets its manifest last, and may refuse to say that an object is not there.
    if (isinstance(root, Path) or not (root / MANIFEST).is_file()) and (root / UNFINISHED).is_file():
        raise DataError(
            f"The pack {root} is not finished.\nRun the same `stoker pack` again; it goes on where it stopped."
        )
    try:
        manifest = json.loads((root / MANIFEST).read_bytes())
        version = manifest["version"] if manifest["format"] == FORMAT else None
        if version in READABLE_VERSIONS:
            return int(version), manifest["checksums"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise DataError(f"The pack {root} is damaged or incomplete: {MANIFEST}: {error}.\n{REMEDY}") from error
    raise DataError(f"The pack {root} has version {version}, and this Stoker reads up to {VERSION}.\nUpgrade Stoker.")


def read_index(root: Location, checksums: dict[str, int]) -> Arrays:
    """The arrays of the index, with its `records`, and `ids` that count as far as any split does.

    A large or remote index goes into the cache once, from where the ranks of a node map it. The pack's own files are
    never mapped, as reading a mapped file that has been cut off, which is the first thing that `cp` does, kills the
    process.
    """
    if isinstance(root, Path) and stamps_at([root / RECORDS, root / INDEX])[:, 0].sum() < MAPPED_BYTES:
        return _read(root, checksums)
    return cached_arrays(cache_path("packs", checksums), lambda _: True, lambda: _read(root, checksums))


def _read(root: Location, checksums: dict[str, int]) -> Arrays:
    def checked(name: str) -> io.BytesIO:
        contents = (root / name).read_bytes()
        if xxh3_64_intdigest(contents) != checksums[name]:
            raise ValueError(f"{name} does not match its checksum")
        return io.BytesIO(contents)

    try:
        records = np.load(checked(RECORDS))
        with np.load(checked(INDEX)) as index:
            arrays = dict(index)
        counts = json.loads(arrays["about"].tobytes())["splits"].values()
        if records.dtype != RECORD or records.shape != (sum(counts),):
            raise ValueError(f"{RECORDS} does not match {INDEX}")
        return arrays | {"records": records, "ids": np.arange(max(counts, default=0), dtype=np.int64)}
    except (OSError, ValueError, EOFError, LookupError, TypeError, zipfile.BadZipFile) as error:
        raise DataError(f"The pack {root} is damaged or incomplete: {error}.\n{REMEDY}") from error
