"""Find a dataset's shards, and tell their splits from their names."""

import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple

import bracex

from stoker.errors import ConfigError, DataError
from stoker.formats.folder_names import LAYOUT_WORDS, FolderName
from stoker.formats.tables.reading import json_object
from stoker.stores.finding import ELSEWHERE
from stoker.stores.locations import Location, entries_in, location, relative, volume_of
from stoker.stores.objects.paths import ObjectPath
from stoker.stores.scanning import is_hidden, is_image
from stoker.stores.tars import members, reading
from stoker.stores.texts import read_text
from stoker.targets.class_maps import SYNSET

log = logging.getLogger(__name__)

ENDINGS = (".tar", ".parquet", ".arrow")
MORE_SPLIT_WORDS = {"dev": "val", "eval": "test", "evaluation": "test"}
TIMM_INFO = "_info.json"
MAX_DEPTH, MAX_SUBFOLDERS, MAX_SHARDS = 4, 200, 10**6  # a folder with more subfolders holds classes
SAMPLED_MEMBERS = 50


class Shards(NamedTuple):
    """Files of one kind, as sorted paths from `root`."""

    root: Location
    files: list[str]

    @property
    def ending(self) -> str:
        return PurePosixPath(self.files[0]).suffix


def is_pattern(root: Location) -> bool:
    return bool(re.search(r"[*{]", str(root))) and (isinstance(root, ObjectPath) or not root.exists())


def shards_at(root: Location, endings: Sequence[str], depth: int = MAX_DEPTH) -> Shards | None:
    """The files with the first of `endings` that any has: under a folder, matching a pattern, or `root` itself."""
    if is_pattern(root):
        root, paths = _matching(root)
    elif root.is_dir():
        paths = list(_under(root, depth))
    else:
        paths, root = [root] * root.is_file(), root.parent
    for ending in endings:
        if files := sorted(relative(path, root) for path in paths if path.name.endswith(ending)):
            return Shards(root, files)
    return None


def _matching(pattern: Location) -> tuple[Location, list[Location]]:
    """The folder that holds all the files that match, and those files."""
    top = pattern
    while re.search(r"[*{]", str(top)) and top != top.parent:
        top = top.parent
    try:
        expanded = bracex.expand(relative(pattern, top), limit=MAX_SHARDS)
    except bracex.ExpansionLimitException as error:
        raise ConfigError(f"{pattern} names more than {MAX_SHARDS:,} files. Check its range.") from error
    volume_of(top).stamps(str(top / each) for each in expanded if "*" not in each)  # a bucket is asked for all at once
    paths: dict[Location, None] = {}
    for each in expanded:
        found = [path for path in top.glob(each) if not is_hidden(path.name)] if "*" in each else []
        found += [top / each] if "*" not in each and (top / each).is_file() else []
        if not found:
            raise DataError(f"There is no {top / each}.\nCheck the pattern in root, or fetch the file.")
        paths |= dict.fromkeys(found)
    return top / posixpath.commonpath([posixpath.dirname(relative(path, top)) for path in paths]), list(paths)


def _under(folder: str | Location, depth: int) -> Iterator[Location]:
    """A folder of images is left after its first entries, and one of class folders is not entered."""
    subfolders, images = [], 0
    with suppress(PermissionError), entries_in(folder) as entries:
        for entry in (entry for entry in entries if not is_hidden(entry.name)):
            if entry.is_dir():
                subfolders.append(entry.path)
            elif entry.name.endswith(ENDINGS) and not re.fullmatch(r"cache-\w+\.arrow", entry.name):
                yield location(entry.path)
            elif (images := images + is_image(entry.name)) > SAMPLED_MEMBERS:
                return
    for subfolder in subfolders if depth > 1 and len(subfolders) <= MAX_SUBFOLDERS else ():
        yield from _under(subfolder, depth - 1)


def are_shards(tars: Sequence[Location]) -> bool:
    """Whether tars are WebDataset's, by their names or by the labels in the first. Otherwise each may be a class."""
    stems = [tar.stem for tar in tars]
    if not tars or all(map(SYNSET.fullmatch, stems)):
        return False
    first = FolderName(stems[0])
    is_series = all(stem[-1:].isdigit() for stem in stems) and len({FolderName(stem).subject for stem in stems}) == 1
    if is_series and (first.has(LAYOUT_WORDS) or (re.search(r"\d{4}$", first.text) and not first.has({"class"}))):
        return first.rank is None
    with suppress(DataError), reading(tars[0]) as (read_at, size):  # listing it will name any damage
        names = [PurePosixPath(member.name) for member in islice(members(read_at, 0, size, ""), SAMPLED_MEMBERS)]
        images = {name.with_suffix("") for name in names if is_image(name.name)}
        return any(name.with_suffix("") in images for name in names if name.suffix in (".cls", ".json", ".txt"))
    return False


def by_split(shards: Shards) -> dict[str | None, list[str]]:
    """The files of each split. If no name tells a split, all are under None."""
    if shards.ending == ".tar" and (shards.root / TIMM_INFO).is_file() and (listed := _listed_by_timm(shards)):
        return listed
    splits: dict[str | None, list[str]] = defaultdict(list)
    for file in shards.files:
        splits[
            _split_in(f"{shards.root.name}/{file}" if FolderName(shards.root.name).rank is not None else file)
        ].append(file)
    if len(splits) > 1 and (others := splits.pop(None, None)):
        log.warning(
            "%d files in %s, such as %s, are in no usual split, and are left out.", len(others), shards.root, others[0]
        )
    for split, files in splits.items():
        _check_is_one_series(shards.root, split, files)
    return dict(splits)


def _split_in(file: str) -> str | None:
    for name in map(FolderName, reversed(file.rpartition(".")[0].split("/"))):
        if split := name.mentioned_split or next(filter(None, map(MORE_SPLIT_WORDS.get, name.words)), None):
            return split
    return None


def _check_is_one_series(root: Location, split: str | None, files: list[str]) -> None:
    """A hub's repository may hold several datasets, or one at several sizes."""
    series: dict[tuple[str, str], str] = {}
    for file in files:
        folder, _, name = file.rpartition("/")
        series.setdefault(
            (folder if split else re.sub(r"\d", "", folder), re.split(r"\d", name)[0] if split else ""), file
        )
    if len(series) > 1:
        first, second, *_ = series.values()
        raise ConfigError(
            f"{first} and {second} in {root} seem to be of different datasets.\n"
            "Set root to the folder of one, or to a pattern such as FOLDER/NAME-*."
        )
    if (count := re.search(r"-\d+-of-(\d+)", files[0])) and int(count[1]) > len(files):
        log.warning("Only %d of the %d shards like %s are used.", len(files), int(count[1]), root / files[0])


def _listed_by_timm(shards: Shards) -> dict[str | None, list[str]]:
    """Those of the files that its list names. A split may be left undownloaded."""
    path, present = shards.root / TIMM_INFO, set(shards.files)
    splits: dict[str | None, list[str]] = {}
    stated = json_object(read_text(path), str(path)).get("splits")
    for name, about in stated.items() if isinstance(stated, dict) else ():
        files = list(map(str, about.get("filenames") or ())) if isinstance(about, dict) else []
        if leaving := next((file for file in files if ELSEWHERE.match(file.replace("\\", "/"))), None):
            raise DataError(f"{path} lists {leaving!r}, which is outside its folder.\nCorrect the list.")
        own, split = [file for file in files if file in present], _split_in(f"{name}.tar")
        if own and split:
            splits[split] = own
            if len(own) < len(files):
                log.warning("Only %d of the %d %s shards that %s lists are used.", len(own), len(files), name, path)
    return splits
