import logging
import os
import shutil
import sys
import tempfile
import warnings

import pytest
from hypothesis import settings

from scenes import write_coco
from support import REPOSITORY, write_cifar

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(trylast=True)  # after pytest's own cache is set up
def pytest_configure(config):
    if hasattr(config, "workerinput"):
        return  # a worker of xdist has the environment below already
    # Before anything imports the kernels, so that they and every subprocess share one throwaway cache.
    scratch = tempfile.mkdtemp(prefix="stoker-tests-")
    config.add_cleanup(lambda: shutil.rmtree(scratch))
    os.environ["STOKER_CACHE"] = f"{scratch}/cache"
    if hasattr(config, "cache"):  # kernels are kept between runs, under the hash of their sources
        os.mkdir(f"{scratch}/cache")  # noqa: PTH102
        os.symlink(config.cache.mkdir("kernels"), f"{scratch}/cache/kernels")  # noqa: PTH211
    os.environ["STOKER_DATA"] = f"{scratch}/data"
    os.environ["PYTHONPATH"] = str(REPOSITORY / "tests")
    if config.getoption("numprocesses"):
        os.environ["OMP_NUM_THREADS"] = "1"  # or the workers' thread teams would spin against each other
    for name in [name for name in os.environ if name.startswith(("SLURM_", "PL_", "HYDRA_"))]:
        del os.environ[name]


@pytest.fixture(autouse=True)
def _restore_environment():
    """Lightning and Hydra leave variables behind."""
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(scope="session")
def cifar(tmp_path_factory):
    """100 train and 23 test images of noise in CIFAR-10's python format. Not to be changed."""
    return write_cifar(tmp_path_factory.mktemp("cifar"))


@pytest.fixture
def stoker(cifar, tmp_path, monkeypatch):
    """Runs the command in this process, to spare each test the imports. Returns the folder of its last job."""
    from stoker.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("STOKER_DATA", str(cifar.root))
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)

    def run(*arguments):
        words = list(map(str, arguments))
        if not any(word.startswith("strategy=") for word in words):
            words.append("strategy=cpu")  # other devices would not give equal bits
        monkeypatch.setattr(sys, "argv", ["stoker", *words])
        with warnings.catch_warnings():
            main()
        return max(tmp_path.rglob(".hydra"), key=lambda path: path.stat().st_mtime_ns, default=tmp_path).parent

    return run


@pytest.fixture(scope="session")
def coco(tmp_path_factory):
    """12 train and 7 val scenes in COCO 2017's layout. Not to be changed."""
    return write_coco(tmp_path_factory.mktemp("coco"))
