"""SSD's geometry, which chooses the part of an image that the resize then takes."""

from collections.abc import Sequence

import numpy as np

from stoker import checks
from stoker.errors import ConfigError
from stoker.kernels.boxes import draw_ssd_crops
from stoker.plans import Plan
from stoker.transforms.base import GeometryTransform
from stoker.transforms.draws import Draws

THRESHOLDS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)


class SSDCrop(GeometryTransform):
    """Leave an image whole, or cut 0.3 to 1 of each side so that its boxes reach a randomly chosen IoU with the crop.

    Args:
        rule: under `mlperf` every box must reach it, and each failure draws a new IoU. Under `torchvision`, which is
            the SSD paper's, one box must, and each IoU gets 40 trials.
        p: the probability that an image goes through that at all.
    """

    selects = True

    def __init__(self, rule: str = "mlperf", p: float = 1.0) -> None:
        self.p = checks.number("SSDCrop p", p, 0, 1)
        self.rule = checks.choice("SSDCrop rule", rule, ("mlperf", "torchvision"))

    def place(self, plan: Plan, draws: Draws) -> None:
        if plan.guides is None:
            raise ConfigError("SSDCrop needs a dataset with boxes. Use RandomResizedCrop.")
        keys, regions = draws.integers(2**53).astype(np.uint64), plan.windows
        draw_ssd_crops(
            keys, plan.guides.corners, plan.guides.starts, np.array(THRESHOLDS), self.rule == "mlperf", regions
        )
        regions = np.where(draws.chance(self.p, count=1), regions, plan.windows)
        plan.top, plan.left, plan.height, plan.width = regions.T.copy()
        plan.crops_by_centre = True


class ZoomOut(GeometryTransform):
    """Put an image somewhere on a larger canvas, as torchvision's `RandomZoomOut` does.

    Args:
        side_range: the range of the canvas's sides over the image's.
        fill: its colour in 0-255. The default is ImageNet's mean.
        p: the probability that an image gets one.
    """

    selects = True

    def __init__(
        self, side_range: Sequence[float] = (1.0, 4.0), fill: int | Sequence[int] = (123, 117, 104), p: float = 0.5
    ) -> None:
        self.side_range = checks.interval("ZoomOut side_range", side_range, 1, 8)
        self.fill = checks.colour("ZoomOut fill", fill)
        self.p = checks.number("ZoomOut p", p, 0, 1)

    def place(self, plan: Plan, draws: Draws) -> None:
        zoom = np.where(draws.chance(self.p), draws.uniform(*self.side_range), 1)
        height, width = (plan.height * zoom).astype(np.int64), (plan.width * zoom).astype(np.int64)
        plan.top -= draws.integers(height - plan.height)
        plan.left -= draws.integers(width - plan.width)
        plan.height, plan.width, plan.fills[:] = height, width, self.fill
