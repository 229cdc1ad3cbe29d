"""What Stoker's LightningModules have in common."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import torch.distributed
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from stoker.arguments import from_plain
from stoker.checkpoint_files import read_checkpoint, section
from stoker.distributed import gathered
from stoker.errors import ConfigError, ResumeError
from stoker.lightning_internals import batch_index, show_in_progress_bar, trainer_of
from stoker.transforms import Output

STEPS_BETWEEN_SHOWN_LOSSES = 20


class StokerModule(LightningModule):
    """A model that takes nothing from a checkpoint but plain values and weights.

    Attributes:
        tasks: the names of those that it can learn.
        input_channels: those of its first layer. Grey images are repeated to fill them.
    """

    tasks: ClassVar[tuple[str, ...]]
    input_channels = 3

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: Any,
        map_location: Any = None,
        hparams_file: Any = None,
        strict: bool | None = None,
        weights_only: bool | None = True,
        **options: Any,
    ) -> Self:
        """As Lightning's, except that the checkpoint cannot make it fetch anything."""
        weights_only = weights_only is not False
        saved = cls.saved_arguments(read_checkpoint(checkpoint_path, "cpu", weights_only), options)
        options = options if hparams_file else saved | options
        return super().load_from_checkpoint(
            checkpoint_path, map_location, hparams_file, strict, weights_only, **options
        )

    @classmethod
    def saved_arguments(cls, checkpoint: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
        """A checkpoint's arguments for this model, less those that the user has `given` anew."""
        saved = section(checkpoint, cls.CHECKPOINT_HYPER_PARAMS_KEY)
        names = [name for name in saved if name not in given and not name.startswith("_")]
        arguments = {name: from_plain(name, saved[name], users_classes=False) for name in names}
        if "pretrained" in arguments:
            arguments["pretrained"] = False  # those weights would be fetched only to be replaced
        return arguments

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_checkpoint_fits(self, checkpoint)

    def log_loss(self, name: str, loss: Tensor, batch_size: int) -> None:
        """Log a training loss. The progress bar gets it only now and then, as reading it waits for the device."""
        self.log(name, loss, batch_size=batch_size)
        if (trainer := trainer_of(self)) and batch_index(trainer) % STEPS_BETWEEN_SHOWN_LOSSES == 0:
            show_in_progress_bar(trainer, name, loss.item())

    def log_scores(self, split: str, scores: dict[str, float], shown: str) -> None:
        """Log scores that every rank has the same already. The progress bar gets the one that is `shown`."""
        for name, value in scores.items():
            self.log(f"{split}/{name}", value, prog_bar=name == shown, reduce_fx="max", sync_dist=True)


@contextmanager
def tolerating_one_sample(model: nn.Module, images: Tensor) -> Iterator[None]:
    """Let batch norm use its running statistics where a last batch of one leaves it a single value for each channel."""
    if len(images) > 1:
        yield
        return
    paused = []

    def pause(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        if layer.training and inputs[0].numel() == inputs[0].shape[1]:
            layer.training = False
            paused.append(layer)

    is_shared = torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1
    norms = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
    hooks = [
        norm.register_forward_pre_hook(pause)
        for norm in norms
        if not (is_shared and isinstance(norm, nn.SyncBatchNorm))
    ]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
        for layer in paused:
            layer.training = True


def model_input(model: StokerModule, images: Tensor) -> Tensor:
    """A view of a batch's images as N x C x H x W, in whichever form the DataModule delivers them."""
    if not images.is_floating_point():
        raise ConfigError("The model needs normalised images. Choose a float dtype, not uint8.")
    output = getattr(getattr(trainer_of(model), "datamodule", None), "output", None)
    images = output.as_nchw(images) if isinstance(output, Output) else images
    return images.expand(-1, model.input_channels, -1, -1) if images.shape[1] == 1 else images


def from_all_ranks(own: list[Any], trainer: Trainer) -> list[Any]:
    """Every rank's list, one after the other, on every rank."""
    return gathered(own) if trainer.world_size > 1 else own


def validated_split(trainer: Trainer, dataloader_idx: int) -> str:
    """`val`, or `test` for the test curve."""
    loaders = trainer.val_dataloaders
    loader = loaders[dataloader_idx] if isinstance(loaders, list) else loaders
    return "test" if getattr(loader, "name", None) == "test" else "val"


def check_checkpoint_fits(model: LightningModule, checkpoint: dict[str, Any]) -> None:
    """Say in two lines what torch would list weight by weight."""
    if trainer_of(model) and model.trainer.state.fn == "fit" and "optimizer_states" not in checkpoint:
        raise ResumeError("The checkpoint holds weights alone, so training cannot resume from it. Use last.ckpt.")
    saved, own = (
        {name: getattr(value, "shape", None) for name, value in weights.items()}
        for weights in (section(checkpoint, "state_dict"), model.state_dict())
    )
    if model.strict_loading and saved != own:
        settings = section(checkpoint, "hyper_parameters").items()
        changed = ", ".join(f"{name}={value}" for name, value in settings if model.hparams.get(name) != value)
        raise ResumeError(
            f"The checkpoint's weights are those of another model{f' ({changed:.300})' if changed else ''}.\n"
            "Repeat the experiment and model options of the run that saved it."
        )
