"""The rules of docs/architecture.md, and that signatures, configs and the manual agree."""

import ast
import inspect

import pytest
from hydra.utils import get_object
from lightning.pytorch import Trainer

from stoker import StokerError, lightning_internals
from support import REPOSITORY, composed

SOURCE = REPOSITORY / "src/stoker"
UPWARDS = ("kernels", "stores", "images", "targets", "formats", "transforms", "loading", "detection", "tasks")
UPWARDS += ("datamodules", "models", "callbacks", "npu", "tools", "cli")


def imports_of(package):
    nodes = (node for path in (SOURCE / package).rglob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    return {
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }


@pytest.mark.parametrize("package", UPWARDS)
def test_imports_point_down(package):
    barred = [f"stoker.{name}." for name in UPWARDS[UPWARDS.index(package) + 1 :]]
    barred += ["hydra", "omegaconf"] * (package != "cli")
    barred += ["lightning", "stoker.lightning"] * (UPWARDS.index(package) < UPWARDS.index("datamodules"))
    assert not [name for name in imports_of(package) if name.startswith(tuple(barred))]


@pytest.mark.parametrize("name", [path.stem for path in (REPOSITORY / "conf/data").glob("*.yaml")])
def test_a_config_has_a_key_for_each_argument_and_the_manual_names_it(name):
    config = composed(f"data={name}")["data"]
    arguments = set(inspect.signature(get_object(config.pop("_target_"))).parameters)
    assert arguments - {"train", "val", "test"} == set(config) - {"_convert_"}
    manual = "".join(path.read_text() for path in (REPOSITORY / "docs").glob("*.md"))
    assert not [argument for argument in arguments if f"`{argument}" not in manual and f".{argument}" not in manual]


def test_a_lightning_without_a_private_part_is_refused():
    trainer = Trainer(logger=False, accelerator="cpu")
    del trainer.fit_loop._combined_loader_states_to_load
    with pytest.raises(StokerError, match="_combined_loader_states_to_load, which Stoker needs"):
        lightning_internals.check_parts(trainer)
