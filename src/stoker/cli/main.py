"""`stoker train` and `stoker prepare`."""

import sys
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from stoker.cli.groups import describe_groups
from stoker.cli.messages import short_errors

COMMANDS = {
    "train": "fit a model and test it; mode=validate, test or predict runs a checkpoint",
    "prepare": "fetch the data and weights that the same overrides would train with",
}


def main() -> None:
    command = sys.argv[1] if len(sys.argv) > 1 else None
    if command not in COMMANDS:
        listing = "".join(f"  {name:9}{purpose}\n" for name, purpose in COMMANDS.items())
        usage = f"usage: stoker COMMAND [key=value ...]\n\n{listing}\n`stoker train --help` lists the options."
        if command in ("-h", "--help"):
            print(usage)
            return
        sys.exit(usage)
    run_command(sys.argv.pop(1))


def run_command(command: str) -> None:
    """Run a command with the overrides in `sys.argv`."""
    OmegaConf.register_new_resolver("stoker.groups", describe_groups, replace=True)
    job = {"train": _train, "prepare": _prepare}[command]
    with short_errors():
        hydra.main("pkg://stoker.conf", "config", version_base="1.3")(job)()


def _train(config: DictConfig) -> float | None:
    from stoker.cli.job import run_job

    return run_job(_plain(config), Path(HydraConfig.get().runtime.output_dir))


def _prepare(config: DictConfig) -> None:
    from stoker.cli.components import prepare

    prepare(_plain(config))


def _plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
