"""Unpack files from a tar archive into the cache, so that the user's folder may be read-only."""

import gzip
import hashlib
import logging
import shutil
import tarfile
import zlib
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from stoker.errors import DataError
from stoker.storage import CACHE_REMEDY, cache_folder, create_once
from stoker.stores.stamps import digest, stamps

log = logging.getLogger(__name__)

MAX_MEMBER_BYTES = 8 * 2**30


def unpacked(archive: Path, names: Collection[str]) -> Path:
    """A flat folder with those of the archive's files that have one of `names`. A changed archive gets a new folder."""
    key = archive.resolve(), digest(stamps([archive])), sorted(names)
    folder = cache_folder() / "archives" / f"{archive.name}-{hashlib.sha256(ascii(key).encode()).hexdigest()[:16]}"
    return create_once(folder, lambda draft: _unpack(archive, names, draft), CACHE_REMEDY)


def _unpack(archive: Path, names: Collection[str], folder: Path) -> None:
    log.info("Unpacking %s", archive)
    folder.mkdir()
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                # Only the base name is used, so no member can land outside the folder.
                name = PurePosixPath(member.name).name
                if member.isfile() and name in names:
                    if member.size > MAX_MEMBER_BYTES:
                        raise DataError(f"{archive} holds a {name} of over 8 GiB. Extract the archive yourself.")
                    with (folder / name).open("wb") as file:
                        shutil.copyfileobj(tar.extractfile(member), file)  # type: ignore[arg-type, misc]
            while tar.fileobj.read(1 << 20):  # gzip checks its CRC at the very end
                pass
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        shutil.rmtree(folder)
        cause = str(error).splitlines()[0].rstrip(":")
        raise DataError(f"{archive} is cut off or damaged ({cause}).\nDelete it and download it again.") from error
