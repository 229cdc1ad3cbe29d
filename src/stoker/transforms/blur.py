"""Gaussian blur."""

from collections.abc import Sequence

from stoker import checks
from stoker.errors import ConfigError
from stoker.kernels.steps import Opcode
from stoker.transforms.base import StepTransform
from stoker.transforms.draws import Draws
from stoker.transforms.operations import Steps, single_steps

MAX_SIGMA = 256


class GaussianBlur(StepTransform):
    """Blur with a uniformly drawn deviation.

    Args:
        sigma: the deviation in pixels, or its lowest and highest value.
        p: the probability that an image is blurred.
        kernel_size: an odd number of taps for torchvision's blur. Without it the blur is Pillow's, as in lightly.
    """

    def __init__(
        self, sigma: float | Sequence[float] = (0.1, 2.0), p: float = 1.0, kernel_size: int | None = None
    ) -> None:
        self.sigma = checks.interval("GaussianBlur sigma", sigma, 0.001, MAX_SIGMA)
        self.p = checks.number("GaussianBlur p", p, 0, 1)
        self.kernel_size = checks.optional_integer("GaussianBlur kernel_size", kernel_size, 1, 4 * MAX_SIGMA)
        if self.kernel_size and self.kernel_size % 2 == 0:
            raise ConfigError(f"GaussianBlur kernel_size must be odd, not {kernel_size}.")

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        if self.kernel_size and self.kernel_size // 2 >= min(size):
            raise ConfigError(f"{self!r} reaches past images of {size[0]} x {size[1]}. Lower kernel_size.")
        return size

    def steps(self, draws: Draws, size: tuple[int, int]) -> Steps:
        self.output_size(size)  # as the kernel checks no bounds
        opcode = Opcode.TAP_BLUR if self.kernel_size else Opcode.BOX_BLUR
        return single_steps(opcode * draws.chance(self.p), draws.uniform(*self.sigma), (self.kernel_size or 0) // 2)
