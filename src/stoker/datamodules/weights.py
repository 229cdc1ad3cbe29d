"""How often each train sample is drawn."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker import checks
from stoker.errors import ConfigError
from stoker.formats.dataset import Split
from stoker.tasks.base import Task

Weights = str | Mapping[Any, float] | ArrayLike | None


def sample_weights(
    weights: Weights, split: Split, task: Task, class_names: Callable[[], Sequence[str]]
) -> NDArray[np.float64] | None:
    """One for each of the split's samples, from `balanced`, weights by class name, or weights by sample id."""
    if weights is None:
        return None
    if isinstance(weights, str | Mapping) and task.why_no_class_weights:
        raise ConfigError(f"weights cannot go by class, as {task.why_no_class_weights}. Give one for each sample.")
    if isinstance(weights, str):
        checks.choice("weights, unless a mapping or an array,", weights, ("balanced",))
        strata = split.target.strata()[split.ids] + 1  # as an image with no class has -1
        return 1 / np.bincount(strata)[strata]
    if isinstance(weights, Mapping):
        given = {str(name): checks.number(f"The weight of {name}", weight, 0) for name, weight in weights.items()}
        if unknown := given.keys() - set(class_names()):
            raise ConfigError(f"weights names {min(unknown)!r}, which is no class. Check its spelling.")
        values = np.array([*(given.get(name, 1.0) for name in class_names()), 1.0])[split.target.strata()[split.ids]]
    else:
        values = np.asarray(weights, np.float64)
        if values.shape != (len(split.store),):
            raise ConfigError(
                f"weights needs one number for each of the {len(split.store)} train files, not {values.shape}."
            )
        values = values[split.ids]
    if not (np.isfinite(values).all() and values.min() >= 0 and values.any()):
        raise ConfigError("weights must be finite, at least 0, and not all 0.")
    return values
