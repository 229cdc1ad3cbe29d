"""Mixed precision on the NPU."""

from typing import Any, Literal

from lightning.pytorch.plugins import MixedPrecision

from stoker.errors import ConfigError
from stoker.npu.runtime import npu


class NPUMixedPrecision(MixedPrecision):
    """Autocast for the NPU. Lightning's default is for CUDA, and without CUDA it turns itself off."""

    def __init__(self, precision: Literal["16-mixed", "bf16-mixed"]) -> None:
        # torch_npu's scaler also reads the overflow flag of chips that cannot hold an infinity.
        super().__init__(precision, "npu", npu().amp.GradScaler() if precision == "16-mixed" else None)

    def connect(self, *parts: Any) -> Any:
        # Not in the constructor: asking starts the device, and this rank has not chosen its own by then.
        if self.precision == "bf16-mixed" and not npu().is_bf16_supported():
            raise ConfigError("This NPU has no bfloat16.\nUse precision=16-mixed.")
        return super().connect(*parts)
