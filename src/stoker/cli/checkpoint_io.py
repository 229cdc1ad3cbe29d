"""Read and write checkpoint files."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from stoker.errors import ConfigError, ResumeError
from stoker.storage import replacing, user_path


def existing_checkpoint(key: str, path: Any) -> Path:
    found = user_path(path)
    if not found.is_file():
        raise ConfigError(f"{key}: there is no file {found}.\nA run keeps its own in checkpoints/last.ckpt.")
    return found


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning drafts a checkpoint in the temporary folder, and a move from another file system is not atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as draft:
            torch.save(checkpoint, draft)

    def load_checkpoint(self, path: Any, map_location: Any = "cpu", weights_only: bool | None = None) -> dict[str, Any]:
        try:
            checkpoint = super().load_checkpoint(path, map_location, weights_only=True)
        except Exception as error:  # torch raises many kinds for a damaged file
            raise ResumeError(
                f"{path} is cut off, damaged, or holds more than tensors and plain values ({type(error).__name__}).\n"
                "Set ckpt_path to a checkpoint that this command wrote."
            ) from error
        if not isinstance(checkpoint, dict) or "pytorch-lightning_version" not in checkpoint:
            raise ResumeError(f"{path} is not a Lightning checkpoint.\nSet ckpt_path to one that this command wrote.")
        return checkpoint
