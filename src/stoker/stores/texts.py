"""Read the text files that people save."""

import json

from stoker.errors import DataError
from stoker.stores.locations import Location, stamps_at

MAX_TEXT_BYTES = 8 * 2**30


def read_text(path: Location) -> str:
    """A file in UTF-8 or UTF-16, with or without a byte order mark."""
    try:
        if not path.is_file():
            raise DataError(f"There is no file {path}.\nCheck the path.")
        if stamps_at([path])[0, 0] > MAX_TEXT_BYTES:
            raise DataError(f"{path} is larger than 8 GiB.\nSave it as Parquet.")
        return decoded(path.read_bytes(), path)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.\nCheck its permissions.") from error


def decoded(contents: bytes, origin: object) -> str:
    try:
        return contents.decode(json.detect_encoding(contents))
    except UnicodeDecodeError as error:
        line = contents.count(b"\n", 0, error.start) + 1
        raise DataError(f"{origin}, line {line}, is not Unicode text.\nSave it as UTF-8.") from error
