"""Where a dataset may be: at a path, or on the Hugging Face hub."""

import os
from pathlib import Path

from stoker.storage import user_path
from stoker.stores import hub

Root = Path | hub.HubDataset


def user_root(root: str | os.PathLike[str] | Root) -> Root:
    return hub.HubDataset(str(root)) if str(root).startswith(hub.SCHEME) else user_path(str(root))


def optional_root(root: str | os.PathLike[str] | Root | None) -> Root | None:
    return None if root is None else user_root(root)


def on_disk(root: Root) -> Path:
    return root if isinstance(root, Path) else root.fetched()


def forbid_downloads(root: object) -> None:
    if isinstance(root, hub.HubDataset):
        root.may_download = False
