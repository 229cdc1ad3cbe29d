"""One run: fit, validate, test or predict, and what it leaves in its folder."""

import json
import logging
import time
import warnings
from itertools import count
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer, seed_everything

from stoker import checks
from stoker.cli.checkpoints import Checkpoints
from stoker.cli.components import Config, build_data, build_model
from stoker.cli.predictions import write_predictions
from stoker.cli.trainer import build_trainer
from stoker.datamodules import StokerDataModule
from stoker.errors import ConfigError
from stoker.storage import replacing, user_path

Metrics = dict[str, float]


def run_job(config: Config, folder: Path) -> float | None:
    """Returns the metric that a sweeper optimises."""
    started = time.monotonic()
    _quieten_lightning()
    mode = checks.choice("mode", config["mode"], ("fit", "validate", "test", "predict"))
    seed_everything(checks.integer("seed", config["seed"], 0, 2**32 - 1), verbose=False)
    data = build_data(config)
    model = build_model(config, data)
    checkpoints = Checkpoints(folder / "checkpoints", **config["checkpoint"])
    trainer = build_trainer(config, folder, [checkpoints])
    ckpt_path = _checkpoint_to_load(config)

    metrics: Metrics = {}
    if mode == "fit":
        if trainer.is_global_zero and ckpt_path is None:
            _set_aside_earlier_run(folder)
        metrics = _fit(trainer, model, data, ckpt_path, checkpoints)
    elif mode == "predict":
        batches: Any = trainer.predict(model, datamodule=data, ckpt_path=ckpt_path)
        write_predictions(folder / "predictions.csv", batches, data)
    else:
        metrics = _evaluate(mode, trainer, model, data, ckpt_path)
    if trainer.is_global_zero:
        _report(metrics, folder, f"Finished {mode} in {time.monotonic() - started:.0f} s")
    return metrics.get(config["checkpoint"]["monitor"])


def _fit(
    trainer: Trainer, model: LightningModule, data: StokerDataModule, ckpt_path: Path | None, checkpoints: Checkpoints
) -> Metrics:
    """The scores are those of the best checkpoint on the validation set, or of the last weights if there is none."""
    trainer.fit(model, datamodule=data, ckpt_path=ckpt_path)
    best = checkpoints.best_path if checkpoints.best_score is not None and data.tests_after_fit else None
    metrics = _evaluate("validate", trainer, model, data, best) if "val" in data.split_names else {}
    return metrics | (_evaluate("test", trainer, model, data, best) if data.tests_after_fit else {})


def _evaluate(
    mode: str, trainer: Trainer, model: LightningModule, data: StokerDataModule, ckpt_path: Path | None
) -> Metrics:
    results = getattr(trainer, mode)(model, datamodule=data, ckpt_path=ckpt_path, verbose=False)
    return {name: value for result in results for name, value in result.items()}


def _checkpoint_to_load(config: Config) -> Path | None:
    if config["ckpt_path"] is None:
        if config["mode"] != "fit" and not config["model"].get("pretrained"):
            raise ConfigError(f"mode={config['mode']} needs trained weights. Set ckpt_path to a checkpoint.")
        return None
    path = user_path(config["ckpt_path"])
    if not path.is_file():
        raise ConfigError(f"ckpt_path: there is no file {path}.\nA run keeps its own in checkpoints/last.ckpt.")
    return path


def _set_aside_earlier_run(folder: Path) -> None:
    """A fresh run in a folder that was used before must not overwrite its results, nor be taken for them."""
    results = [path for name in ("checkpoints", "metrics.json", "genotype.json") if (path := folder / name).exists()]
    if results:
        aside = next(path for number in count(1) if not (path := folder / f"earlier_{number}").exists())
        aside.mkdir()
        for path in results:
            path.rename(aside / path.name)


def _report(metrics: Metrics, folder: Path, headline: str) -> None:
    path = folder / "metrics.json"
    earlier = json.loads(path.read_text()) if path.exists() else {}
    with replacing(path) as draft:
        draft.write_text(json.dumps(earlier | metrics, indent=2) + "\n")
    scores = "".join(f"  {name:10} {value:.4f}\n" for name, value in sorted(metrics.items()))
    print(f"\n{headline}\n{scores}Results are in {folder}", flush=True)


def _quieten_lightning() -> None:
    """Its advice and advertisements would bury our few lines; its warnings stay."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")
    warnings.filterwarnings("ignore", message="The number of training batches")
