"""Where Stoker keeps files, and how it writes them so that a kill or a race leaves nothing half-written."""

import glob
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from platformdirs import user_cache_dir

from stoker.errors import ConfigError, DataError
from stoker.secrets import redacted

log = logging.getLogger(__name__)

CACHE_REMEDY = "Set STOKER_CACHE to a writable folder with free space."


def is_url(text: object) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+]+://", str(text)))


def user_path(path: str | os.PathLike[str]) -> Path:
    if is_url(path):
        raise ConfigError(f"{redacted(str(path))} is a URL, and this option takes a path on disk.")
    # str(): the command line turns a folder named 2024 into a number.
    return Path(str(path)).expanduser().absolute()


def data_folder() -> Path:
    return user_path(os.environ.get("STOKER_DATA") or "data")


def cache_folder() -> Path:
    return user_path(os.environ.get("STOKER_CACHE") or user_cache_dir("stoker"))


def warn_cache_is_unwritable(cause: BaseException | None) -> None:
    """Say, once for each cause, that work will be repeated. A run goes on without what it could have kept."""
    _warn_once(f"Cannot write to {cache_folder()} ({getattr(cause, 'strerror', cause)}), so each start will be slow.")


@cache
def _warn_once(message: str) -> None:
    log.warning("%s %s", message, CACHE_REMEDY)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
        draft = Path(scratch) / path.name
        yield draft
        with draft.open("ab") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        draft.replace(path)


def remove_drafts(path: Path) -> None:
    """Delete what killed processes left of their `replacing(path)`. No other process may be writing `path`."""
    for scratch in path.parent.glob(f".{glob.escape(path.name)}.????????"):
        if scratch.is_dir() and {file.name for file in scratch.iterdir()} <= {path.name}:
            shutil.rmtree(scratch)


@contextmanager
def saving(path: Path) -> Iterator[Path]:
    """`replacing`, for a file that the user has named."""
    try:
        with replacing(path) as draft:
            yield draft
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}.\nChoose another file.") from error


def create_once(path: Path, write: Callable[[Path], None], remedy: str) -> Path:
    """Make the file or folder `path` unless it exists. Of several processes, one writes and the others wait.

    `write` fills a draft beside `path`. A draft file left by a killed process is handed over as it is, so that a
    download can go on; a draft folder is cleared. `remedy` is the advice for when the place cannot be written.
    """
    if path.exists():
        return path
    draft = path.with_name(f"{path.name}.part")
    with locked(path, remedy):
        if not path.exists():
            if draft.is_dir():
                shutil.rmtree(draft)
            write(draft)
            draft.replace(path)
    return path


@contextmanager
def locked(path: Path, remedy: str) -> Iterator[None]:
    """Keep other processes from writing `path` during the block."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            yield
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error}.\n{remedy}") from error


def optional_path(path: str | os.PathLike[str] | None) -> Path | None:
    return None if path is None else user_path(path)
