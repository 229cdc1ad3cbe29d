"""Datasets on the Hugging Face hub."""

import re
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import ConfigError, DataError
from stoker.extras import extra

SCHEME = "hf://"
URL = re.compile(r"hf://datasets/(?P<name>[\w.-]+/[\w.-]+)(@(?P<revision>[^/]+))?(/(?P<inside>.*?))?/?")


@dataclass
class HubDataset:
    """A repository, or a folder or a pattern of files in one.

    Attributes:
        may_download: False to use only what is in huggingface_hub's cache.
    """

    url: str
    may_download: bool = True

    def __post_init__(self) -> None:
        if not URL.fullmatch(self.url) or ".." in self.url.split("/"):
            raise ConfigError(f"A dataset on the hub is named hf://datasets/OWNER/NAME, not {self.url}.")

    def __str__(self) -> str:
        return self.url

    def fetched(self) -> Path:
        """Its place in huggingface_hub's cache, which downloads what is missing there."""
        hub, parts = extra("huggingface_hub", self.url), URL.fullmatch(self.url)
        assert parts is not None
        inside = parts["inside"] or ""
        try:
            folder = hub.snapshot_download(
                parts["name"],
                repo_type="dataset",
                revision=parts["revision"],
                allow_patterns=[inside, f"{inside}/*"] if inside else None,
                local_files_only=not self.may_download,
            )
        except (OSError, ValueError) as error:
            remedy = "Check its name and your access." if self.may_download else "Give root again to download it."
            raise DataError(f"Cannot fetch {self.url}: {str(error).splitlines()[0]}\n{remedy}") from error
        return Path(folder, inside)
