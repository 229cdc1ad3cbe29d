"""One rank's part in a run: fit, validate, test or predict."""

import logging
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.callbacks import WeightAveraging

from stoker import checks
from stoker.callbacks import DataWait
from stoker.cli import cluster, results
from stoker.cli.checkpoint_io import AtomicCheckpointIO
from stoker.cli.checkpoints import Checkpoints
from stoker.cli.components import Config, build_data, build_model
from stoker.cli.determinism import SeedEachStep, SumGradientsInAnyOrder
from stoker.cli.failures import FailureWatch
from stoker.cli.hardware import Hardware
from stoker.cli.loggers import finishing_logs, quieten_logs
from stoker.cli.results import Metrics
from stoker.cli.steps import check_steps, missing_steps
from stoker.cli.trainer import build_trainer, chosen_callbacks
from stoker.detection import Detections, Found
from stoker.errors import ConfigError, printable
from stoker.lightning_internals import check_parts
from stoker.models import Classifier
from stoker.models.base import StokerModule, from_all_ranks
from stoker.storage import remove_drafts, replacing
from stoker.tools.mistakes import Mistakes
from stoker.tools.saved_runs import RecordRun, SavedRun

log = logging.getLogger(__name__)


def run_job(config: Config, hardware: Hardware, folder: Path, watch: FailureWatch) -> Metrics:
    started = time.monotonic()
    quieten_logs()
    mode = checks.choice("mode", config["mode"], ("fit", "validate", "test", "predict"))
    job = _Job(config, hardware, folder, watch)
    with finishing_logs(job.trainer), warnings.catch_warnings():
        if getattr(job.model, "freeze_backbone", False):
            warnings.filterwarnings("ignore", message=r"Found \d+ module")  # in eval mode, as they should be
        metrics = (
            job.fit() if mode == "fit" else job.predict() if mode == "predict" else job.evaluate(mode, job.ckpt_path)
        )
    if job.trainer.is_global_zero:
        results.report(metrics, folder, f"Finished {mode} in {time.monotonic() - started:.0f} s")
    return metrics


class _Job:
    def __init__(self, config: Config, hardware: Hardware, folder: Path, watch: FailureWatch) -> None:
        seed = seed_everything(checks.integer("seed", config["seed"], 0, 2**32 - 1), verbose=False)
        is_fitting, metric = config["mode"] == "fit", str(config["metric"] or "")
        monitor = metric if is_fitting and metric and not metric.startswith("test/") else None
        direction = None if metric.startswith("test/") else config["metric_direction"]
        self.files, saving = AtomicCheckpointIO.for_config(config), config["checkpoint"]
        self.checkpoints = Checkpoints(self.files, monitor, direction, saving["every_minutes"], saving["every_n_steps"])
        callbacks = [watch, SeedEachStep(seed), SumGradientsInAnyOrder(), RecordRun(), self.checkpoints]
        if config["data_wait"]:
            callbacks.append(checks.settings("data_wait", config["data_wait"], DataWait))
        self.trainer = build_trainer(config, hardware, folder, callbacks)
        check_parts(self.trainer)
        self.trainer.strategy.setup_environment()  # connects the ranks, so that all can take rank 0's folder
        watch.start(self.trainer)
        self.folder = self.trainer.strategy.broadcast(folder)
        self.checkpoints.folder = str(self.files.location(saving["folder"] or self.folder / "checkpoints"))
        self.ckpt_path = self.trainer.strategy.broadcast(self._checkpoint_to_load(config))
        saved = None if is_fitting or self.ckpt_path is None else SavedRun(self.files.load_checkpoint(self.ckpt_path))
        if (
            saved
            and saved.precision not in (None, self.trainer.precision)
            and "trainer.precision" not in config["typed"]
        ):
            config = config | {"trainer": config["trainer"] | {"precision": saved.precision}}
            self.trainer = build_trainer(config, hardware, folder, callbacks)
        self.data = build_data(config, saved)
        self.checkpoints.default_metric = default = self.data.contents.task.default_metric
        if (optimised := config.get("sweeper_direction")) and not metric:
            metric = default
            if results.direction(default, None) != optimised:
                raise ConfigError(
                    f"The sweeper is set to {optimised}, which is wrong for {default}. Set metric={default}."
                )
        self.checkpoints.has_validation = "val" in self.data.split_names
        if metric.startswith("val") and is_fitting and not self.checkpoints.has_validation:
            raise ConfigError(f"metric={metric} needs a validation set. Set data.val_size.")
        self.model = build_model(config, self.data, saved, resumes=self.ckpt_path is not None)
        check_steps(self.model, config["mode"])
        if is_fitting and missing_steps(self.model, "validate"):
            if metric.startswith("val"):
                check_steps(self.model, "validate")
            self.checkpoints.has_validation = False
            self.trainer.limit_val_batches = 0
        has_default = self.checkpoints.has_validation and isinstance(self.model, StokerModule)
        if is_fitting:
            self.callbacks[:0] = chosen_callbacks(config, monitor or (default if has_default else None))
        log.info("%s", self._introduction(config["mode"], hardware))

    @property
    def callbacks(self) -> list[Callback]:
        return self.trainer.callbacks  # type: ignore[attr-defined]

    def _introduction(self, mode: str, hardware: Hardware) -> str:
        """The model and the device. The DataModule says what it has found when it is set up."""
        name = type(self.model).__name__
        if network := self.model.hparams.get("name") or self.model.hparams.get("backbone"):
            name += f" ({printable(str(network))})"
        parameters = sum(parameter.numel() for parameter in self.model.parameters())
        ranks = self.trainer.world_size
        devices = hardware.accelerator if ranks == 1 else f"{ranks} x {hardware.accelerator}"
        weights = f", from {printable(str(self.ckpt_path))}" if self.ckpt_path else ""
        return f"{mode}: {name} with {parameters:,} parameters, on {devices} in {self.trainer.precision}{weights}"

    def fit(self) -> Metrics:
        """The scores are those of the best checkpoint on the validation set, or of the last weights without one."""
        data, checkpoints = self.data, self.checkpoints
        resumes_here = self.ckpt_path is not None and checkpoints.holds(self.ckpt_path)
        if self.trainer.is_global_zero:
            for path in map(self.files.location, (checkpoints.last_path, checkpoints.best_path)):
                if isinstance(path, Path):
                    remove_drafts(path)
            if not resumes_here:
                results.set_aside(self.folder, results.results_in(self.folder))
                checkpoints.set_aside()
        if not {"val", "test"} & set(data.split_names):
            log.warning("There is no validation or test split, so the run will have no score. Set data.val_size.")
        tests = data.tests_after_fit and not missing_steps(self.model, "test")
        if data.tests_after_fit and not tests:
            log.warning("%s has no test_step, so the test split will not be scored.", type(self.model).__name__)
        if tests:
            data.test_dataloader()  # a test set that the ranks cannot share is refused now, not after training
        self.trainer.fit(self.model, datamodule=data, ckpt_path=self.ckpt_path)
        # The average is in the model and its checkpoints by now.
        self.callbacks[:] = [each for each in self.callbacks if not isinstance(each, WeightAveraging)]
        searched = "arch" in data.split_names  # a search's result is its last cell, so that is what is scored
        best = None if checkpoints.best_score is None or searched else checkpoints.best_path
        metrics = self.evaluate("validate", best) if checkpoints.has_validation else {}
        if checkpoints.monitor and checkpoints.best_score is not None:
            metrics.setdefault(checkpoints.monitor, checkpoints.best_score)  # one that is logged in training
        return metrics | (self.evaluate("test", best) if tests else {})

    def evaluate(self, mode: str, ckpt_path: str | None) -> Metrics:
        self.callbacks.append(mistakes := Mistakes(self.data, self.folder))
        scores = getattr(self.trainer, mode)(self.model, datamodule=self.data, ckpt_path=ckpt_path, verbose=False)
        self.callbacks.remove(mistakes)
        metrics = {name: value for of_loader in scores for name, value in of_loader.items()}
        if isinstance(self.model, Classifier):
            for split in {name.partition("/")[0] for name in metrics} & {"val", "test"}:
                metrics |= self.model.scores_by_class(split, self.data.class_names)
        return metrics

    def predict(self) -> Metrics:
        own: Any = self.trainer.predict(self.model, datamodule=self.data, ckpt_path=self.ckpt_path)
        if not all((isinstance(each, dict) and "id" in each) or isinstance(each, Found | Detections) for each in own):
            self._save_outputs(own)
            return {}
        batches = from_all_ranks(own, self.trainer)
        if self.trainer.is_global_zero:
            contents = self.data.contents
            split = contents.samples(self.data.predict_split)
            names = contents.class_names or [str(label) for label in range(self.model.hparams.get("num_classes", 0))]
            contents.task.write_predictions(self.folder, batches, split, names, contents.dataset)
        return {}

    def _save_outputs(self, outputs: list[Any]) -> None:
        """Nothing is known of what a user's own `predict_step` gives, so that is saved with each batch's files."""
        loader: Any = self.trainer.predict_dataloaders
        store = self.data.contents.samples(self.data.predict_split).store
        own = [
            {"files": list(map(store.name, ids.tolist())), "outputs": each}
            for ids, each in zip(loader.stream.plain.batch_ids(), outputs, strict=False)
        ]
        batches = from_all_ranks(own, self.trainer)
        if self.trainer.is_global_zero:
            with replacing(self.folder / "predictions.pt") as draft:
                torch.save(batches, draft)

    def _checkpoint_to_load(self, config: Config) -> str | None:
        wanted, fitting = config["ckpt_path"], config["mode"] == "fit"
        if wanted == "auto" or (fitting and cluster.was_requeued()):
            own = [self.checkpoints.last_path] if fitting else [self.checkpoints.best_path, self.checkpoints.last_path]
            wanted = next((path for path in own if self.files.exists(path)), None if wanted == "auto" else wanted)
            log.info(f"Loading {wanted}" if wanted else f"There is no checkpoint in {self.checkpoints.folder} yet.")
        return None if wanted is None else self.files.existing("ckpt_path", wanted)
