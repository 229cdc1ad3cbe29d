"""The files of a pack. docs/packs.md describes them; every later release must open what this version writes."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.errors import DataError
from stoker.stores.locations import Location

FORMAT, VERSION = "stoker-pack", 2
READABLE_VERSIONS = (1, 2)
MANIFEST, RECORDS, INDEX, UNFINISHED = "pack.json", "records.npy", "index.npz", "unfinished-pack.json"
SHARD_SUFFIX = ".shard"

RECORD = np.dtype(
    [
        ("shard", "<u2"),
        ("offset", "<u8"),
        ("size", "<u4"),
        ("checksum", "<u8"),
        ("encoding", "u1"),
        ("height", "<u4"),
        ("width", "<u4"),
        ("orientation", "u1"),
        ("source", "<u8"),
    ]
)


class Encoding(IntEnum):
    FILE = 0
    CUTTABLE = 1
    RAW = 2
    BAD = 3


class Encoded(NamedTuple):
    """An image that is ready to be written to a pack."""

    contents: bytes | bytearray | memoryview
    encoding: Encoding
    height: int = 0
    width: int = 0
    orientation: int = 1


class PackedImage(NamedTuple):
    """An indexed JPEG or raw pixels in a pack, whose bytes are not read yet.

    Attributes:
        read: gives the bytes from a start to a stop, by default all.
        damaged: gives the error that names the record, from a cause.
    """

    encoding: Encoding
    height: int
    width: int
    orientation: int
    read: Callable[..., NDArray[np.uint8]]
    damaged: Callable[[object], DataError]


def shard_name(number: int) -> str:
    return f"{number:05}{SHARD_SUFFIX}"


def is_pack(root: Location) -> bool:
    """Also an unfinished or incomplete one, so that it gets its own error."""
    return any(path.is_file() for path in (root / shard_name(0), root / UNFINISHED)) or all(
        (root / name).is_file() for name in (MANIFEST, RECORDS)
    )
