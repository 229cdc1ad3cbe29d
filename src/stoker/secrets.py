"""Keep the passwords and tokens in URLs out of logs, errors and saved settings."""

import re
from collections.abc import Callable

_URL = re.compile(r"""\b[a-z][a-z0-9+]*://(?:(?P<login>[^/\s'"]+)@)?[^\s'",\]?]*(?:\?(?P<query>[^\s'",\]]+))?""")


def replace_secrets(text: str, stand_in: Callable[[str], str]) -> str:
    """`text` with `stand_in(secret)` in place of the login and the query of each URL in it."""

    def replace(url: re.Match[str]) -> str:
        result = url[0]
        for part in ("query", "login"):  # from the right, so that the places stay true
            if url[part] and not url[part].startswith("${"):
                start, end = (place - url.start() for place in url.span(part))
                result = result[:start] + stand_in(url[part]) + result[end:]
        return result

    return _URL.sub(replace, text)


def redacted(text: str) -> str:
    """`text` with stars for the secrets in its URLs."""
    return replace_secrets(text, lambda _: "***")
