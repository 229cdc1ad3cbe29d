"""The errors that are the user's to fix. Each message names the file or key, the cause and the remedy."""

import difflib
from collections.abc import Iterable


class StokerError(Exception):
    """Base of every error that is the user's to fix."""


class ConfigError(StokerError, ValueError):
    """An argument or config key has a value that cannot work."""


class DataError(StokerError):
    """A dataset file is missing, damaged or cannot be fetched."""


class ResumeError(StokerError):
    """A checkpoint does not belong to this run."""


def printable(text: str) -> str:
    """A user's name for a message, where it must not move the cursor or fail to be encoded."""
    return text if text.isprintable() else ascii(text)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A question that offers the closest of `known`, with a space before it, or nothing if none is close."""
    closest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {closest[0]}?" if closest else ""
