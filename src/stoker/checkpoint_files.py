"""Read a checkpoint as data."""

import io
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from stoker.errors import ResumeError, StokerError
from stoker.stores.objects.paths import ObjectPath


def read_checkpoint(path: Any, map_location: Any = "cpu", weights_only: bool = True) -> dict[str, Any]:
    """The tensors and plain values in a checkpoint. With `weights_only`, nothing that it names is called."""
    try:
        if isinstance(path, ObjectPath):
            checkpoint = torch.load(io.BytesIO(path.read_bytes()), map_location, weights_only=weights_only)
        else:
            checkpoint = TorchCheckpointIO().load_checkpoint(path, map_location, weights_only=weights_only)
    except StokerError:
        raise
    except FileNotFoundError as error:
        raise ResumeError(f"There is no checkpoint {path}.\nCheck the path.") from error
    except Exception as error:  # torch raises many kinds for a damaged file
        raise ResumeError(
            f"{path} is cut off, damaged, or holds more than tensors and plain values ({type(error).__name__}).\n"
            "Use a checkpoint that Stoker's command or DataModules wrote."
        ) from error
    if not isinstance(checkpoint, dict):
        raise ResumeError(f"{path} is not a Lightning checkpoint.")
    return checkpoint


def section(checkpoint: dict[str, Any], key: str) -> dict[str, Any]:
    """A copy of one of a checkpoint's mappings by name, or an empty one if it has none."""
    found = checkpoint.get(key, {})
    if not isinstance(found, dict) or not all(isinstance(name, str) for name in found):
        raise ResumeError(f"The checkpoint's {key} is not a mapping of names to values.")
    return dict(found)
