"""A place in a bucket, with those of `Path`'s methods that finding a dataset's files needs."""

import io
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Self
from urllib.parse import unquote, urlsplit

from stoker.errors import ConfigError
from stoker.secrets import redacted
from stoker.stores.disks import threads
from stoker.stores.objects.bucket import SINGLE_REQUESTS, Bucket
from stoker.stores.objects.clients import SCHEMES, WEB_SCHEMES
from stoker.stores.objects.connection import Connection
from stoker.stores.objects.disk_cache import DiskCache
from stoker.stores.spans import LARGEST_SPAN, Extent
from stoker.stores.stamps import MISSING, Stamp

LEAST_READ = 2**15
FAR = 2**19  # a reader that skips more than this is faster with a request for each place
UPLOADS = 4  # parts at once, which must each arrive within the time-out


@dataclass(frozen=True, eq=False, slots=True)
class ObjectPath:
    """A folder is whatever has objects under it."""

    bucket: Bucket
    key: str

    @classmethod
    def of(cls, url: str, options: Mapping[str, Any] | None = None, disk_cache: DiskCache | None = None) -> Self:
        """`options` are `storage_options`. Nothing is requested yet."""
        scheme, _, rest = url.partition("://")
        host, _, key = rest.partition("/")
        scheme = {"gcs": "gs"}.get(scheme, scheme)
        if scheme not in SCHEMES or not host:
            raise ConfigError(f"Cannot read {redacted(url)}.\nA URL starts with s3://, gs://, az:// or https://.")
        if not isinstance(options, Mapping | None):
            raise ConfigError("storage_options must be a mapping, as in {endpoint_url: ..., profile: ...}.")
        home = shown = f"{scheme}://{host}"
        if scheme in WEB_SCHEMES:
            parts = urlsplit(url)
            home, key = parts._replace(path="/", fragment="").geturl(), unquote(parts.path)
            shown = f"{scheme}://{parts.netloc.rpartition('@')[2]}"
        return cls(Bucket(shown, Connection(home, options or {}), disk_cache), "") / key.lstrip("/")

    # Names.

    def __str__(self) -> str:
        return f"{self.bucket.url}/{self.key}" if self.key else self.bucket.url

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObjectPath) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __truediv__(self, part: str | Path) -> Self:
        return type(self)(self.bucket, posixpath.normpath(posixpath.join("/", self.key, part)).lstrip("/"))

    def joinpath(self, *parts: str) -> Self:
        return self / "/".join(parts)

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def resolve(self) -> Self:
        return self

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Self:
        return self / ".."

    # What is there.

    @property
    def stamp(self) -> Stamp:
        size, version, _ = self.bucket.stamps([str(self)])[0].tolist()
        return size, version, 0

    def is_file(self) -> bool:
        """One with no ending is none. Consoles mark a folder with such an object, and web servers send a page."""
        return "." in self.name and self.stamp != MISSING

    def is_dir(self) -> bool:
        return not self.is_file() and next(self.entries(), None) is not None

    def is_symlink(self) -> bool:
        return False

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def entries(self) -> Iterator["Entry"]:
        """What a folder holds."""
        return (Entry(self, *found) for found in self.bucket.catalogue(self.key).entries(self.key))

    def glob(self, pattern: str) -> Iterator[Self]:
        first, _, rest = pattern.partition("/")
        for name in [entry.name for entry in self.entries() if fnmatchcase(entry.name, first)]:
            yield from (self / name).glob(rest) if rest else [self / name]

    # Contents.

    def open(self, mode: str = "rb", buffering: int = 0) -> BinaryIO:
        return _ObjectFile(self)  # type: ignore[return-value]

    def read_bytes(self) -> bytes:
        size, version, _ = self._stamp_of_file()
        parts = (Extent(str(self), at, min(at + LARGEST_SPAN, size)) for at in range(0, size, LARGEST_SPAN))
        pool = threads("download", SINGLE_REQUESTS // 8)
        return b"".join(pool.map(lambda extent: self.bucket.read_range(extent, version), parts))

    def upload(self, contents: bytes | Path) -> None:
        """Readers see the old object or the whole new one."""
        self.bucket.connection.request(self, lambda client: client.put(self.key, contents, max_concurrency=UPLOADS))

    def rename(self, to: "ObjectPath") -> None:
        self.bucket.connection.request(self, lambda client: client.rename(self.key, to.key))

    def unlink(self) -> None:
        self.bucket.connection.request(self, lambda client: client.delete(self.key))

    def _stamp_of_file(self) -> Stamp:
        if (stamp := self.stamp) == MISSING:
            raise FileNotFoundError(2, "there is no such object", str(self))
        return stamp


@dataclass(slots=True)
class Entry:
    """As `os.DirEntry`."""

    folder: ObjectPath
    name: str
    is_folder: bool

    @property
    def path(self) -> ObjectPath:
        return self.folder / self.name

    def is_dir(self) -> bool:
        return self.is_folder

    def is_file(self) -> bool:
        return not self.is_folder

    def is_symlink(self) -> bool:
        return False


class _ObjectFile(io.RawIOBase):
    """It reads further and further ahead for as long as its reader moves on in small steps."""

    def __init__(self, path: ObjectPath) -> None:
        self._path, (self._size, self._version, _) = path, path._stamp_of_file()
        self._at = self._held_from = 0
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int | None = -1) -> bytes:
        start = min(self._at, self._size)
        stop = self._size if size is None or size < 0 else min(start + size, self._size)
        held_to = self._held_from + len(self._held)
        if start < stop and not self._held_from <= start < stop <= held_to:
            is_near = self._held_from <= start <= held_to + FAR
            ahead = min(4 * len(self._held), LARGEST_SPAN) if is_near else 0
            extent = Extent(str(self._path), start, min(max(stop, start + ahead, start + LEAST_READ), self._size))
            self._held_from, self._held = start, self._path.bucket.read_range(extent, self._version)
        self._at = stop
        return bytes(self._held[start - self._held_from :][: stop - start])
