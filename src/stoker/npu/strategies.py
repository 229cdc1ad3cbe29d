"""Strategies for one NPU and for several."""

from typing import Any

import torch
from lightning.pytorch.plugins import MixedPrecision, Precision
from lightning.pytorch.strategies import SingleDeviceStrategy, Strategy

from stoker.errors import ConfigError
from stoker.lightning_internals import DDPOnAnyDevice, set_precision_plugin
from stoker.npu.accelerator import NEEDS_BOTH, NPUAccelerator
from stoker.npu.precision import NPUMixedPrecision
from stoker.npu.runtime import npu


class _OnNPU(Strategy):
    """Refuses another accelerator, and turns the Trainer's `precision` into the NPU's."""

    @property
    def precision_plugin(self) -> Precision:
        return super().precision_plugin

    @precision_plugin.setter
    def precision_plugin(self, plugin: Any) -> None:
        for_cuda = type(plugin) is MixedPrecision and plugin.device != "npu"
        set_precision_plugin(self, NPUMixedPrecision(plugin.precision) if for_cuda else plugin)

    def setup_environment(self) -> None:
        if not isinstance(self.accelerator, NPUAccelerator):
            npu()
            raise ConfigError(f"An NPU strategy cannot run on {type(self.accelerator).__name__}.\n{NEEDS_BOTH}")
        super().setup_environment()


class SingleNPUStrategy(_OnNPU, SingleDeviceStrategy):
    """Runs on the first of the Trainer's `devices`."""

    strategy_name = "npu"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.parallel_devices: list[torch.device] = []  # the Trainer fills this in

    @property
    def root_device(self) -> torch.device:
        return self.parallel_devices[0]

    @root_device.setter
    def root_device(self, device: torch.device) -> None:
        self.parallel_devices = [torch.device(device)]


class NPUDDPStrategy(_OnNPU, DDPOnAnyDevice):
    """DDP over HCCL. It takes the arguments of `DDPStrategy`."""

    def __init__(self, process_group_backend: str = "hccl", **options: Any) -> None:
        super().__init__(process_group_backend=process_group_backend, **options)
