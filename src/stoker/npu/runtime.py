"""Access to `torch.npu`, which exists once `torch_npu` has been imported."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from stoker.errors import ConfigError


def device_count() -> int:
    if find_spec("torch_npu") is None:
        return 0
    import_module("torch_npu")
    return torch.get_device_module("npu").device_count()


def npu() -> Any:
    """`torch.npu`, with at least one device."""
    if device_count():
        return torch.get_device_module("npu")
    if find_spec("torch_npu") is None:
        raise ConfigError(
            "No Ascend NPU can be used: torch_npu is not installed.\n"
            f"Install CANN and torch-npu {torch.__version__.split('+')[0]}, or choose another strategy."
        )
    raise ConfigError(
        "No Ascend NPU can be used: torch_npu finds no device.\n"
        "Check `npu-smi info` and ASCEND_RT_VISIBLE_DEVICES, or choose another strategy."
    )
