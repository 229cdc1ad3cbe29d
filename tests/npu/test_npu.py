"""On the simulated device in `simulator/`."""

import os
from pathlib import Path

import pytest
from torch.utils import backend_registration

from scenes import SSD_TINY
from support import TRAIN, assert_same_weights, metrics_of, run_together

HERE = Path(__file__).parent
# ResNet-9 uses another memory layout on the CPU, and so rounds differently there.
RUN = ("data=cifar10", "data.download=false", "data.val_size=11", "data.batch_size=16", "aug=cutout", "model=timm")
RUN += ("model.name=test_resnet", "model.optimizer=sgd", "trainer.max_epochs=2")
RUN += ("+trainer.callbacks.signal._target_=strangers.Signal",)


@pytest.fixture
def simulated(stoker, tmp_path):
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch cannot register a device from Python")

    def run(*arguments, **variables):
        path = os.pathsep.join([str(HERE / "simulator"), os.environ["PYTHONPATH"]])
        variables |= {"PYTHONPATH": path, "NPU_TRACE": tmp_path / "trace"}
        (status,), output = run_together((arguments, variables), cwd=tmp_path)
        return status, output

    return run


@pytest.mark.parametrize(
    ("strategy", "on_cpu", "events"),
    [
        ("auto", "cpu", {"convolution on npu:0", "seeded"}),
        (
            "ddp_npu",
            "ddp_cpu",
            {"convolution on npu:0", "convolution on npu:1", "hccl rank 0", "hccl rank 1", "seeded"},
        ),
    ],
)
@pytest.mark.slow
def test_a_stopped_and_resumed_run_equals_the_cpus(stoker, simulated, tmp_path, strategy, on_cpu, events):
    command = (TRAIN, *RUN, f"strategy={strategy}", "ckpt_path=auto", "hydra.run.dir=npu")
    status, output = simulated(*command, SIGNAL_AT="SIGTERM 3 0")
    assert status == 143, output
    status, output = simulated(*command)
    assert status == 0, output
    assert set((tmp_path / "trace").read_text().splitlines()) == events
    expected = stoker("train", *RUN, f"strategy={on_cpu}")
    assert_same_weights(tmp_path / "npu", expected)
    assert metrics_of(tmp_path / "npu") == pytest.approx(metrics_of(expected))


@pytest.mark.parametrize("program", ["in_a_project.py", "finishing.py"])
def test_in_a_plain_lightning_project(simulated, cifar, program):
    status, output = simulated(HERE / program, cifar.root)
    assert status == 0, output
    assert "all checked" in output


def test_mixed_precision_from_the_command_line(simulated, tmp_path):
    status, output = simulated(TRAIN, *RUN, "strategy=npu", "trainer.devices=[1]", "trainer.precision=16-mixed")
    assert status == 0, output
    assert "CUDA" not in output
    assert {"scaler", "convolution on npu:1"} <= set((tmp_path / "trace").read_text().splitlines())


@pytest.mark.parametrize("strategy", ["npu", "ddp_npu"])
def test_without_torch_npu_the_error_has_two_lines(stoker, strategy):
    with pytest.raises(SystemExit, match=r"^error: No Ascend NPU.*not installed.\n.*Install[^\n]*$"):
        stoker("train", *RUN, f"strategy={strategy}")


@pytest.mark.slow
def test_detection_fits_and_scores_as_on_the_cpu(stoker, simulated, coco, tmp_path):
    options = (*SSD_TINY, f"data.root={coco.root}", "trainer.max_epochs=3", "model.optimizer=sgd")
    status, output = simulated(TRAIN, *options, "strategy=ddp_npu", "hydra.run.dir=npu")
    assert status == 0, output
    assert "convolution on npu:1" in (tmp_path / "trace").read_text()
    expected = stoker("train", *options, "mode=validate", "ckpt_path=npu/checkpoints/best.ckpt")
    assert metrics_of(tmp_path / "npu") == pytest.approx(metrics_of(expected))
    assert metrics_of(expected)["val/mar100"] > 0


def test_a_cann_that_fails_under_numpy_2_is_named(simulated):
    status, output = simulated(TRAIN, *RUN, "strategy=npu", NPU_CANN="8.2.RC1")
    assert status == 1
    assert "CANN 8.2.RC1 does not work with NumPy 2" in output
