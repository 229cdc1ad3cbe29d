"""Decide which devices a job runs on, before any rank is started."""

import os
from typing import Any, NamedTuple

from lightning.pytorch.accelerators import AcceleratorRegistry, CUDAAccelerator, MPSAccelerator
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from stoker import checks, launch
from stoker.cli.components import Config
from stoker.errors import ConfigError
from stoker.npu import NPUAccelerator

GPUS = {"cuda": CUDAAccelerator, "mps": MPSAccelerator}
DEVICE_BINDINGS = ("SLURM_GPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_TRES_BIND", "SLURM_GPU_BIND")


class Hardware(NamedTuple):
    """The Trainer's arguments of these names, with nothing left to `auto`."""

    accelerator: str
    strategy: Any
    devices: int | list[int]
    num_nodes: int

    @property
    def ranks_on_node(self) -> int:
        return self.devices if isinstance(self.devices, int) else len(self.devices)

    @property
    def distributed(self) -> bool:
        return self.ranks_on_node * self.num_nodes > 1 or "ddp" in str(self.strategy)


def choose_hardware(config: Config) -> Hardware:
    """Options under `trainer` come first, then the launcher's numbers, then the `strategy` group."""
    given = {key: value for key in Hardware._fields if (value := config["trainer"].get(key)) is not None}
    wanted = {"num_nodes": 1} | config["strategy"] | given
    accelerator = _accelerator(wanted["accelerator"])
    kind = AcceleratorRegistry.get(accelerator)
    launched = _launched_shape(visible_devices=None if accelerator == "cpu" else kind.auto_device_count())
    wanted |= launched | given
    try:
        devices = kind.parse_devices(kind.auto_device_count() if wanted["devices"] == "auto" else wanted["devices"])
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise ConfigError(f"trainer.devices={wanted['devices']} does not suit the {accelerator}: {error}") from error
    if not devices:
        raise ConfigError("trainer.devices must name at least one device.")
    hardware = Hardware(accelerator, wanted["strategy"], devices, checks.integer("num_nodes", wanted["num_nodes"], 1))
    if launched and (hardware.ranks_on_node, hardware.num_nodes) != tuple(launched.values()):
        raise ConfigError(
            f"The launcher started {launched['devices']} ranks on each of {launched['num_nodes']} nodes, which "
            "trainer.devices or trainer.num_nodes contradicts.\nLeave them unset."
        )
    if accelerator == "npu" and hardware.strategy in ("auto", "npu", "ddp", "ddp_npu"):
        return hardware._replace(strategy="ddp_npu" if hardware.distributed else "npu")
    return hardware


def _launched_shape(visible_devices: int | None) -> dict[str, int]:
    """The launcher's numbers as Lightning's `devices` and `num_nodes`, or nothing."""
    found = launch.launch()
    if found is None or not launch.launched():
        return {}
    if launch.launched_by_srun():
        tasks = launch.number_in("SLURM_STEP_NUM_TASKS") or 1
        if visible_devices == 1 and _srun_binds_devices():
            return {"devices": 1, "num_nodes": tasks}
        if tasks != found.ranks_on_node * found.nodes:
            raise ConfigError(
                f"srun has spread {tasks} tasks unevenly over {found.nodes} nodes.\nSet --ntasks-per-node."
            )
    return {"devices": found.ranks_on_node, "num_nodes": found.nodes}


def _srun_binds_devices() -> bool:
    """Whether a task's one device is its own. If the node has just that one, the tasks would have to share it."""
    return launch.number_in("SLURM_GPUS_ON_NODE") != 1 or any(
        "gpu" in f"{name}={os.environ[name]}".lower() for name in DEVICE_BINDINGS if name in os.environ
    )


def _accelerator(name: str) -> str:
    checks.choice("accelerator", name, ["auto", "gpu", *sorted(AcceleratorRegistry.available_accelerators())])
    if name == "auto":
        return next((name for name, kind in {"npu": NPUAccelerator, **GPUS}.items() if kind.is_available()), "cpu")
    if name == "gpu" or name in GPUS:
        found = next((gpu for gpu, kind in GPUS.items() if name in ("gpu", gpu) and kind.is_available()), None)
        if found is None:
            raise ConfigError(
                "No GPU can be used: torch finds none.\nCheck its driver, or use strategy=cpu or ddp_cpu."
            )
        return found
    return name
