"""Any classifier from timm."""

import difflib
from collections.abc import Sequence
from typing import Any

import torch

from stoker import checks
from stoker.errors import ConfigError
from stoker.models.classifier import Classifier


class TimmClassifier(Classifier):
    """
    Args:
        name: as `timm.create_model` takes it.
        image_shape: channels, height and width. Models with a fixed input size are built for it.
        arguments: more for `timm.create_model`, such as `drop_rate`.
        training: for `Classifier`.
    """

    def __init__(
        self,
        name: str,
        num_classes: int,
        image_shape: Sequence[int] = (3, 224, 224),
        pretrained: bool = False,
        arguments: dict[str, Any] | None = None,
        **training: Any,
    ) -> None:
        options = {"num_classes": num_classes, "pretrained": checks.flag("pretrained", pretrained), **(arguments or {})}
        super().__init__(_create(str(name), tuple(image_shape), options), **training)
        self.save_hyperparameters()


def _create(name: str, image_shape: tuple[int, ...], options: dict[str, Any]) -> torch.nn.Module:
    import timm  # takes seconds, which runs with other models should not pay

    source, model_name = timm.models.parse_model_name(name)
    if source is None and not timm.is_model(model_name):
        similar = difflib.get_close_matches(model_name, timm.list_models())
        advice = f"Did you mean {' or '.join(similar)}?" if similar else "timm.list_models() lists them."
        raise ConfigError(f"timm has no model named {name!r}. {advice}")
    if source is None and getattr(timm.get_pretrained_cfg(model_name), "fixed_input_size", False):
        options = {"img_size": image_shape[1:], **options}
    network = timm.create_model(name, **options)
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, *image_shape))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise ConfigError(
            f"{name} cannot take images of {image_shape[1]} x {image_shape[2]} pixels ({error}). Choose another model."
        ) from error
    return network.train()
