"""Read the many small files of a format that has one for each image."""

from collections.abc import Iterator, Sequence

from stoker.errors import BadImageError, DataError
from stoker.progress import progress_bar
from stoker.stores.bundles import BUNDLE_IMAGES, CAN_READ_NATIVELY
from stoker.stores.disks import Disk, read_file

MAX_BYTES = 2**26


def contents_of(paths: Sequence[str], title: str) -> Iterator[bytes]:
    """Each file's bytes, with a progress bar if that takes a while."""
    disk, first = Disk(), 0
    with progress_bar(None, title, len(paths), unit=" files") as progress:
        while first < len(paths):
            part = paths[first : first + BUNDLE_IMAGES]
            bundle = disk.read([(path, 0, None) for path in part]) if CAN_READ_NATIVELY else None
            sizes = bundle.sizes.tolist() if bundle else [-1] * len(part)
            for place, size in enumerate(sizes):
                yield bytes(bundle.contents(place)) if bundle and size > 0 else _alone(part[place])
            first += len(sizes)
            progress.update(len(sizes))


def _alone(path: str) -> bytes:
    try:
        contents = read_file(path, limit=MAX_BYTES)
    except BadImageError as error:
        raise DataError(f"Cannot read {path}: {error}.\nCheck the file.") from error
    if len(contents) == MAX_BYTES:
        raise DataError(f"{path} has 64 MiB or more, which is not one image's boxes.\nRemove it.")
    return bytes(contents)
