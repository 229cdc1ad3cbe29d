"""The errors that are the user's to fix. Each message names the file or key, the cause and the remedy."""

import difflib
from collections.abc import Iterable


class StokerError(Exception):
    """Base of every error that is the user's to fix."""


class ConfigError(StokerError, ValueError):
    """An argument or config key has a value that cannot work."""


class DataError(StokerError):
    """A dataset file is missing, damaged or cannot be fetched."""


class StorageError(StokerError):
    """Object storage does not give what it should. That says nothing about an image or a format, so none is skipped."""


class ResumeError(StokerError):
    """A checkpoint does not belong to this run."""


class ImageError(Exception):
    """Says why one image cannot be delivered, but not which it is. `Store.error_for` adds that for the user."""

    remedy: str


class BadImageError(ImageError):
    """The file is missing, damaged, too large or in an unknown format."""

    remedy = "Replace or remove it, or set on_bad_image=skip."


class ConversionError(ImageError):
    """The file is sound, but turning it into 8-bit RGB would ruin it. Skipping it would be wrong."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


def printable(text: str) -> str:
    """A user's name for a message, where it must not move the cursor or fail to be encoded."""
    return text if text.isprintable() else ascii(text)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A question that offers the closest of `known`, with a space before it, or nothing if none is close."""
    closest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {closest[0]}?" if closest else ""
