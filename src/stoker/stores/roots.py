"""Where a dataset may be: at a path, in a bucket, or on the Hugging Face hub."""

import os
from collections.abc import Mapping
from typing import Any

from stoker.storage import is_url, user_path
from stoker.stores import hub
from stoker.stores.locations import Location
from stoker.stores.objects.disk_cache import DiskCache
from stoker.stores.objects.paths import ObjectPath

Root = Location | hub.HubDataset
Named = str | os.PathLike[str] | Root


def user_location(
    path: Named, storage_options: Mapping[str, Any] | None = None, disk_cache: DiskCache | None = None
) -> Location:
    if isinstance(path, ObjectPath):
        return path
    return ObjectPath.of(str(path), storage_options, disk_cache) if is_url(path) else user_path(str(path))


def user_root(
    root: Named, storage_options: Mapping[str, Any] | None = None, disk_cache: DiskCache | None = None
) -> Root:
    if str(root).startswith(hub.SCHEME):
        return hub.HubDataset(str(root))
    return user_location(root, storage_options, disk_cache)


def located(root: Root) -> Location:
    """Where its files can be read. A dataset on the hub is downloaded for that."""
    return root.fetched() if isinstance(root, hub.HubDataset) else root


def forbid_downloads(root: object) -> None:
    if isinstance(root, hub.HubDataset):
        root.may_download = False
    elif isinstance(root, ObjectPath):
        root.bucket.may_download = False
