"""The `stoker` command."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from stoker.cli import cluster
from stoker.cli.groups import describe_groups
from stoker.cli.messages import as_stoker_errors, short_errors
from stoker.cli.results import default_metric
from stoker.cli.sweeps import optimises, recorded, sweep_summary
from stoker.errors import ConfigError

COMMANDS = {
    "train": "fit a model and test it; mode=validate, test or predict runs a checkpoint",
    "prepare": "fetch the data and weights that the same overrides would train with",
    "check": "read the whole dataset, and report its faults and statistics",
    "preview": "draw original images beside what the model receives",
    "pack": "write an image dataset to pack.to, from which it loads faster",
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
    sys.argv[1:] = sorted(sys.argv[1:], key=lambda word: word not in ("-m", "--multirun"))  # Hydra needs it at an end
    sys.path.append(str(Path.cwd()))  # for a _target_ in the user's own module
    with TemporaryDirectory(prefix="stoker-") as scratch, short_errors(), sweep_summary():
        # Hydra gives every process a folder, but only a training run's rank 0 has anything to keep.
        base = Path() if command == "train" and cluster.is_leader() else Path(scratch)
        name = cluster.run_name(sys.argv[1:])
        OmegaConf.register_new_resolver("stoker.folder", lambda kind: str(base / kind / name), replace=True)
        OmegaConf.register_new_resolver("stoker.groups", describe_groups, replace=True)
        hydra.main("pkg://stoker.conf", "config", version_base="1.3")(
            _train if command == "train" else _tool(command)
        )()
        if command == "train" and cluster.launched():
            from stoker.cli.ranks import leave_process_group

            leave_process_group()


def _train(config: DictConfig) -> float | None:
    """Returns the metric that a sweeper optimises."""
    from stoker.cli.ranks import run_on_all_ranks

    job = HydraConfig.get()
    folder, sweeping = Path(job.runtime.output_dir), job.mode == RunMode.MULTIRUN
    if sweeping and optimises(job):
        config.metric = config.metric or default_metric(config)
    record: Any = (
        recorded(folder, job.job.num, job.overrides.task) if sweeping and cluster.is_leader() else nullcontext({})
    )
    try:
        with record as metrics, as_stoker_errors():
            metrics |= run_on_all_ranks(_plain(config), folder)
            if config.metric is not None and config.metric not in metrics:
                raise ConfigError(f"metric={config.metric} is none of this run's: {', '.join(metrics)}.")
    except Exception as error:
        if sweeping and cluster.launched():
            # A launcher's ranks go through the sweep in step, and would now wait for each other in different jobs.
            raise SystemExit(f"error: {error}\nRanks started by a launcher cannot go on after a failure.") from error
        raise
    return metrics.get(config.metric or default_metric(config))


def _tool(command: str) -> Callable[[DictConfig], None]:
    def run(config: DictConfig) -> None:
        from stoker.cli import loggers, tools

        loggers.quieten_logs()
        getattr(tools, command)(_plain(config))

    return run


def _plain(config: DictConfig) -> Any:
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
