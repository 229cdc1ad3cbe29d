"""Access to `torch.npu`, which exists once `torch_npu` has been imported."""

import re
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


def _check_cann() -> None:
    """Before 9, CANN's own Python code fails under NumPy 2, with an ACL error code that does not say so."""
    version = str(import_module("torch_npu.npu.utils").get_cann_version())
    if (major := re.match(r"\d+", version)) and int(major[0]) < 9:
        raise ConfigError(f"CANN {version} does not work with NumPy 2, which Stoker needs.\nInstall CANN 9 or later.")


def npu() -> Any:
    """`torch.npu`, with at least one device."""
    if device_count():
        _check_cann()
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
