"""What the LightningModules' hooks have in common."""

from typing import Any

import torch.distributed
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from stoker.errors import ConfigError, ResumeError
from stoker.transforms import Output


def model_input(model: LightningModule, images: Tensor) -> Tensor:
    """A view of a batch's images as N x 3 x H x W, in whichever form the DataModule delivers them."""
    if not images.is_floating_point():
        raise ConfigError("The model needs normalised images. Choose a float dtype, not uint8.")
    output = getattr(getattr(model._trainer, "datamodule", None), "output", None)
    return output.as_nchw(images) if isinstance(output, Output) else images


def from_all_ranks(own: list[Any], trainer: Trainer) -> list[Any]:
    """Every rank's list, one after the other, on every rank."""
    of_ranks: list[Any] = [own] * trainer.world_size
    if trainer.world_size > 1:
        torch.distributed.all_gather_object(of_ranks, own)
    return [entry for part in of_ranks for entry in part]


def validated_split(trainer: Trainer, dataloader_idx: int) -> str:
    """`val`, or `test` for the test curve."""
    loaders = trainer.val_dataloaders
    loader = loaders[dataloader_idx] if isinstance(loaders, list) else loaders
    return "test" if getattr(loader, "name", None) == "test" else "val"


def check_checkpoint_fits(model: LightningModule, checkpoint: dict[str, Any]) -> None:
    """Say in two lines what torch would list weight by weight."""
    if model._trainer and model.trainer.state.fn == "fit" and "optimizer_states" not in checkpoint:
        raise ResumeError("The checkpoint holds weights alone, so training cannot resume from it. Use last.ckpt.")
    saved, own = (
        {name: value.shape for name, value in weights.items()}
        for weights in (checkpoint["state_dict"], model.state_dict())
    )
    if model.strict_loading and saved != own:
        settings = checkpoint.get("hyper_parameters", {}).items()
        changed = ", ".join(f"{name}={value}" for name, value in settings if model.hparams.get(name) != value)
        raise ResumeError(
            f"The checkpoint's weights are those of another model{f' ({changed:.300})' if changed else ''}.\n"
            "Repeat the experiment and model options of the run that saved it."
        )
