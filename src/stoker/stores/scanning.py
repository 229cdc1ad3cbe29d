"""Make a listing, and keep it in the cache until a folder changes."""

import os
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from stoker.errors import DataError
from stoker.progress import progress_bar
from stoker.stores.caching import Arrays, cache_path, cached_arrays
from stoker.stores.files import Listing
from stoker.stores.locations import Location, entries_in, location
from stoker.stores.names import Names
from stoker.stores.objects.paths import ObjectPath
from stoker.stores.stamps import Stamp, stamp, stamps, wait_out_tick
from stoker.stores.tars import ReadAt, members, reading

# HEIC cannot be decoded, but is listed so that a folder of phone photos gives an error and not half a dataset.
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
    *(".avif", ".heic", ".heif"),
)
LITTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
CACHE_VERSION = 2


class _Group(NamedTuple):
    folder: str
    tar: str
    names: list[str]
    extents: list[tuple[int, int]]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in LITTER


def is_image(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS) and not name.startswith(".")


def list_images(root: Location) -> Listing:
    """All images under a folder or in an uncompressed tar, tars within them included."""

    def is_fresh(saved: Arrays) -> bool:
        if isinstance(root, ObjectPath):
            return np.array_equal(saved["stamps"], [_stamp_of_all(root)])
        paths = (
            f"{root}/{part}" if part else root for part in saved["watched"].tolist()
        )  # a Location for each is slow
        return np.array_equal(stamps(paths), saved["stamps"])

    if not root.is_dir() and not (root.is_file() and root.suffix.lower() == ".tar"):
        raise DataError(_not_a_folder(root))
    path = cache_path("listings", root.resolve(), CACHE_VERSION)
    arrays = cached_arrays(path, is_fresh, lambda: _Scan(root).arrays())
    own = {name: arrays[name] for name in ("tars", "extents", "watched", "stamps")}
    return Listing(root=root, names=Names.from_arrays(arrays), **own)


def _not_a_folder(root: Location) -> str:
    if not root.exists():
        return f"There is no {root}.\nCheck the path."
    if is_image(root.name):
        return f"{root} is one image.\nName the folder that holds it."
    return f"{root} is neither a folder nor a plain .tar file.\nIf it is an archive, unpack it and name the folder."


def _stamp_of_all(root: ObjectPath) -> Stamp:
    """A bucket's folders have no stamps, so one stands for all that is under the root."""
    return root.stamp if root.is_file() else (0, root.bucket.catalogue(root.key).digest(root.key) >> 1, 0)


class _Scan:
    def __init__(self, root: Location) -> None:
        self.root = root
        self.stamps: dict[str, Stamp] = {}

    def arrays(self) -> Arrays:
        """Those of a `Listing` and its `Names`."""
        folders, tars, names, lengths, extents = [], [], [], [], []
        try:
            with progress_bar(None, f"Listing {self.root}", unit=" images", unit_scale=True) as progress:
                for group in (
                    self._tar_file("", "") if self.root.is_file() else self._folder("", (self.root.resolve(),))
                ):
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
        text = np.frombuffer(b"".join(names), np.uint8)
        found = Names(np.array(folders), np.cumsum(list(map(len, lengths))), text, np.concatenate(lengths).cumsum())
        return found.to_arrays() | {
            "tars": np.array(tars),
            "extents": np.concatenate(extents),
            "watched": np.array(list(self.stamps)),
            "stamps": np.array(list(self.stamps.values()), np.int64),
        }

    def _watch(self, relative: str) -> None:
        if isinstance(self.root, Path):
            self.stamps[relative] = stamp(self.root / relative)
            wait_out_tick(self.stamps[relative])
        elif not relative:
            self.stamps[relative] = _stamp_of_all(self.root)

    def _folder(self, relative: str, lineage: tuple[Location, ...]) -> Iterator[_Group]:
        """`lineage` ends with the folder's real path, after those of the folders that led to it.

        Inode numbers would be shorter, but some network file systems give 0 for all of them.
        """
        self._watch(relative)
        with entries_in(self.root / relative) as found:
            entries = sorted((entry for entry in found if not is_hidden(entry.name)), key=attrgetter("name"))
        images, others = [], []
        for entry in entries:
            if is_image(entry.name) and not entry.is_dir():
                images.append(entry.name)
            else:
                others.append(entry)
        yield _Group(relative, "", images, [])
        folders = {entry.name for entry in others if entry.is_dir()}
        for entry in others:
            name = entry.name
            path = f"{relative}/{name}" if relative else name
            if name in folders:
                real = location(entry.path).resolve() if entry.is_symlink() else lineage[-1] / name
                if real not in lineage:  # or it is a link to a folder above it
                    yield from self._folder(path, (*lineage, real))
            elif not entry.is_file():
                self._watch(path)  # a broken link, whose target can come back while this folder stays as it is
            elif not relative and name.endswith(".tar") and name.removesuffix(".tar") not in folders:
                # A class's tar counts unless it has been unpacked beside itself.
                yield from self._tar_file(path, path.removesuffix(".tar"))

    def _tar_file(self, relative: str, folder: str) -> Iterator[_Group]:
        self._watch(relative)
        with reading(self.root / relative) as (read_at, size):
            yield from self._tar(read_at, relative or ".", folder, 0, size)

    def _tar(self, read_at: ReadAt, file: str, folder: str, start: int, end: int) -> Iterator[_Group]:
        """`start` is where this tar begins in `file`, as ImageNet's train tar holds one for each class."""
        images: dict[str, list[tuple[str, tuple[int, int]]]] = defaultdict(list, {folder: []})
        inner = {}
        for member in members(read_at, start, end, self.root / file):
            path = PurePosixPath(folder, member.name)
            if not any(map(is_hidden, path.parts)):
                if is_image(path.name):
                    images["/".join(path.parts[:-1])].append((path.name, (member.offset, member.size)))
                elif path.suffix == ".tar" and not start:
                    inner[str(path.with_suffix(""))] = member
        for name in sorted({*images, *inner}):
            if name in images:
                found = sorted(images[name])
                yield _Group(name, file, [name for name, _ in found], [extent for _, extent in found])
            if name in inner:
                _, offset, size = inner[name]
                yield from self._tar(read_at, file, name, offset, offset + size)
