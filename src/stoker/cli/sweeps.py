"""The table that ends a sweep. Each job leaves a record in its folder, so it works with any launcher or sweeper."""

import json
import math
import os
import statistics
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, read_write

from stoker.cli import cluster
from stoker.cli.results import FOR_ONE_CLASS, TASK_SCORES, Metrics, direction
from stoker.errors import StokerError
from stoker.progress import COLUMNS
from stoker.secrets import redacted
from stoker.storage import replacing
from stoker.tables import write_csv

RECORD = "job.json"
RECORD_KEYS = {"job", "settings", "status", "metrics", "started"}

Record = dict[str, Any]


@contextmanager
def recorded(folder: Path, number: int, overrides: Sequence[str]) -> Iterator[Metrics]:
    """Record a job around the block, which fills in the metrics. A job that is killed stays on record as failed."""
    metrics: Metrics = {}
    settings = dict(redacted(override).lstrip("+").partition("=")[::2] for override in overrides)
    record = {"job": number, "settings": settings, "status": "failed", "metrics": metrics, "started": time.time_ns()}

    def save() -> None:
        with replacing(folder / RECORD) as draft:
            draft.write_text(json.dumps(record, indent=2) + "\n")

    save()
    try:
        yield metrics
        record["status"] = "done"
    except Exception as error:
        record["error"] = redacted(str(error) if isinstance(error, StokerError) else traceback.format_exc())
        print(f"Job {number} failed: {record['error']}", file=sys.stderr, flush=True)
        raise
    finally:
        save()


def optimises(hydra_config: Any) -> bool:
    return "direction" in hydra_config.sweeper


def sweeper_direction(hydra_config: Any, config: DictConfig) -> str:
    """In which direction the sweeper is optimising. A job is not told what `SweepWatcher` has set."""
    return typed_direction(hydra_config) or direction(config.metric or "val/acc", config.metric_direction)


def typed_direction(hydra_config: Any) -> str | None:
    """The sweeper's direction, if it is on the command line."""
    typed = dict(override.partition("=")[::2] for override in hydra_config.overrides.hydra)
    return typed.get("hydra.sweeper.direction")


def share_memory(hydra_config: Any) -> None:
    """Tell the loaders how many of a sweep's jobs run on this machine at once."""
    from joblib import cpu_count  # not at the top, for the sake of --help

    from stoker.loading.memory import JOBS_VARIABLE

    if hydra_config.mode == RunMode.MULTIRUN and (jobs := hydra_config.launcher.get("n_jobs")):
        os.environ[JOBS_VARIABLE] = str(jobs if jobs > 0 else max(1, cpu_count() + 1 + jobs))  # -1 is one for each core


class SweepWatcher(Callback):
    """Learns the sweep's folder for the table. Hydra skips `on_multirun_end` when a job has failed."""

    folder: ClassVar[Path | None] = None
    earlier_records: ClassVar[list[Record]] = []  # of other sweeps in that folder

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        if optimises(config.hydra):
            # Optuna's own defaults would minimise accuracy, and stop at the first job that fails.
            given = {override.partition("=")[0] for override in config.hydra.overrides.hydra}
            # A doubt about the direction is the jobs' to raise, as Hydra only warns of a callback's error.
            wanted = {"max_failure_rate": 1.0, "direction": "maximize"}
            with suppress(StokerError):
                wanted["direction"] = direction(config.metric or "val/acc", config.metric_direction)
            for key, value in wanted.items():
                if f"hydra.sweeper.{key}" not in given:
                    with read_write(config.hydra.sweeper):
                        config.hydra.sweeper[key] = value
        if cluster.is_leader():
            SweepWatcher.folder = Path(config.hydra.sweep.dir).absolute()
            SweepWatcher.earlier_records = _records_in(SweepWatcher.folder)


def _records_in(folder: Path) -> list[Record]:
    """Those of this sweep and of any other below the folder. A file of the same name may be someone else's."""
    records = []
    for path in folder.rglob(RECORD):
        with suppress(OSError, ValueError):
            record = json.loads(path.read_bytes())
            if isinstance(record, dict) and record.keys() >= RECORD_KEYS:
                records.append(record)
    return records


@contextmanager
def sweep_summary() -> Iterator[None]:
    """Print and save the table of a sweep that starts in the block, however it ends. A failed job is an error."""
    try:
        yield
    finally:
        folder, SweepWatcher.folder = SweepWatcher.folder, None
        earlier = {record["started"] for record in SweepWatcher.earlier_records}
        records = [record for record in _records_in(folder) if record["started"] not in earlier] if folder else []
        records.sort(key=lambda record: record["job"])
        if folder and records:
            _summarise(folder, records)
        failed, error = [record for record in records if "error" in record], sys.exception()
        # This replaces the first job's own error, or a sweeper's complaint that no job is left, but nothing else.
        explained = error is None or len(failed) == len(records) or any(str(error) in job["error"] for job in failed)
        if failed and explained and not isinstance(error, SystemExit | KeyboardInterrupt):
            first = f"Job {failed[0]['job']}: {failed[0]['error']}"
            raise StokerError(f"{len(failed)} of {len(records)} jobs failed. {first}")


def _summarise(folder: Path, records: list[Record]) -> None:
    all_keys = dict.fromkeys(key for record in records for key in record["settings"])
    keys = [key for key in all_keys if len({record["settings"].get(key) for record in records}) > 1]
    names = sorted({name for record in records for name in record["metrics"] if not FOR_ONE_CLASS.fullmatch(name)})
    names.sort(key=lambda name: name.partition("/")[2] not in TASK_SCORES)
    tables = {"summary.csv": _job_table(records, keys, names)}
    for repeated, file in (("seed", "summary_over_seeds.csv"), ("data.fold", "summary_over_folds.csv")):
        if repeated in keys:
            tables[file] = _spread_table(records, [key for key in keys if key != repeated], names)
    for file, (header, *rows) in tables.items():
        write_csv(folder / file, header, rows)
        cells = [[f"{cell:.4f}" if isinstance(cell, float) else cell for cell in row] for row in rows]
        print(f"\n{_fitted(header, cells)}\nSaved as {folder / file}", flush=True)


def _fitted(header: list[str], cells: list[list[Any]]) -> str:
    """The table without the last of its columns, if those would not fit a line."""
    from tabulate import tabulate  # not at the top, for the sake of --help

    for count in range(len(header), 0, -1):
        text = tabulate([row[:count] for row in cells], header[:count], disable_numparse=True)
        if max(map(len, text.splitlines())) <= COLUMNS:
            break
    return text if count == len(header) else f"{text}\nand {len(header) - count} more columns"


def _job_table(records: list[Record], keys: list[str], names: list[str]) -> list[list[Any]]:
    rows = [
        [record["job"], *map(record["settings"].get, keys), record["status"], *map(record["metrics"].get, names)]
        for record in records
    ]
    return [["job", *keys, "status", *names], *rows]


def _spread_table(records: list[Record], keys: list[str], names: list[str]) -> list[list[Any]]:
    """The mean and sample standard deviation of the jobs that agree in these `keys`."""
    groups = defaultdict(list)
    for record in records:
        groups[tuple(map(record["settings"].get, keys))].append(record)
    table: list[list[Any]] = [
        [*keys, "done", "failed", *(f"{name} {part}" for name in names for part in ("mean", "std"))]
    ]
    for settings, group in groups.items():
        done = [record["metrics"] for record in group if record["status"] == "done"]
        spreads = (_mean_and_std([metrics[name] for metrics in done if name in metrics]) for name in names)
        table.append([*settings, len(done), len(group) - len(done), *(value for pair in spreads for value in pair)])
    return table


def _mean_and_std(values: list[float]) -> tuple[float | None, float | None]:
    has_spread = len(values) > 1 and all(map(math.isfinite, values))
    return statistics.fmean(values) if values else None, statistics.stdev(values) if has_spread else None
