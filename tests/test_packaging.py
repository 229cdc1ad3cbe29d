import os

import pytest

from support import REPOSITORY, run_python


@pytest.mark.slow
def test_the_wheel_from_the_sdist_installs_and_trains(tmp_path):
    run_python("-m", "build", "--no-isolation", "--outdir", tmp_path, REPOSITORY)
    (wheel,), site = tmp_path.glob("*.whl"), tmp_path / "site"
    run_python("-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel)

    def configs(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.yaml")}

    assert configs(site / "stoker/conf") == configs(REPOSITORY / "conf")
    assert (site / "stoker/py.typed").exists()
    options = ("train", "aug=cutout", "model.width=2", "trainer.max_steps=2")
    result = run_python("-v", site / "bin/stoker", *options, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert "test/acc" in result.stdout
    assert str(REPOSITORY / "src/stoker") not in result.stderr


def test_importing_the_package_imports_nothing_heavy():
    run_python("-c", "import stoker, sys; assert not {'torch', 'numpy', 'hydra'} & set(sys.modules)")
