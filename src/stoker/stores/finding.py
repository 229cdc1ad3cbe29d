"""Find the file that a table or an annotation means, though it may have been written on another machine."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from unicodedata import normalize
from urllib.parse import unquote

ELSEWHERE = re.compile(r"/|\w+:|(.*/)?\.\./")  # absolute, on a drive or server, or above the dataset


class FileFinder:
    """Looks among the relative paths of some files.

    Attributes:
        numbers: each file's place, by its path.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self.numbers = {normalize("NFC", path): number for number, path in enumerate(paths)}

    def candidates(self, stated: str) -> list[str]:
        """The paths that share the longest ending with `stated`, which may lack its extension.

        Folders that contradict it are overlooked only if it is a path from outside the dataset.
        """
        stated = normalize("NFC", stated.replace("\\", "/"))
        return self._closest(stated) or self._closest(normalize("NFC", unquote(stated)))

    def _closest(self, stated: str) -> list[str]:
        parts = [part for part in stated.lower().split("/") if part not in ("", ".")]
        if not parts:
            return []
        paths = self._by_ending(parts)
        if len(parts) == len(paths) == 1:
            return paths
        shared = {}
        for path in paths:
            folders = zip(parts[-2::-1], path.lower().split("/")[-2::-1], strict=False)
            agreeing = [*(ours == theirs for ours, theirs in folders), False]
            if all(agreeing[:-1]) or ELSEWHERE.match(stated):
                shared[path] = agreeing.index(False), stated.endswith(path)
        longest = max(shared.values(), default=None)
        return [path for path, length in shared.items() if length == longest]

    def _by_ending(self, parts: list[str]) -> list[str]:
        """With the last folder if that finds any, as every class may have a file of the same name."""
        found = self._by_folder_and_name.get("/".join(parts[-2:])) if len(parts) > 1 else None
        return found or self._by_name.get(parts[-1], [])

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        return self._index(1)

    @cached_property
    def _by_folder_and_name(self) -> dict[str, list[str]]:
        return self._index(2)

    def _index(self, parts: int) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self.numbers:
            ending = "/".join(path.lower().split("/")[-parts:])
            index[ending].append(path)
            index[ending.rpartition(".")[0]].append(path)
        return index
