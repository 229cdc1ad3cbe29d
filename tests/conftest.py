import os
import shutil
import tempfile

import pytest
from hypothesis import settings
from support import write_cifar

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # Before anything imports the kernels, so that they and every subprocess share one throwaway cache.
    scratch = tempfile.mkdtemp(prefix="stoker-tests-")
    config.add_cleanup(lambda: shutil.rmtree(scratch))
    os.environ["STOKER_CACHE"] = f"{scratch}/cache"
    os.environ["STOKER_DATA"] = f"{scratch}/data"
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
