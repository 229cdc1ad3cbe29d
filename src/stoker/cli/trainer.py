"""Build a job's Trainer from its config."""

from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from stoker import checks
from stoker.cli.checkpoints import AtomicCheckpointIO
from stoker.cli.components import Config
from stoker.errors import ConfigError

# Lightning stores these unchecked, and fails on a bad one only once it is training.
LEAST_VALUES = {
    "max_epochs": -1,
    "max_steps": -1,
    "accumulate_grad_batches": 1,
    "check_val_every_n_epoch": 1,
    "log_every_n_steps": 0,
    "num_sanity_val_steps": -1,
}


def build_trainer(config: Config, folder: Path, callbacks: list[Callback]) -> Trainer:
    options = instantiate(config["trainer"], _convert_="all")
    for key, least in LEAST_VALUES.items():
        if options.get(key) is not None:
            checks.integer(f"trainer.{key}", options[key], least)
    for key in ("limit_train_batches", "limit_val_batches", "limit_test_batches", "limit_predict_batches"):
        if options.get(key) is not None:
            checks.number(f"trainer.{key}", options[key], 0)
    defaults = {
        "accelerator": config["strategy"]["accelerator"],
        "strategy": config["strategy"]["strategy"],
        "default_root_dir": folder,
        "logger": CSVLogger(folder, name="logs"),
    }
    options["callbacks"] = [*_listed(options.get("callbacks")), *callbacks]
    options["plugins"] = [*_listed(options.get("plugins")), AtomicCheckpointIO()]
    try:
        return Trainer(**defaults | options)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise ConfigError(f"Lightning refused the strategy or trainer options: {error}") from error


def _listed(objects: Any) -> list[Any]:
    if isinstance(objects, dict):
        return list(objects.values())
    return objects if isinstance(objects, list) else [objects] * (objects is not None)
