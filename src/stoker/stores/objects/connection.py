"""Make requests until they succeed, and turn those that cannot into messages."""

import hashlib
import logging
import os
import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeVar

from stoker import checks
from stoker.errors import StorageError
from stoker.extras import extra
from stoker.secrets import redacted
from stoker.stores.objects.clients import create_client

log = logging.getLogger(__name__)

Result = TypeVar("Result")

TIMEOUT, PATIENCE = 30, 300  # seconds without a byte before a request is made again, and before it is given up
FIRST_PATIENCE = 10  # for a server that has never answered, whose address is more likely wrong
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 5
QUIET_SECONDS = 5  # of failures, which are usual, before the user is told
PASSING_STATUSES, PASSING_CODES = (408, 429), ("RequestTimeout", "ExpiredToken")
REMEDIES = {
    301: "Set the bucket's region in storage_options, or as AWS_REGION.",
    401: "Check your keys, and that they may use it.",
    403: "Check your keys, and that they may use it. For a public bucket, set anon=true in storage_options.",
    416: "It is shorter than it was, or was cut off. Upload it again.",
}

_first_process: int | None = None  # to have used the client, whose threads a fork does not copy


class Connection:
    """One bucket or web server. `options` are `storage_options`, of which `timeout` and `patience` are Stoker's."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options, self._has_answered = url, dict(options), False
        self._timeout = checks.number("storage_options.timeout", self._options.pop("timeout", TIMEOUT), 0.01)
        self._patience = checks.number("storage_options.patience", self._options.pop("patience", PATIENCE), 0)
        self._warned_at = -float("inf")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_client"}

    @property
    def identity(self) -> str:
        """Tells two servers apart that have a bucket of one name."""
        endpoints = sorted(item for item in os.environ.items() if "ENDPOINT" in item[0] or item[0] == "AWS_PROFILE")
        return hashlib.sha256(ascii((self._url, self._options, endpoints)).encode()).hexdigest()

    def request(self, name: object, call: Callable[[Any], Result], stop: threading.Event | None = None) -> Result:
        """`call(client)`, which is about the object `name`. It raises FileNotFoundError if that is not there.

        Args:
            stop: is set when the result is no longer wanted.
        """
        _refuse_fork(name)
        client, stop = self._client, stop or threading.Event()
        started, pause = time.monotonic(), FIRST_PAUSE
        while True:
            try:
                result = call(client)
            except FileNotFoundError:
                self._has_answered = True
                raise FileNotFoundError(2, "there is no such object", str(name)) from None
            except (extra("obstore.exceptions", "Object storage").BaseError, OSError) as error:
                cause = self._passing_cause(name, str(error))
            else:
                self._has_answered = True
                return result
            waited = time.monotonic() - started
            patience = self._patience if self._has_answered else min(self._patience, FIRST_PATIENCE)
            if waited >= patience or stop.wait(random.SystemRandom().uniform(pause / 2, pause)):
                raise StorageError(
                    f"Cannot reach {name} after {waited:.0f} s: {cause}.\n"
                    "Check the network, the endpoint and your keys. patience in storage_options waits longer."
                )
            if waited > QUIET_SECONDS and time.monotonic() - self._warned_at > 60:
                self._warned_at = time.monotonic()
                log.warning("Cannot reach %s (%s). Trying again for up to %.0f s.", name, cause, patience)
            pause = min(2 * pause, LONGEST_PAUSE)

    @cached_property
    def _client(self) -> Any:
        return create_client(self._url, self._options, self._timeout)

    def _passing_cause(self, name: object, message: str) -> str:
        """Why a request has failed, if another may succeed. A server's words may quote the keys, and are dropped."""
        if "Range request not supported" in message or "non-partial response" in message:
            raise StorageError(f"The server of {name} cannot send a part of a file.\nDownload the dataset.") from None
        if "Received redirect without LOCATION" in message:
            message = "status code: 301 Moved Permanently"
        found = re.search(r"status code: ((\d{3})[\w ]*)", message)
        if found is None:
            return redacted(message.splitlines()[0].rpartition(" - ")[2])
        self._has_answered, status = True, int(found[2])
        code = re.search(r"<Code>(\w+)</Code>", message)
        cause = f"{found[1]}, {code[1]}" if code else found[1]
        if status >= 500 or status in PASSING_STATUSES or (code and code[1] in PASSING_CODES):
            return cause
        remedy = REMEDIES.get(status, "Check the URL and storage_options.")
        raise StorageError(f"The server refuses {name} ({cause}).\n{remedy}") from None


def _refuse_fork(name: object) -> None:
    global _first_process
    _first_process = _first_process or os.getpid()
    if _first_process != os.getpid():
        raise StorageError(
            f"{name} cannot be read in a process that was forked after object storage had been used.\n"
            "Start processes by spawning. If PerSample is given 16-bit images, set bit_depth."
        )
