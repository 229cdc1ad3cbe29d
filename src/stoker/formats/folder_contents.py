"""A first look into a folder, which reads no more of it than each question needs."""

import os
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

from stoker.errors import DataError
from stoker.stores.locations import Location, entries_in, location
from stoker.stores.objects.paths import ObjectPath
from stoker.stores.scanning import is_hidden, is_image

FILE_EXTENSION = re.compile(r"\.(?!tar$)[A-Za-z]\w{0,4}$")


class Folder:
    """The visible entries of a folder. A tar in it stands for the folder that it would unpack to.

    Attributes:
        subfolders: the paths of its folders and tars, by their sorted names.
        files: the names of its other entries.
        broken_links: those of them that lead nowhere, and that might have been folders.
    """

    def __init__(self, path: Location) -> None:
        self.path = path
        self.files: list[str] = []
        self.broken_links: list[str] = []
        folders, tars = {}, {}
        with entries_in(path) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if entry.is_dir():
                    folders[entry.name] = entry.path
                elif entry.name.endswith(".tar") and entry.is_file():
                    tars[entry.name.removesuffix(".tar")] = entry.path
                else:
                    self.files.append(entry.name)
                    if entry.is_symlink() and not entry.is_file() and may_be_folder(entry.name):
                        self.broken_links.append(entry.name)
        self.subfolders: dict[str, str | Location] = dict(sorted((tars | folders).items()))
        self.tars = sorted(tars.keys() - folders.keys())

    def inner(self, name: str) -> "Folder | None":
        """The subfolder of this name, unless it is a tar."""
        return None if name in self.tars else Folder(location(self.subfolders[name]))

    def holds_images(self, name: str) -> bool:
        """Whether there is an image anywhere in this subfolder. A tar is taken to hold some."""
        return name in self.tars or next(files_under(self.subfolders[name]), None) is not None

    @cached_property
    def sole_subfolder(self) -> str | None:
        """The name of the only subfolder that holds images, if there is just one."""
        filled = filter(self.holds_images, self.subfolders)
        first, second = next(filled, None), next(filled, None)
        return None if second else first

    @property
    def has_loose_images(self) -> bool:
        return any(map(is_image, self.files))

    def file_ending(self, *endings: str) -> str | None:
        """The first of its files whose name ends with one of these."""
        return min((name for name in self.files if name.lower().endswith(endings)), default=None)


def may_be_folder(name: str) -> bool:
    return not FILE_EXTENSION.search(name)


def broken_link_error(link: Location) -> DataError:
    assert isinstance(link, Path)
    return DataError(f"{link} is a link to {link.readlink()}, which is not there.\nMount it, or remove the link.")


def files_under(top: str | Location, skipped: Collection[Location] = ()) -> Iterator[str]:
    """The paths of the images and tars under a folder, found as they are asked for. `skipped` paths are left out."""
    visited, waiting = set(map(_real, skipped)), [top]
    while waiting:
        folder = waiting.pop()
        if (real := _real(folder)) in visited or not (isinstance(folder, ObjectPath) or os.access(folder, os.R_OK)):
            continue
        visited.add(real)
        with entries_in(folder) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if entry.is_dir():
                    waiting.append(entry.path)
                elif is_image(entry.name) or (entry.name.endswith(".tar") and _real(entry.path) not in visited):
                    yield str(entry.path)


def _real(path: str | Location) -> str:
    return str(path) if isinstance(path, ObjectPath) else os.path.realpath(path)
