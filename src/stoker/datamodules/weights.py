"""How often each train sample is drawn."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stoker import checks
from stoker.datamodules.splits import Split
from stoker.errors import ConfigError

Weights = str | Mapping[Any, float] | ArrayLike | None


def sample_weights(weights: Weights, split: Split, class_names: Sequence[str]) -> NDArray[np.float64] | None:
    """One for each of the split's samples, from `balanced`, weights by class name, or weights by sample id."""
    if weights is None:
        return None
    labels = split.source.labels[split.ids]
    if isinstance(weights, str):
        checks.choice("weights, unless a mapping or an array,", weights, ("balanced",))
        return 1 / np.bincount(labels)[labels]
    if isinstance(weights, Mapping):
        given = {str(name): checks.number(f"The weight of {name}", weight, 0) for name, weight in weights.items()}
        if unknown := given.keys() - set(class_names):
            raise ConfigError(f"weights names {min(unknown)!r}, which is no class. Check its spelling.")
        values = np.array([given.get(name, 1.0) for name in class_names])[labels]
    else:
        values = np.asarray(weights, np.float64)
        if values.shape != (len(split.source),):
            raise ConfigError(
                f"weights needs one number for each of the {len(split.source)} train files, not {values.shape}."
            )
        values = values[split.ids]
    if not (np.isfinite(values).all() and values.min() >= 0 and values.any()):
        raise ConfigError("weights must be finite, at least 0, and not all 0.")
    return values
