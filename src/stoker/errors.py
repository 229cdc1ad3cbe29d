"""The errors that are the user's to fix. Each message names the file or key, the cause and the remedy."""


class StokerError(Exception):
    """Base of every error that is the user's to fix."""


class ConfigError(StokerError, ValueError):
    """An argument or config key has a value that cannot work."""


class DataError(StokerError):
    """A dataset file is missing, damaged or cannot be fetched."""


class ResumeError(StokerError):
    """A checkpoint does not belong to this run."""
