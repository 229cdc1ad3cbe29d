"""Start a model from another run's weights."""

import logging
from collections.abc import Mapping

from torch import Tensor, nn

from stoker.errors import ResumeError

log = logging.getLogger(__name__)


def take_weights(model: nn.Module, weights: Mapping[str, Tensor], num_classes: int) -> None:
    """Copy all of them, but for a head that was made for another number of classes."""
    own = model.state_dict()
    other = [name for name, value in own.items() if name not in weights or weights[name].shape != value.shape]
    head = [name for name in other if name in weights and own[name].shape[1:] == weights[name].shape[1:]]
    head = [name for name in head if len(own[name]) == num_classes or name.startswith(getattr(model, "class_head", ()))]
    if unfit := [name for name in [*other, *weights.keys() - own.keys()] if name not in head]:
        raise ResumeError(
            f"init_from holds another model: {unfit[0]} and {len(unfit) - 1} more do not fit.\n"
            "Repeat the model options of the run that saved it."
        )
    model.load_state_dict({name: value for name, value in weights.items() if name not in head}, strict=False)
    if head:
        log.info("The number of classes differs, so these start anew: %s", ", ".join(head))
