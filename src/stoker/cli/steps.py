"""Which of Lightning's steps a user's own model has."""

from lightning.pytorch import LightningModule

from stoker.errors import ConfigError

NEEDED = {
    "fit": {
        "training_step": "takes (batch, batch_idx) and returns the loss",
        "configure_optimizers": "returns an optimiser",
    },
    "validate": {"validation_step": "takes (batch, batch_idx) and logs its scores"},
    "test": {"test_step": "takes (batch, batch_idx) and logs its scores"},
    "predict": {"predict_step": "takes (batch, batch_idx) and returns, say, self(batch[0])"},
}


def missing_steps(model: LightningModule, mode: str) -> list[str]:
    return [name for name in NEEDED[mode] if getattr(type(model), name) is getattr(LightningModule, name)]


def check_steps(model: LightningModule, mode: str) -> None:
    for name in missing_steps(model, mode):
        raise ConfigError(f"mode={mode} needs {type(model).__name__}.{name}.\nAdd one that {NEEDED[mode][name]}.")
