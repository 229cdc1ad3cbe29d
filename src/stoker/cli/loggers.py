"""What a job logs, and where."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger, Logger, WandbLogger

from stoker.cli import cluster
from stoker.cli.components import Config
from stoker.errors import ConfigError


def build_loggers(config: Config, folder: Path) -> list[Logger]:
    """CSV, and the one that the `logger` group names."""
    loggers: list[Logger] = [CSVLogger(folder, name="logs")]
    if options := config.get("logger"):
        try:
            loggers.append(instantiate(options | {"save_dir": options.get("save_dir") or str(folder)}, _convert_="all"))
        except InstantiationException as error:
            if not isinstance(error.__cause__, ImportError):
                raise
            raise ConfigError(
                f"{options['_target_']} lacks its package.\nInstall Stoker's tensorboard or wandb extra."
            ) from None
    return loggers


@contextmanager
def finishing_logs(trainer: Trainer) -> Iterator[None]:
    """Weights & Biases would otherwise log a sweep's next job into the same run."""
    failed = True
    try:
        yield
        failed = False
    finally:
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                logger.experiment.finish(exit_code=int(failed))


def quieten_logs() -> None:
    """Other libraries' advice, and other ranks' repeats, would bury our few lines. Libraries' warnings stay."""
    for name in ("lightning.pytorch", "lightning.fabric", "timm", "httpx", "httpx2"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("stoker").setLevel(logging.NOTSET if cluster.is_leader() else logging.ERROR)
    for message in (".*LeafSpec", "The number of training batches", "Using `DistributedSampler`"):
        warnings.filterwarnings("ignore", message=message)
