"""Fetch one file from a list of mirrors."""

import hashlib
import logging
import time
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

import requests
import urllib3

from stoker.errors import DataError
from stoker.progress import progress_bar
from stoker.secrets import redacted
from stoker.storage import create_once

log = logging.getLogger(__name__)

TIMEOUT = (3.05, 30)  # seconds to connect, and to wait for the next bytes
MAX_BYTES = 400 * 10**6  # over twice the size of the largest archive
RETRY_PAUSES = (0.5, 2, 5)  # seconds; starts again whenever an attempt gets further than any before it


class _MirrorError(Exception):
    """Asking this mirror again would not help."""


class _TransientError(Exception):
    """Worth another attempt."""


def download(target: Path, mirrors: Sequence[str], md5: str, remedy: str) -> Path:
    """Fetch `target` unless it is there, going on from what an earlier attempt left.

    Args:
        mirrors: URLs of the file or of its folder, tried in turn.
        remedy: tells the user what to do if every mirror fails.
    """

    def fetch(draft: Path) -> None:
        failures = []
        for mirror in mirrors:
            url = _file_url(mirror, target.name)
            try:
                return _fetch_with_retries(url, draft, md5)
            except (_MirrorError, _TransientError) as error:
                failures.append(f"  {redacted(url)}: {error}")
        raise DataError("\n".join([f"Could not download {target.name}.", *failures, remedy]))

    return create_once(target, fetch, remedy)


def _file_url(mirror: str, name: str) -> str:
    place, mark, query = mirror.partition("?")
    if mirror.endswith(name) or place.endswith(name):
        return mirror
    return f"{place.rstrip('/')}/{name}{mark}{query}"


def _fetch_with_retries(url: str, draft: Path, md5: str) -> None:
    furthest, pauses = _size(draft), list(RETRY_PAUSES)
    while True:
        try:
            resumed = _fetch_rest(url, draft, reached_before=len(pauses) < len(RETRY_PAUSES))
            return _verify(draft, md5, resumed)
        except _TransientError as error:
            if _size(draft) > furthest:
                furthest, pauses = _size(draft), list(RETRY_PAUSES)
            if not pauses:
                raise
            log.warning("%s: %s. Trying again.", redacted(url), error)
            time.sleep(pauses.pop(0))


def _fetch_rest(url: str, draft: Path, reached_before: bool) -> bool:
    """Append what `draft` lacks. Returns whether earlier bytes were kept."""
    start = _size(draft)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    try:
        response = requests.get(url, headers=headers, stream=True, timeout=TIMEOUT)
    except requests.RequestException as error:
        # A host that never answered is not retried, so that a machine that is offline hears so at once.
        failure = _TransientError if reached_before else _MirrorError
        raise failure(f"no connection ({type(error).__name__})") from None  # its text has the whole URL
    with response:
        if start and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return True
        if not response.ok:
            busy = response.status_code >= 500 or response.status_code == HTTPStatus.TOO_MANY_REQUESTS
            raise (_TransientError if busy else _MirrorError)(f"HTTP {response.status_code} {response.reason}")
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            start = 0
        total = None if response.raw.length_remaining is None else start + response.raw.length_remaining
        progress = progress_bar(None, draft.stem, total, initial=start, delay=0, unit="B", unit_scale=True)
        with draft.open("ab" if start else "wb") as file, progress:
            try:
                for block in response.raw.stream(1 << 16, decode_content=False):
                    progress.update(file.write(block))
                    if max(file.tell(), total or 0) > MAX_BYTES:
                        file.truncate(0)
                        raise _MirrorError(f"it sends more than {MAX_BYTES // 10**6} MB, which is not this archive")
            except urllib3.exceptions.HTTPError as error:
                raise _TransientError("the connection broke") from error
    return start > 0


def _verify(draft: Path, md5: str, resumed: bool) -> None:
    with draft.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if found != md5.lower():
        draft.unlink()
        # After a resume the fault may lie in the bytes kept, and not with this mirror.
        raise (_TransientError if resumed else _MirrorError)(f"wrong content (MD5 {found}, expected {md5})")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
