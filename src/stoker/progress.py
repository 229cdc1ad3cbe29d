"""Progress bars that fit 100 columns on a terminal, and that become plain lines in a file."""

import shutil
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

COLUMNS = 100
SECONDS_BETWEEN_LINES = 30


def columns() -> int:
    return min(COLUMNS, shutil.get_terminal_size((COLUMNS, 0)).columns)


def progress_bar(items: Iterable[Any] | None, title: str, total: int | None = None, **options: Any) -> tqdm:
    """tqdm's, shown only for work that takes a while."""
    if sys.stderr.isatty():
        half = columns() // 2
        title = title if len(title) <= half else f"{title[:12]}...{title[15 - half :]}"
        style: dict[str, Any] = {"ncols": columns(), "delay": 1}
    else:
        style = dict.fromkeys(("delay", "mininterval", "maxinterval"), SECONDS_BETWEEN_LINES)
        style |= {"file": _Lines(), "ncols": 0}
    style |= {"iterable": items, "desc": title, "total": total, **options}
    return tqdm(**style)


class _Lines:
    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)
