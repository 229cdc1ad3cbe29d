"""The files of a pack. docs/packs.md describes them; every later release must open what this version writes."""

from enum import IntEnum
from pathlib import Path

import numpy as np

FORMAT, VERSION = "stoker-pack", 1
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


def shard_path(root: Path, number: int) -> Path:
    return root / f"{number:05}{SHARD_SUFFIX}"


def is_pack(root: Path) -> bool:
    """Also an unfinished or incomplete one, so that it gets its own error."""
    return any(path.exists() for path in (shard_path(root, 0), root / UNFINISHED)) or all(
        (root / name).exists() for name in (MANIFEST, RECORDS)
    )
