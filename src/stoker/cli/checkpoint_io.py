"""Read and write checkpoint files, on disk or in a bucket."""

import io
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from stoker.checkpoint_files import read_checkpoint
from stoker.errors import ConfigError, DataError, ResumeError
from stoker.storage import replacing
from stoker.stores.locations import Location
from stoker.stores.roots import user_location


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning drafts a checkpoint in the temporary folder, and a move from another file system is not atomic.

    Paths are text, as Lightning passes them on. A bucket is reached with the data's client, and so with the same keys.
    """

    def __init__(self, storage_options: Mapping[str, Any] | None = None) -> None:
        self._storage_options = storage_options

    @classmethod
    def for_config(cls, config: Mapping[str, Any]) -> "AtomicCheckpointIO":
        return cls(config["checkpoint"]["storage_options"] or config["data"].get("storage_options"))

    def location(self, path: Any) -> Location:
        """As it is now: a bucket's paths remember what they have seen."""
        return user_location(str(path), self._storage_options)

    def exists(self, path: str) -> bool:
        return self.location(path).is_file()

    def existing(self, key: str, path: Any) -> str:
        """The full path of the checkpoint that the option `key` names."""
        found = self.location(path)
        if not found.is_file():
            raise ConfigError(f"{key}: there is no file {found}.\nA run keeps its own in checkpoints/last.ckpt.")
        return str(found if isinstance(found, Path) else path)

    def copy(self, source: str, target: str) -> None:
        old, new = self.location(source), self.location(target)
        if isinstance(new, Path):
            with replacing(new) as draft, old.open("rb") as contents, draft.open("wb") as file:
                shutil.copyfileobj(contents, file)
        else:
            new.upload(old.read_bytes())

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        target = self.location(path)
        if not isinstance(target, Path):
            torch.save(checkpoint, contents := io.BytesIO())
            target.upload(contents.getvalue())
            return
        try:
            with replacing(target) as draft, draft.open("wb") as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:
            cause = error if isinstance(error, OSError) else error.__context__  # torch fails again as it closes
            if not isinstance(cause, OSError):
                raise
            raise DataError(
                f"Cannot write {path}: {cause.strerror}. Any earlier one is still whole.\n"
                "Free some space, or set hydra.run.dir to another disk."
            ) from error

    def load_checkpoint(self, path: Any, map_location: Any = "cpu", weights_only: bool | None = None) -> dict[str, Any]:
        checkpoint = read_checkpoint(self.location(path), map_location)
        if "pytorch-lightning_version" not in checkpoint:
            raise ResumeError(f"{path} is not a Lightning checkpoint.\nSet ckpt_path to one that this command wrote.")
        return checkpoint

    def load_named(self, key: str, path: Any) -> dict[str, Any]:
        """The checkpoint that the option `key` names."""
        return self.load_checkpoint(self.existing(key, path))
