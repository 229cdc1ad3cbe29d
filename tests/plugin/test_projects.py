"""The examples, a user's own Hydra app, and the loggers."""

import sys

import pytest
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stoker import CIFARDataModule
from stoker.transforms import Cutout
from support import REPOSITORY, TINY, TRAIN, run_python, same


@pytest.mark.parametrize(
    "command", ["plain_loop.py", "lightning_project.py", "hydra_app/app.py aug=cutout aug.cutout.length=4"]
)
@pytest.mark.slow
def test_the_examples_learn(command, tmp_path):
    script, *options = command.split()
    assert float(run_python(REPOSITORY / "examples" / script, *options, cwd=tmp_path).stdout.split()[-1]) > 0.5


def test_a_users_own_files_win_and_ours_join_them(cifar, tmp_path):
    files = {
        "config": "defaults: [data: cifar10, aug: cutout, model: timm, _self_]\nhydra: {searchpath: [pkg://stoker.conf]}",
        "model/timm": "mine: 1",
        "data/demo": "mine: 2",
        **{f"data/{name}": "broken: true" for name in ("common", "cifar", "base", "files")},
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.yaml").write_text(text)
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        config, other = (
            compose("config", [f"data.root={cifar.root}"]),
            compose("config", ["data=demo", "+strategy=ddp_cpu"]),
        )
    assert (set(config), config.model, other.data) == ({"data", "aug", "model"}, {"mine": 1}, {"mine": 2})
    assert other.strategy.devices == 2
    assert same(
        instantiate(config.data).train_dataloader(), CIFARDataModule(cifar.root, aug=Cutout()).train_dataloader()
    )


def test_tensorboard(stoker):
    folder = stoker("train", *TINY, "logger=tensorboard", "trainer.log_every_n_steps=1")
    tags = EventAccumulator(str(folder / "tensorboard/version_0")).Reload().Tags()["scalars"]
    assert {"train/loss", "test/acc", "data/wait_share"} <= set(tags)
    assert (folder / "logs/version_0/metrics.csv").exists()


@pytest.mark.slow
def test_wandb_has_a_run_for_each_job_of_a_sweep(stoker, tmp_path, monkeypatch):
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    run_python(TRAIN, "-m", *TINY, "logger=wandb", "logger.offline=true", "seed=0,1", cwd=tmp_path)
    runs = list(tmp_path.glob("multirun/*/*/[01]/wandb/offline-run-*/*.wandb"))
    assert len({run.name for run in runs}) == 2
    assert all(b"test/acc" in run.read_bytes() for run in runs)


def test_a_missing_extra_is_named(stoker, monkeypatch):
    monkeypatch.setattr(sys.modules["lightning.pytorch.loggers.wandb"], "_WANDB_AVAILABLE", False)
    with pytest.raises(SystemExit, match="wandb extra"):
        stoker("train", *TINY, "logger=wandb")
