"""The kernels check no bounds in use, so their tests run once more with Numba's checks, and with no wide vectors."""

import os

import pytest

from support import REPOSITORY, run_python

pytestmark = pytest.mark.slow

TESTS = (
    *("formats/test_jpeg_decoder.py", "formats/test_png.py", "packs/test_cutting.py", "detection/test_anchors.py"),
    *("transforms/test_operations.py", "transforms/test_geometry.py", "transforms/test_finishing.py"),
    *("datamodules/test_imagenet.py", "detection/test_box_pipeline.py", "formats/test_snappy.py"),
    *(
        "transforms/test_timm.py",
        "transforms/test_more_operations.py",
        "detection/test_recipes.py",
        "test_segmentation.py",
    ),
)


def test_no_kernel_leaves_its_arrays():
    variables = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    printed = run_python(
        "-m", "pytest", "-q", "-k", "not command_line", *(REPOSITORY / "tests" / name for name in TESTS), env=variables
    ).stdout
    assert " passed" in printed
