"""Keep fetched bytes in a folder on local disk.

It is one SQLite database, which gives locks, a limit on its size, and safety after a kill. Nothing is ever evicted:
when each epoch reads everything once, the samples that came first are as good to keep as any others.
"""

import logging
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from xxhash import xxh3_64_digest

log = logging.getLogger(__name__)

FILE = "fetched.sqlite"
PAGE_BYTES, LOG_BYTES = 2**14, 2**26
BUSY_SECONDS = 2


class DiskCache:
    """Several threads, ranks and jobs may use one. If anything goes wrong with it, the run goes on without it.

    Args:
        capacity: in bytes. By default half of what is free on its disk, counting what it holds as free.
    """

    def __init__(self, folder: Path, capacity: float | None) -> None:
        self._folder, self._capacity, self._lock = folder, capacity, threading.Lock()
        self._database: sqlite3.Connection | None = None
        self._is_full = self._has_failed = False

    def __reduce__(self) -> tuple[type, tuple[Path, float | None]]:
        return DiskCache, (self._folder, self._capacity)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The bytes that it has under any of these keys."""
        found = {}
        with self._lock, self._tolerating():
            for key in () if self._has_failed else keys:
                row = self._opened().execute("SELECT contents, checksum FROM parts WHERE key = ?", (key,)).fetchone()
                if row and xxh3_64_digest(row[0]) == row[1]:
                    found[key] = row[0]
        return found

    def put(self, parts: Mapping[bytes, memoryview]) -> None:
        with self._lock, self._tolerating():
            if not (self._is_full or self._has_failed):
                rows = [(key, xxh3_64_digest(contents), contents) for key, contents in parts.items()]
                with self._opened() as database:
                    database.executemany("INSERT OR REPLACE INTO parts VALUES (?, ?, ?)", rows)

    def _opened(self) -> sqlite3.Connection:
        if self._database is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            path = self._folder / FILE
            database = sqlite3.connect(path, BUSY_SECONDS, check_same_thread=False)
            capacity = self._capacity
            if capacity is None:
                capacity = (shutil.disk_usage(self._folder).free + path.stat().st_size) / 2
            database.executescript(
                f"""
                PRAGMA page_size = {PAGE_BYTES};
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                PRAGMA journal_size_limit = {LOG_BYTES};
                CREATE TABLE IF NOT EXISTS parts (key BLOB PRIMARY KEY, checksum BLOB, contents BLOB);
                PRAGMA max_page_count = {max(int(capacity / PAGE_BYTES), 1)};
                """
            )
            self._database = database
        return self._database

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            kind = getattr(error, "sqlite_errorname", "")
            if kind == "SQLITE_FULL":
                self._is_full = True
            elif not kind.startswith("SQLITE_BUSY"):  # which only costs a later request
                self._has_failed = True
                log.warning("Going on without %s (%s). Delete it, or change disk_cache.", self._folder / FILE, error)
