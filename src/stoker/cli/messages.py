"""Turn the user's mistakes into a few lines. Anything else keeps its traceback."""

import errno
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import CompactHydraException, InstantiationException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from stoker.cli.groups import GROUPS, options_of
from stoker.cli.overrides import STACKED, similar_key
from stoker.errors import StokerError, did_you_mean
from stoker.secrets import redacted

INTERRUPTED = 130  # the shell's exit status for Ctrl-C
CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
QUOTING = (
    "Write each override as key=value. Quote a value with , = ( ) [ ] ~ & # or non-ASCII letters for Hydra, inside the "
    "shell's quotes:\n  'data.root=\"/my data (1)\"'\nSTOKER_DATA takes any path as it is."
)


@contextmanager
def short_errors() -> Iterator[None]:
    """Wraps the whole Hydra call, since exiting inside a job would stop the rest of a sweep."""
    wants_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then lets errors through
    try:
        yield
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    except Exception as error:
        message = explain(error)
        if wants_traceback or message is None:
            raise
        sys.exit(f"error: {redacted(message)}")
    finally:
        if not wants_traceback:
            os.environ.pop("HYDRA_FULL_ERROR")


@contextmanager
def as_stoker_errors() -> Iterator[None]:
    """Restate a job's error if it is the user's. Its chain of causes would not survive a launcher's pickling."""
    try:
        yield
    except Exception as error:
        if isinstance(error, StokerError) or (message := explain(error)) is None:
            raise
        raise StokerError(message) from error


def explain(error: BaseException) -> str | None:
    """What to tell the user, or None if the error is not known to be theirs."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, StokerError):
            return str(cause)
        cause = cause.__cause__
    text = str(error).split("Config search path")[0].strip()
    if isinstance(error, OverrideParseException):
        return f"Cannot parse {error.override!r}.\n{QUOTING}"
    if isinstance(error, MissingConfigException):
        group, _, option = str(error.missing_cfg_file).partition("/")
        if group in GROUPS:
            known = error.options or options_of(group)
            return f"{group} has no option {option!r}.{did_you_mean(option, known)}\nChoose from: {', '.join(known)}"
    if isinstance(error, InstantiationException):
        return f"{text}\nCheck those options; HYDRA_FULL_ERROR=1 shows the traceback."
    if text.startswith("Ambiguous value"):
        return f"{text.splitlines()[0]}. To sweep over several values, add -m.\n{QUOTING}"
    if unknown := re.match(r"Could not override '(.*)'", text):
        group, option, *_ = f"{unknown[1]}.".split(".")
        is_unchosen = group in STACKED and option in options_of(group) and f"{group}={option}" not in sys.argv
        hint = f" It may need {group}={option} first." if is_unchosen else similar_key(unknown[1])
        adding = ", and a leading + adds an argument that it does not list" if "." in unknown[1] and not hint else ""
        return f"{unknown[1]}: there is no such key.{hint}\n--help lists the keys{adding}."
    if isinstance(error, OSError) and error.errno in CANNOT_WRITE:
        return f"{error.filename or 'A file'}: {error.strerror}.\nCheck its disk and permissions, or set hydra.run.dir."
    # Lightning is not imported here for the sake of --help. Some of its option checks raise a bare ValueError.
    if type(error).__name__ == "MisconfigurationException" or text.startswith("`val_check_interval`"):
        return f"Lightning refused an option: {text}"
    if isinstance(error, CompactHydraException | OmegaConfBaseException):
        return re.sub(r"\n\t", " ", text).replace("\n\n", "\n")
    return None
