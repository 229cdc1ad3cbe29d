"""Transforms that choose among others."""

import random
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stoker import checks
from stoker.errors import ConfigError
from stoker.kernels.steps import STEP_WIDTH
from stoker.plans import Plan
from stoker.transforms.base import Stage, StepTransform, Traits, Transform, has_steps
from stoker.transforms.draws import Draws
from stoker.transforms.floats import beside
from stoker.transforms.operations import Steps

Option = Transform | Sequence[Transform]
STAGES = (Stage.GEOMETRY, Stage.PIXELS, Stage.ERASE, Stage.MIX)


class RandomChoice(StepTransform):
    """Apply one of several transforms to each image. Among Mixup and CutMix it chooses for each batch.

    Args:
        transforms: all of one stage. A list in place of one of them is applied in turn.
        p: a weight for each. By default they are equally likely.
    """

    def __init__(self, transforms: Sequence[Option], p: Sequence[float] | None = None) -> None:
        name = type(self).__name__
        self.options = [listed(name, option) for option in (transforms if isinstance(transforms, Sequence) else [()])]
        weights = checks.several(f"{name} p", 1 if p is None else p, len(self.options))
        self.p = [checks.number(f"{name} p", weight, 0) for weight in weights]
        stages = {transform.stage for transform in self.all}
        if len(stages) != 1 or not stages <= set(STAGES) or any(each.spans_batch or each.closes for each in self.all):
            raise ConfigError(
                f"{name} takes transforms of one stage: crops and flips, operations on bytes, erasing, or mixing. "
                "Give each stage its own."
            )
        if not sum(self.p):
            raise ConfigError(f"{name} needs a weight above 0 in p.")
        self.stage = stages.pop()
        self.has_steps = all(map(has_steps, self.all))
        self.holds_gil = any(each.holds_gil for each in self.all)
        self.selects, self.resizes, self.crops, self.varies_size = (
            any(getattr(each, flag) for each in self.all) for flag in ("selects", "resizes", "crops", "varies_size")
        )

    @property
    def all(self) -> list[Any]:
        """The transforms of all options."""
        return [transform for option in self.options for transform in option]

    @property
    def size(self) -> tuple[int, int] | None:
        """That which every option of a choice among crops gives its images, if each does."""
        sizes = [next(filter(None, (each.size for each in reversed(option))), None) for option in self.options]
        return sizes[0] if all(sizes) else None

    @property
    def moves_pixels(self) -> bool:
        return any(each.moves_pixels or (each.changes_targets and not self.has_steps) for each in self.all)

    @property
    def changes_targets(self) -> bool:
        return self.has_steps and any(each.changes_targets for each in self.all)

    def for_dataset(self, traits: Traits) -> Self:
        return self._with(lambda transform: transform.for_dataset(traits))

    def scaled(self, factors: tuple[float, float]) -> Self:
        return self._with(lambda transform: transform.scaled(factors))

    def switched_off(self) -> Self | None:
        return self._with(lambda transform: transform.switched_off()) if self.stage == Stage.MIX else None

    def output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        sizes = set()
        for option in self.options:
            reached = size
            for transform in option:
                reached = transform.output_size(reached)
            sizes.add(reached)
        if self.varies_size:
            return max(sizes)
        if len(sizes) > 1 or (self.stage == Stage.PIXELS and (size not in sizes or self._any_gives_floats)):
            raise ConfigError(f"{self!r} would leave images of different sizes or types. Make its options agree.")
        return sizes.pop()

    @property
    def _any_gives_floats(self) -> bool:
        return any(each.gives_floats for each in self.all)

    def place(self, plan: Plan, draws: Draws) -> None:
        chosen = self._chosen(draws)
        plans = [plan.take(np.arange(len(draws))) for _ in self.options]
        for number, name, transform in self._numbered():
            transform.place(plans[number], draws.of_part(name))
        for number, own in enumerate(plans):
            plan.adopt(own, chosen == number)

    def steps(self, draws: Draws, size: tuple[int, int]) -> Steps:
        chosen, parts = self._chosen(draws), [np.empty((len(draws), 0, STEP_WIDTH))]
        for number, name, transform in self._numbered():
            parts.append(transform.steps(draws.of_part(name), size) * (chosen == number)[:, None, None])
        return np.concatenate(parts, 1)

    def apply(self, images: Any, draws: Draws) -> Any:
        if self.has_steps:
            return super().apply(images, draws)
        chosen = self._chosen(draws)
        for number, name, transform in self._numbered():
            if len(rows := np.flatnonzero(chosen == number)):
                index = beside(images, rows) if isinstance(images, Tensor) else rows
                images[index] = transform.apply(images[index], draws.of_part(name, rows))
        return images

    def drawn_by(self, generator: random.Random) -> list[Any]:
        """The option that a whole batch gets."""
        return generator.choices(self.options, self.p)[0]

    def _chosen(self, draws: Draws) -> NDArray[np.int64]:
        return np.cumsum(self.p)[:-1].searchsorted(draws.uniform(0, sum(self.p)), "right")

    def _numbered(self) -> Iterator[tuple[int, str, Any]]:
        """Each transform, with the number of its option and a name for its draws."""
        for number, option in enumerate(self.options):
            yield from ((number, f"{number}/{place}", transform) for place, transform in enumerate(option))

    def _with(self, change: Callable[[Any], Any]) -> Self:
        other = copy(self)
        other.options = [list(map(change, option)) for option in self.options]
        return other


class RandomApply(RandomChoice):
    """Apply a transform, or a list of one stage in turn, to each image with probability `p`."""

    def __init__(self, transforms: Option, p: float = 0.5) -> None:
        p = checks.number("RandomApply p", p, 0, 1)
        super().__init__([transforms, []], [p, 1 - p])


def listed(owner: str, given: Option) -> list[Any]:
    """One transform or several, as a list."""
    transforms = list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    for transform in transforms:
        if not (isinstance(transform, Transform) and hasattr(transform, "stage")):
            raise ConfigError(f"{owner} takes transforms from stoker.transforms, not {transform!r}.")
    return transforms
