"""The NPU as a Lightning accelerator."""

from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import Accelerator
from lightning.pytorch.strategies import DDPStrategy

from stoker import checks
from stoker.errors import ConfigError
from stoker.npu.runtime import device_count, npu

NEEDS_BOTH = 'Pass accelerator="npu" together with strategy="npu", or "ddp_npu" for several devices.'


class NPUAccelerator(Accelerator):
    """Needs one of the NPU strategies: Lightning's own would put the model on the CPU, or call CUDA."""

    def __init__(self) -> None:
        npu()

    def setup_device(self, device: torch.device) -> None:
        if device.type != "npu":
            raise ConfigError(f"This strategy would train on {device}, not on the NPU.\n{NEEDS_BOTH}")
        npu().set_device(device)

    def setup(self, trainer: Trainer) -> None:
        if type(trainer.strategy) is DDPStrategy:
            raise ConfigError(f"Lightning's own DDP strategy needs CUDA.\n{NEEDS_BOTH}")

    def teardown(self) -> None:
        npu().empty_cache()

    def get_device_stats(self, device: Any) -> dict[str, Any]:
        return npu().memory_stats(device)

    @staticmethod
    def parse_devices(devices: Any) -> list[int]:
        """As for GPUs: a count, -1 for all, or indices as a list or as in "0,2"."""
        available = npu().device_count()
        if isinstance(devices, str):
            devices = [int(index) for index in devices.split(",") if index.strip()] if "," in devices else int(devices)
        if isinstance(devices, int):
            return list(
                range(available if devices == -1 else checks.integer("The number of NPUs", devices, 1, available))
            )
        indices = [checks.integer("An NPU's index", index, 0, available - 1) for index in devices]
        if len(set(indices)) < len(indices):
            raise ConfigError(f"devices={devices} names an NPU twice.")
        return indices

    @staticmethod
    def get_parallel_devices(devices: list[int]) -> list[torch.device]:
        return [torch.device("npu", index) for index in devices]

    @staticmethod
    def auto_device_count() -> int:
        return device_count()

    @staticmethod
    def is_available() -> bool:
        return device_count() > 0

    @staticmethod
    def name() -> str:
        return "npu"
