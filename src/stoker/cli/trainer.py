"""Build a job's Trainer from its config."""

from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from stoker import checks
from stoker.cli.checkpoint_io import AtomicCheckpointIO
from stoker.cli.components import Config
from stoker.cli.hardware import Hardware
from stoker.cli.loggers import build_loggers
from stoker.cli.reporting import MOST_STEPS_BETWEEN_LOGS, reporting_callbacks
from stoker.cli.results import direction
from stoker.cli.srun import SrunEnvironment
from stoker.errors import ConfigError
from stoker.npu import NPUMixedPrecision

# Lightning stores these unchecked, and fails on a bad one only once it is training.
LEAST_VALUES = {
    "max_epochs": -1,
    "max_steps": -1,
    "accumulate_grad_batches": 1,
    "check_val_every_n_epoch": 1,
    "log_every_n_steps": 0,
    "num_sanity_val_steps": -1,
}
LIMITS = ("limit_train_batches", "limit_val_batches", "limit_test_batches", "limit_predict_batches")


def build_trainer(config: Config, hardware: Hardware, folder: Path, callbacks: list[Callback]) -> Trainer:
    options = instantiate(config["trainer"] | hardware._asdict(), _convert_="all")
    for key, value in options.items():
        if value is not None and key in LEAST_VALUES:
            checks.integer(f"trainer.{key}", value, LEAST_VALUES[key])
        if value is not None and key in LIMITS:
            checks.number(f"trainer.{key}", value, 0)
    options["callbacks"] = [*_listed(options.get("callbacks")), *callbacks]
    plugins = options["plugins"] = [*_listed(options.get("plugins")), AtomicCheckpointIO.for_config(config)]
    if hardware.accelerator == "npu" and str(options["precision"]).endswith("-mixed"):
        plugins.append(NPUMixedPrecision(options.pop("precision")))  # spares Lightning's warning about CUDA
    options.setdefault("logger", build_loggers(config, folder))
    options["callbacks"] += reporting_callbacks(options)
    if options.get("log_every_n_steps") is None:
        options["log_every_n_steps"] = MOST_STEPS_BETWEEN_LOGS
    try:
        plugins.append(_cluster_environment(hardware))
        return Trainer(**{"default_root_dir": folder} | options)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise ConfigError(f"Lightning refused the strategy or trainer options: {error}") from error


def chosen_callbacks(config: Config, metric: str | None) -> list[Callback]:
    """Those of the `callbacks` group. Early stopping follows `metric`, unless it is given one of its own."""
    callbacks = []
    for name, options in (config["callbacks"] or {}).items():
        if options is None:
            continue
        if not isinstance(options, dict) or "_target_" not in options:
            raise ConfigError(f"callbacks.{name} names no class.\nAdd +callbacks.{name}._target_=MODULE.CLASS.")
        if name == "early_stopping":
            options = _with_monitor(options, metric, config["metric_direction"])
        callback = instantiate(options, _convert_="all")
        if not isinstance(callback, Callback):
            raise ConfigError(f"callbacks.{name} is a {type(callback).__name__}, and no Callback of Lightning's.")
        callbacks.append(callback)
    return callbacks


def _with_monitor(options: Config, metric: str | None, given_direction: str | None) -> Config:
    monitor = options.get("monitor") or metric
    if monitor is None:
        raise ConfigError(
            "Early stopping needs a score to watch.\nSet data.val_size, and for a model of your own metric."
        )
    mode = options.get("mode") or direction(monitor, given_direction if monitor == metric else None)[:3]
    return options | {"monitor": monitor, "mode": mode}


def _cluster_environment(hardware: Hardware) -> Any:
    if SrunEnvironment.detect():
        return SrunEnvironment(one_device_each=hardware.ranks_on_node == 1)
    return TorchElasticEnvironment() if TorchElasticEnvironment.detect() else LightningEnvironment()


def _listed(objects: Any) -> list[Any]:
    if isinstance(objects, dict):
        return list(objects.values())
    return objects if isinstance(objects, list) else [objects] * (objects is not None)
