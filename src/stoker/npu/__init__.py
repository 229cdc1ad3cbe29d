"""Ascend NPUs for Lightning, through `torch_npu`. Importing this registers the names `npu` and `ddp_npu`.

    Trainer(accelerator="npu", strategy="ddp_npu", devices=8, precision="16-mixed")

It has run on a simulated device only.
"""

from lightning.pytorch.accelerators import AcceleratorRegistry
from lightning.pytorch.strategies import StrategyRegistry

from stoker.npu.accelerator import NPUAccelerator
from stoker.npu.precision import NPUMixedPrecision
from stoker.npu.strategies import NPUDDPStrategy, SingleNPUStrategy

__all__ = ["NPUAccelerator", "NPUDDPStrategy", "NPUMixedPrecision", "SingleNPUStrategy"]

AcceleratorRegistry.register("npu", NPUAccelerator, description="Ascend NPU", override=True)
StrategyRegistry.register("npu", SingleNPUStrategy, description="One Ascend NPU", override=True)
StrategyRegistry.register("ddp_npu", NPUDDPStrategy, description="DDP over HCCL", override=True)
