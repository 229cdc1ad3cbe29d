"""Keep the passwords, tokens and keys in URLs and in `storage_options` out of logs, errors and saved settings."""

import re
from collections.abc import Callable

_URL = re.compile(r"""\b[a-z][a-z0-9+]*://(?:(?P<login>[^/\s'"]+)@)?[^\s'",\]?]*(?:\?(?P<query>[^\s'",\]]+))?""")
# In an override it runs to the end of the line, and in YAML over the lines that are indented further.
_STORAGE_OPTIONS = re.compile(r"^( *)[^\n]*?storage_options[^\n]*(?:\n\1 [^\n]*)*", re.MULTILINE)
_SECRET_NAME = r"key|secret|token|password|credential|connection_string|authorization"
_SECRET_OPTION = re.compile(
    rf"(?P<name>(?:{_SECRET_NAME})\w* *[=:] *)"
    r"""(?:'(?P<single>[^']+)'|"(?P<double>[^"]+)"|(?P<bare>[^\s,{}'"][^\n,}]*))""",
    re.IGNORECASE,
)


def replace_secrets(text: str, stand_in: Callable[[str], str]) -> str:
    """`text` with `stand_in(secret)` in place of each URL's login and query, and of each key in `storage_options`."""

    def in_url(url: re.Match[str]) -> str:
        result = url[0]
        for part in ("query", "login"):  # from the right, so that the places stay true
            if url[part] and not url[part].startswith("${"):
                start, end = (place - url.start() for place in url.span(part))
                result = result[:start] + stand_in(url[part]) + result[end:]
        return result

    def in_option(option: re.Match[str]) -> str:
        secret = option["single"] or option["double"] or option["bare"]
        return option[0] if secret.startswith("${") or secret == "null" else f"{option['name']}'{stand_in(secret)}'"

    text = _STORAGE_OPTIONS.sub(lambda options: _SECRET_OPTION.sub(in_option, options[0]), text)
    return _URL.sub(in_url, text)


def redacted(text: str) -> str:
    """`text` with stars for its secrets."""
    return replace_secrets(text, lambda _: "***")
