"""The `stoker` command."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from stoker import launch
from stoker.cli import cluster, overrides
from stoker.cli.groups import describe_groups
from stoker.cli.messages import as_stoker_errors, short_errors
from stoker.cli.results import DEFAULT_METRICS
from stoker.cli.sweeps import optimises, recorded, share_memory, sweep_summary, sweeper_direction, typed_direction
from stoker.errors import ConfigError, did_you_mean
from stoker.importing import import_large
from stoker.secrets import redacted
from stoker.storage import replacing

COMMANDS = {
    "train": "fit a model and test it; mode=validate, test or predict runs a checkpoint",
    "prepare": "fetch the data and weights that the same overrides would train with",
    "check": "read the whole dataset, and report its faults and statistics",
    "preview": "draw original images beside what the model receives",
    "pack": "write the dataset to pack.to, from which it loads faster",
}


def main() -> None:
    command = sys.argv[1] if len(sys.argv) > 1 else None
    if command not in COMMANDS:
        listing = "".join(f"  {name:9}{purpose}\n" for name, purpose in COMMANDS.items())
        usage = f"usage: stoker COMMAND [key=value ...]\n\n{listing}\n`stoker train --help` lists the options."
        if command in ("-h", "--help"):
            print(usage)
            return
        sys.exit(
            usage if command is None else f"There is no command {command}.{did_you_mean(command, COMMANDS)}\n{usage}"
        )
    run_command(sys.argv.pop(1))


def run_command(command: str) -> None:
    """Run a command with the overrides in `sys.argv`."""
    sys.argv[1:] = overrides.prepared(command, sys.argv[1:])
    sys.path.append(str(Path.cwd()))  # for a _target_ in the user's own module
    with _leaving_other_ranks(), TemporaryDirectory(prefix="stoker-") as scratch, short_errors(), sweep_summary():
        # Hydra gives every process a folder, but only a training run's rank 0 has anything to keep.
        base = Path() if command == "train" and cluster.is_leader() else Path(scratch)
        name = cluster.run_name(sys.argv[1:])
        OmegaConf.register_new_resolver("stoker.folder", lambda kind: str(base / kind / name), replace=True)
        OmegaConf.register_new_resolver("stoker.groups", describe_groups, replace=True)
        hydra.main("pkg://stoker.conf", "config", version_base="1.3")(
            _train if command == "train" else _tool(command)
        )()
        if command == "train" and launch.launched():
            from stoker.cli.ranks import leave_process_group

            leave_process_group()


@contextmanager
def _leaving_other_ranks() -> Iterator[None]:
    """A launcher's rank that fails must skip the exit hooks, which under NCCL wait for the other ranks."""
    try:
        yield
    except BaseException as error:
        distributed = sys.modules.get("torch.distributed")
        if not (launch.launched() and distributed and distributed.is_initialized()):
            raise
        from stoker.cli.failures import exit_now

        if not isinstance(error, SystemExit):
            traceback.print_exc()
        elif isinstance(error.code, int):
            exit_now(error.code)
        else:
            print(error.code, file=sys.stderr)
        exit_now(1)


def _train(config: DictConfig) -> float | None:
    """Returns the metric that a sweeper optimises."""
    ranks, job = import_large("stoker.cli.ranks"), HydraConfig.get()
    folder, sweeping = Path(job.runtime.output_dir), job.mode == RunMode.MULTIRUN
    if sweeping and optimises(job):
        config.metric_direction = config.metric_direction or typed_direction(job)
    record: Any = (
        recorded(folder, job.job.num, job.overrides.task) if sweeping and cluster.is_leader() else nullcontext({})
    )
    try:
        with record as metrics, as_stoker_errors():
            share_memory(job)
            plain = _plain(config, "train")
            if sweeping and (shared := plain["checkpoint"]["folder"]):
                plain["checkpoint"]["folder"] = f"{str(shared).rstrip('/')}/{job.sweep.subdir}"
            if sweeping and optimises(job):
                plain["sweeper_direction"] = sweeper_direction(job, config)
            metrics |= ranks.run_on_all_ranks(plain, folder)
            if config.metric is not None and config.metric not in metrics:
                raise ConfigError(f"metric={config.metric} is none of this run's: {', '.join(metrics)}.")
    except Exception as error:
        if sweeping and launch.launched():
            # A launcher's ranks go through the sweep in step, and would now wait for each other in different jobs.
            raise SystemExit(f"error: {error}\nRanks started by a launcher cannot go on after a failure.") from error
        raise
    return next((metrics[name] for name in (config.metric, *DEFAULT_METRICS) if name in metrics), None)


def _tool(command: str) -> Callable[[DictConfig], None]:
    def run(config: DictConfig) -> None:
        tools = import_large("stoker.cli.tools")
        import_large("stoker.cli.loggers").quieten_logs()
        getattr(tools, command)(_plain(config, command))

    return run


def _plain(config: DictConfig, command: str) -> Any:
    """The resolved config, with the keys that the user has set under `typed`."""
    job = HydraConfig.get()
    _redact_saved_configs(Path(job.runtime.output_dir), job.output_subdir)
    overrides.check_all_are_read(config, command, job)
    plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return plain | {"typed": overrides.typed_keys(config, job.overrides.task)}


def _redact_saved_configs(folder: Path, subfolder: str | None) -> None:
    """A password that comes from a config file, and not from the command line, is in Hydra's copies of the config."""
    for path in (folder / (subfolder or ".hydra") / "config.yaml", folder.parent / "multirun.yaml"):
        text = path.read_text(encoding="utf-8") if path.is_file() else ""
        if redacted(text) != text:
            with replacing(path) as draft:
                draft.write_text(redacted(text), encoding="utf-8")
