"""What the LightningModules' hooks have in common."""

from typing import Any

from lightning.pytorch import LightningModule, Trainer

from stoker.errors import ResumeError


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
