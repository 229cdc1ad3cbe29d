"""Read and write checkpoint files."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from stoker.checkpoint_files import read_checkpoint
from stoker.errors import ConfigError, DataError, ResumeError
from stoker.storage import replacing, user_path


def existing_checkpoint(key: str, path: Any) -> Path:
    found = user_path(path)
    if not found.is_file():
        raise ConfigError(f"{key}: there is no file {found}.\nA run keeps its own in checkpoints/last.ckpt.")
    return found


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning drafts a checkpoint in the temporary folder, and a move from another file system is not atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        try:
            with replacing(Path(path)) as draft, draft.open("wb") as file:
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
        checkpoint = read_checkpoint(path, map_location)
        if "pytorch-lightning_version" not in checkpoint:
            raise ResumeError(f"{path} is not a Lightning checkpoint.\nSet ckpt_path to one that this command wrote.")
        return checkpoint
