"""A compact consistency model (Song et al., 2023), trained from scratch on device-shaped batches in [-1, 1]."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, silu

from stoker import checks
from stoker.errors import ConfigError
from stoker.models.base import StokerModule, validated_split
from stoker.models.optimization import Optimization
from stoker.models.scores import ExactMean

# The noise levels and their spacing, and the data's deviation, from Karras et al. (2022).
SIGMA_MIN, SIGMA_MAX, RHO, SIGMA_DATA = 0.002, 80.0, 7.0, 0.5
FREQUENCIES = 16


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(1, channels)
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.level = nn.Linear(2 * FREQUENCIES, channels)

    def forward(self, features: Tensor, level: Tensor) -> Tensor:
        hidden = self.first(silu(self.norm(features))) + self.level(level)[:, :, None, None]
        return features + self.second(silu(hidden))


class _Denoiser(nn.Module):
    """A U-Net of three resolutions, wrapped so that it is the identity at the lowest noise level."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.leave = nn.Conv2d(3, width, 3, padding=1), nn.Conv2d(width, 3, 3, padding=1)
        self.down, self.up = (nn.ModuleList(_Block(width) for _ in range(3)) for _ in range(2))

    def forward(self, noisy: Tensor, sigma: Tensor) -> Tensor:
        angles = sigma.log()[:, None] * torch.arange(1, FREQUENCIES + 1, device=sigma.device) / 4
        level, sigma = torch.cat([angles.sin(), angles.cos()], 1), sigma[:, None, None, None]
        spread = (sigma**2 + SIGMA_DATA**2).sqrt()
        features, skips = self.enter(noisy / spread), []
        for block in self.down:
            skips.append(block(features, level))
            features = avg_pool2d(skips[-1], 2, ceil_mode=True)
        for block, skip in zip(self.up, reversed(skips), strict=True):
            features = block(skip + interpolate(features, skip.shape[2:]), level)
        above = sigma - SIGMA_MIN
        return SIGMA_DATA**2 / (above**2 + SIGMA_DATA**2) * noisy + SIGMA_DATA * above / spread * self.leave(features)


class ConsistencyModel(StokerModule):
    """Learns to give the same image from neighbouring noise levels. Logs `loss` under `train/`, `val/` and `test/`.

    A batch's steps are optimiser steps, one after the other. Evaluation needs `with_ids`, to fix each sample's noise.

    Args:
        width: the U-Net's channels.
        levels: the number of noise levels.
        optimization: the arguments of `Optimization`.
    """

    tasks = ("classification", "multilabel", "regression", "unlabelled")  # it never looks at the targets

    def __init__(self, width: int = 64, levels: int = 40, **optimization: Any) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.automatic_optimization = False
        self.network = _Denoiser(checks.integer("width", width, 1, 1024))
        self.levels = checks.integer("levels", levels, 2)
        self.optimization = Optimization.for_model(self, optimization)
        self.scores = nn.ModuleDict({f"{split}/loss": ExactMean() for split in ("val", "test")})

    def forward(self, noise: Tensor) -> Tensor:
        """Images from standard normal noise (N x 3 x H x W), in one step."""
        return self.network(SIGMA_MAX * noise, noise.new_full([len(noise)], SIGMA_MAX))

    def training_step(self, batch: Any, batch_idx: int) -> None:
        optimizer: Any = self.optimizers()
        images, mask = _with_steps(batch)
        for step in range(mask.shape[1]):
            clean, real = _planar(images[:, step]), mask[:, step].flatten()
            losses = self._losses(clean, torch.randn_like(clean), torch.rand(len(clean), device=self.device))
            loss = (losses * real).sum() / real.sum().clamp_min(1)
            optimizer.zero_grad()
            self.manual_backward(loss)
            optimizer.step()
        self.lr_schedulers().step()  # type: ignore[union-attr, call-arg]
        self.log_loss("train/loss", loss, len(clean))

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, f"{validated_split(self.trainer, dataloader_idx)}/loss")

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._score(batch, "test/loss")

    def predict_step(self, batch: Any, batch_idx: int) -> None:
        raise ConfigError("A consistency model predicts no classes. Use mode=validate or mode=test.")

    def configure_optimizers(self) -> Any:
        optimizer, schedule = self.optimization.build(self.parameters(), self.trainer)
        return [optimizer], [schedule]

    def _losses(self, clean: Tensor, noise: Tensor, shares: Tensor) -> Tensor:
        """For each image. `shares`, in [0, 1), choose the noise levels."""
        lower = (shares * (self.levels - 1)).floor()
        first, last = SIGMA_MIN ** (1 / RHO), SIGMA_MAX ** (1 / RHO)

        def denoised(level: Tensor) -> Tensor:
            sigma = ((first + level / (self.levels - 1) * (last - first)) ** RHO).to(self.dtype)
            return self.network((clean + sigma[:, None, None, None] * noise).to(self.dtype), sigma)

        with torch.no_grad():
            target = denoised(lower)
        return (denoised(lower + 1) - target).float().square().mean((1, 2, 3))

    def _score(self, batch: Any, name: str) -> None:
        images, mask = _with_steps(batch)
        if "id" not in batch:
            raise ConfigError("The consistency model fixes each sample's noise by its id. Set with_ids=true.")
        clean, ids = _planar(images[mask]), batch["id"].view(mask.shape)[mask]
        generators = [torch.Generator().manual_seed(sample) for sample in ids.tolist()]
        noise = torch.stack([torch.randn(clean.shape[1:], generator=generator) for generator in generators])
        shares = torch.stack([torch.rand((), generator=generator) for generator in generators])
        metric: Any = self.scores[name]
        metric.update(self._losses(clean, noise.to(self.device), shares.to(self.device)))
        self.log(name, metric, prog_bar=True, batch_size=len(clean), add_dataloader_idx=False)


def _with_steps(batch: Any) -> tuple[Tensor, Tensor]:
    """Images and mask, with the axes devices, steps and samples."""
    if not isinstance(batch, dict) or "mask" not in batch or not batch["image"].is_floating_point():
        raise ConfigError("The consistency model needs device_batches of floats. Use experiment=consistency_cifar10.")
    images, mask = batch["image"], batch["mask"]
    return (images, mask) if mask.ndim == 3 else (images[:, None], mask[:, None])


def _planar(images: Tensor) -> Tensor:
    return images.flatten(0, -4).permute(0, 3, 1, 2)[:, :3].expand(-1, 3, -1, -1)
