"""How finished images are laid out."""

import torch
from torch import Tensor

from stoker import checks
from stoker.arguments import KeepsArguments
from stoker.transforms.floats import interleave


class Output(KeepsArguments):
    """The form of the images delivered, in training and evaluation alike.

    Args:
        layout: `nchw`; `channels_last`, the same shape with the channels innermost in memory; or `nhwc`.
        pad_channel: whether a fourth channel of zeros is added.
        bgr: whether blue comes first.
        value_range: 1 or 255, the top of the range in which normalisation gets the values.
    """

    def __init__(
        self, layout: str = "nchw", pad_channel: bool = False, bgr: bool = False, value_range: int = 1
    ) -> None:
        self.layout = checks.choice("output layout", layout, ("nchw", "channels_last", "nhwc"))
        self.pad_channel = checks.flag("output pad_channel", pad_channel)
        self.bgr = checks.flag("output bgr", bgr)
        self.value_range = checks.choice("output value_range", value_range, (1, 255))

    def shape(self, channels: int, size: tuple[int, int]) -> tuple[int, int, int]:
        channels += self.pad_channel
        return (*size, channels) if self.layout == "nhwc" else (channels, *size)

    def arrange(self, images: Tensor, dtype: torch.dtype) -> Tensor:
        """From N x C x H x W to this form."""
        if images.dtype != dtype:  # even an idle `to` gives up the GIL
            images = images.to(dtype)
        if self.layout == "nchw":
            return torch.nn.functional.pad(images, (0, 0, 0, 0, 0, 1)) if self.pad_channel else images
        is_grey = images.shape[1] == 1
        interleaved = images.squeeze(1).unsqueeze(3) if is_grey else interleave(images, 3 + self.pad_channel)
        return interleaved if self.layout == "nhwc" else interleaved.permute(0, 3, 1, 2)

    def as_nchw(self, images: Tensor) -> Tensor:
        """A view of delivered images as N x C x H x W. Any leading dimensions are merged."""
        images = images.flatten(0, -4)
        return (images.permute(0, 3, 1, 2) if self.layout == "nhwc" else images)[:, :3]
