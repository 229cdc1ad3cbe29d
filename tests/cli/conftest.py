import logging
import sys
import warnings

import pytest

from stoker.cli.main import main


@pytest.fixture
def stoker(cifar, tmp_path, monkeypatch):
    """Runs the command in this process, to spare each test the imports. Returns the folder of its last job."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STOKER_DATA", str(cifar.root))
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["stoker", *map(str, arguments)])
        with warnings.catch_warnings():
            main()
        return max(tmp_path.rglob(".hydra"), key=lambda path: path.stat().st_mtime_ns).parent

    return run
