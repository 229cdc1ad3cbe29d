"""Walk a plain tar's headers. `tarfile` takes ten times as long, which for ImageNet's shards is minutes."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from stoker.errors import DataError
from stoker.stores.locations import Location

ReadAt = Callable[[int, int], bytes]  # takes an offset and a size, and gives fewer bytes at the file's end

BLOCK = 512
NAME, SIZE, CHECKSUM, KIND = slice(100), slice(124, 136), slice(148, 156), slice(156, 157)
MAGIC, PREFIX = slice(257, 263), slice(345, 500)
REGULAR, WITHOUT_DATA, PAX, LONG_NAME = (b"0", b"\0", b"7"), b"123456", b"x", b"L"
MAX_NOTE_BYTES = 2**20


class Member(NamedTuple):
    name: str
    offset: int
    size: int


@contextmanager
def reading(path: Location) -> Iterator[tuple[ReadAt, int]]:
    """A way to read parts of a file, and its size."""
    with path.open("rb", buffering=0) as file:

        def read_at(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(size)

        yield read_at, file.seek(0, os.SEEK_END)


def members(read_at: ReadAt, start: int, end: int, origin: object) -> Iterator[Member]:
    """The regular files of the tar that lies from `start` to `end`. `origin` names it in an error."""
    try:
        yield from _walk(read_at, start, end)
    except ValueError as error:
        raise DataError(
            f"{origin} is cut off, damaged or compressed ({error}).\n"
            "Only plain tars can be read in place. Fetch it again, or unpack it."
        ) from error


def _walk(read_at: ReadAt, at: int, end: int) -> Iterator[Member]:
    noted: dict[bytes, bytes] = {}
    while len(header := read_at(at, BLOCK)) == BLOCK and at < end:
        if header.count(0) == BLOCK:
            return
        if _number(header[CHECKSUM]) != sum(header.replace(b"\0", b"")) - sum(header[CHECKSUM]) + 8 * ord(" "):
            raise ValueError(f"the header at byte {at:,} is not valid")
        kind, at = header[KIND], at + BLOCK
        size = 0 if kind in WITHOUT_DATA else int(noted.get(b"size") or _number(header[SIZE]))
        if not 0 <= size <= end - at:
            raise ValueError("it ends inside a member")
        if kind == PAX:
            noted |= _pax_records(read_at(at, min(size, MAX_NOTE_BYTES)))
        elif kind == LONG_NAME:
            noted[b"path"] = read_at(at, min(size, MAX_NOTE_BYTES)).partition(b"\0")[0]
        else:
            if kind in REGULAR and b"GNU.sparse.major" not in noted:
                yield Member(os.fsdecode(noted.get(b"path") or _name(header)), at, size)
            noted = {}
        at += -(-size // BLOCK) * BLOCK
    if at != end or not end:
        raise ValueError("it ends inside a header")


def _number(field: bytes) -> int:
    if field[0] & 0x80:  # GNU's form for large numbers
        return int.from_bytes(field[1:])
    digits = field.strip(b"\0 ") or b"0"
    if not digits.isdigit():
        raise ValueError("a header is not valid")
    return int(digits, 8)


def _name(header: bytes) -> bytes:
    name, prefix = header[NAME].partition(b"\0")[0], header[PREFIX].partition(b"\0")[0]
    return prefix + b"/" + name if prefix and header[MAGIC] == b"ustar\0" else name


def _pax_records(note: bytes) -> dict[bytes, bytes]:
    """Each record is its length in digits, a space, `key=value` and a line feed."""
    records = {}
    while note:
        digits = note.partition(b" ")[0]
        if int(digits) <= len(digits):
            raise ValueError("an extended header is not valid")
        key, _, value = note[len(digits) + 1 : int(digits) - 1].partition(b"=")
        records[key], note = value, note[int(digits) :]
    return records
