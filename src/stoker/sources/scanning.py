"""Make a listing, and keep it in the cache until a folder changes."""

import os
import tarfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from stoker.errors import DataError
from stoker.sources.caching import Arrays, cache_path, cached_arrays
from stoker.sources.listing import Listing, stamp

# HEIC cannot be decoded, but is listed so that a folder of phone photos gives an error and not half a dataset.
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
    *(".avif", ".heic", ".heif"),
)
LITTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
CACHE_VERSION = 1


class _Group(NamedTuple):
    folder: str
    tar: str
    names: list[str]
    extents: list[tuple[int, int]]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in LITTER


def is_image(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS) and not name.startswith(".")


def list_images(root: Path) -> Listing:
    """All images under a folder or in an uncompressed tar, tars within them included."""

    def is_fresh(saved: Arrays) -> bool:
        paths = (f"{root}/{part}" if part else root for part in saved["watched"].tolist())  # a Path for each is slow
        return [list(stamp(os.stat(path))) for path in paths] == saved["stamps"].tolist()  # noqa: PTH116

    path = cache_path("listings", root.resolve(), CACHE_VERSION)
    return Listing(root=root, **cached_arrays(path, is_fresh, lambda: _Scan(root).listing().to_arrays()))


class _Scan:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.stamps: dict[str, tuple[int, int]] = {}

    def listing(self) -> Listing:
        folders, tars, names, lengths, extents = [], [], [], [], []
        try:
            with tqdm(desc=f"Listing {self.root}", unit=" images", unit_scale=True, delay=1) as progress:
                for group in self._tar_file("", "") if self.root.is_file() else self._folder("", ()):
                    encoded = list(map(os.fsencode, group.names))
                    folders.append(group.folder)
                    tars.append(group.tar)
                    names.append(b"".join(encoded))
                    lengths.append(np.array(list(map(len, encoded)), np.int64))
                    extents.append(np.array(group.extents, np.int64).reshape(-1, 2))
                    progress.update(len(encoded))
        except OSError as error:
            raise DataError(f"Cannot list {error.filename}: {error.strerror}.\nCheck its permissions.") from error
        if any(tars):
            extents = [
                part if tar else np.zeros((len(sizes), 2), np.int64)
                for part, tar, sizes in zip(extents, tars, lengths, strict=True)
            ]
        return Listing(
            root=self.root,
            folders=np.array(folders),
            tars=np.array(tars),
            group_ends=np.cumsum(list(map(len, lengths))),
            names=np.frombuffer(b"".join(names), np.uint8),
            name_ends=np.concatenate(lengths).cumsum(),
            extents=np.concatenate(extents),
            watched=np.array(list(self.stamps)),
            stamps=np.array(list(self.stamps.values()), np.int64),
        )

    def _watch(self, relative: str) -> os.stat_result:
        status = (self.root / relative).stat()
        # A second change within one tick of the file system's clock would leave the same stamp, so let it pass.
        tick = 0.02 if status.st_mtime_ns % 10**9 else 2
        if 0 <= (age := time.time() - status.st_ctime) < tick:
            time.sleep(tick - age)
        self.stamps[relative] = stamp(status)
        return status

    def _folder(self, relative: str, above: tuple[tuple[int, int], ...]) -> Iterator[_Group]:
        status = self._watch(relative)
        if (identity := (status.st_dev, status.st_ino)) in above:
            return  # a link to a folder above it
        with os.scandir(self.root / relative) as found:
            entries = sorted((entry.name, entry.is_dir()) for entry in found if not is_hidden(entry.name))
        yield _Group(relative, "", [name for name, is_dir in entries if not is_dir and is_image(name)], [])
        folders = {name for name, is_dir in entries if is_dir}
        for name, is_dir in entries:
            path = f"{relative}/{name}" if relative else name
            if is_dir:
                yield from self._folder(path, (*above, identity))
            elif not relative and name.endswith(".tar") and name.removesuffix(".tar") not in folders:
                # A class's tar counts unless it has been unpacked beside itself.
                yield from self._tar_file(path, path.removesuffix(".tar"))

    def _tar_file(self, relative: str, folder: str) -> Iterator[_Group]:
        self._watch(relative)
        try:
            with tarfile.open(self.root / relative, "r:") as tar:
                yield from self._tar(tar, relative or ".", folder, 0)
        except tarfile.TarError as error:
            raise DataError(
                f"{self.root / relative} is cut off, damaged or compressed ({error}).\n"
                "Only plain tars can be read in place. Fetch it again, or unpack it."
            ) from error

    def _tar(self, tar: tarfile.TarFile, file: str, folder: str, start: int) -> Iterator[_Group]:
        """`start` is where this tar begins in `file`, as ImageNet's train tar holds one for each class."""
        images: dict[str, list[Any]] = defaultdict(list, {folder: []})
        inner = {}
        for member in tar:
            path = PurePosixPath(folder, member.name)
            if member.isfile() and not any(map(is_hidden, path.parts)):
                if is_image(path.name):
                    images["/".join(path.parts[:-1])].append((path.name, (start + member.offset_data, member.size)))
                elif path.suffix == ".tar" and not start:
                    inner[str(path.with_suffix(""))] = member
        for name in sorted({*images, *inner}):
            if name in images:
                found = sorted(images[name])
                yield _Group(name, file, [name for name, _ in found], [extent for _, extent in found])
            if name in inner:
                with tarfile.open(fileobj=tar.extractfile(inner[name]), mode="r:") as nested:
                    yield from self._tar(nested, file, name, inner[name].offset_data)
