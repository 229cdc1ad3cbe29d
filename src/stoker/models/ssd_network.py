"""SSD (Liu et al., 2016) as MLPerf builds it, on any timm backbone."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from stoker.detection import Anchors
from stoker.errors import ConfigError
from stoker.models.timm_models import create_backbone

# The extra blocks' inner widths, in units of `width`. Each puts out twice as many channels.
BLOCK_WIDTHS = (1, 1, 0.5)


class SSDNetwork(nn.Module):
    """From N x 3 x H x W images to N x A x 4 offsets and N x A x (1 + classes) logits."""

    def __init__(self, backbone: str, pretrained: bool, anchors: Anchors, num_classes: int, width: int) -> None:
        super().__init__()
        self.backbone = create_backbone(backbone, pretrained, reduction=16)
        channels = [_keep_resolution(self.backbone, backbone, anchors)]
        self.first_grid = anchors.grids[0]
        self.extras = nn.ModuleList()
        for level, (grid, next_grid) in enumerate(pairwise(anchors.grids)):
            inner = max(1, int(width * BLOCK_WIDTHS[min(level, len(BLOCK_WIDTHS) - 1)]))
            self.extras.append(_extra_block(channels[-1], inner, grid, next_grid))
            channels.append(2 * inner)
        self.box_heads, self.class_heads = (
            nn.ModuleList(
                nn.Conv2d(count, shapes * values, 3, padding=1)
                for count, shapes in zip(channels, anchors.shapes_per_cell, strict=True)
            )
            for values in (4, 1 + num_classes)
        )
        self._values = 4, 1 + num_classes
        for added in (self.extras, self.box_heads, self.class_heads):
            for weight in added.parameters():
                if weight.ndim > 1:
                    nn.init.xavier_uniform_(weight)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        (features,) = self.backbone(images)
        if features.shape[-1] != self.first_grid:
            features = nn.functional.interpolate(features, self.first_grid, mode="bilinear")
        levels = [features]
        for block in self.extras:
            levels.append(block(levels[-1]))
        offsets, logits = (
            torch.cat(
                [head(level).reshape(len(images), values, -1) for head, level in zip(heads, levels, strict=True)], 2
            )
            for heads, values in zip((self.box_heads, self.class_heads), self._values, strict=True)
        )
        return offsets.transpose(1, 2), logits.transpose(1, 2)


def _extra_block(channels: int, inner: int, grid: int, next_grid: int) -> nn.Sequential:
    halves = next_grid != grid - 2
    block = nn.Sequential(
        nn.Conv2d(channels, inner, 1),
        nn.ReLU(inplace=True),
        nn.Conv2d(inner, 2 * inner, 3, stride=1 + halves, padding=int(halves)),
        nn.ReLU(inplace=True),
    )
    if halves and next_grid != -(-grid // 2):  # a user's own table
        block.append(nn.AdaptiveAvgPool2d(next_grid))
    return block


def _keep_resolution(backbone: nn.Module, name: str, anchors: Anchors) -> int:
    """Take the stride out of the backbone's last stage if the anchors are finer than it. Returns its channels."""
    inputs: list[tuple[Any, int]] = []
    hooks = [
        layer.register_forward_pre_hook(lambda layer, given: inputs.append((layer, given[0].shape[-1])))
        for layer in backbone.modules()
        if getattr(layer, "stride", None) in (2, (2, 2)) and not list(layer.children())
    ]
    try:
        with torch.no_grad():
            trial = torch.zeros(1, 3, anchors.size, anchors.size)
            (features,) = backbone.eval()(trial)
            if features.shape[-1] < anchors.grids[0] and inputs:
                last_stage = [layer for layer, side in inputs if side <= inputs[-1][1] + 1]
                for layer in last_stage:
                    layer.stride = (1, 1)
                    if isinstance(layer, nn.AvgPool2d) and not layer.padding:  # a shortcut's, which would lose a row
                        layer.kernel_size = 1
                (features,) = backbone(trial)
            if features.shape[2] != features.shape[3]:
                raise ValueError("its features have their channels last")
    except (RuntimeError, AssertionError, ValueError) as error:
        raise ConfigError(f"{name} cannot serve as SSD's backbone ({error}). Choose a convolutional one.") from error
    finally:
        backbone.train()
        for hook in hooks:
            hook.remove()
    return features.shape[1]
