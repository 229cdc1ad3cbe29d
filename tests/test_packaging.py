import os
import zipfile

from support import REPOSITORY, run_python


def test_the_wheel_from_the_sdist_carries_every_config(tmp_path):
    run_python("-m", "build", "--no-isolation", "--outdir", tmp_path, REPOSITORY)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")

    def configs(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.yaml")}

    assert configs(tmp_path / "site/stoker/conf") == configs(REPOSITORY / "conf")
    program = "import stoker.cli.main as cli; print(cli.__file__); cli.main()"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    result = run_python("-c", program, "train", "aug=cutout", "--cfg", "job", cwd=tmp_path, env=environment)
    assert str(tmp_path / "site") in result.stdout
    assert "stoker.transforms.Cutout" in result.stdout
