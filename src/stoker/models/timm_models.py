"""Any classifier from timm."""

import difflib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch

from stoker import checks
from stoker.errors import ConfigError, ResumeError
from stoker.models.classifier import Classifier


class TimmClassifier(Classifier):
    """A `Classifier` on any of timm's networks.

    Args:
        name: as `timm.create_model` takes it.
        image_shape: channels, height and width. Models with a fixed input size are built for it.
        keep_head: whether a pretrained model keeps its classifier, which must then have `num_classes` outputs.
        freeze_backbone: whether only the classifier is trained. Norm layers then keep their statistics too.
        arguments: more for `timm.create_model`, such as `drop_rate`.
        training: for `Classifier`.
    """

    def __init__(
        self,
        name: str,
        num_classes: int,
        image_shape: Sequence[int] = (3, 224, 224),
        pretrained: bool = False,
        keep_head: bool = False,
        freeze_backbone: bool = False,
        arguments: dict[str, Any] | None = None,
        **training: Any,
    ) -> None:
        options = {"pretrained": checks.flag("pretrained", pretrained), **(arguments or {})}
        if image_shape[0] != 3:
            options["in_chans"] = image_shape[0]  # timm sums a pretrained model's first weights over the colours
        if not (checks.flag("keep_head", keep_head) and pretrained):
            options["num_classes"] = num_classes
        network = create_network(name, tuple(image_shape), options)
        if pretrained and not keep_head:
            network.reset_classifier(num_classes)  # timm keeps a head that happens to have as many classes
        if network.num_classes != num_classes:
            raise ConfigError(
                f"The head of {name} has {network.num_classes} classes, not {num_classes}. Set keep_head=false."
            )
        super().__init__(network, **training)
        self.save_hyperparameters()
        self.input_channels = image_shape[0]
        self.freeze_backbone = checks.flag("freeze_backbone", freeze_backbone)
        if freeze_backbone:
            network.requires_grad_(False)
            heads = network.get_classifier()
            for head in heads if isinstance(heads, tuple) else [heads]:  # distilled models have two
                head.requires_grad_(True)
        self.train()

    @classmethod
    def saved_arguments(cls, checkpoint: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
        saved = super().saved_arguments(checkpoint, given)
        check_is_built_in("name", saved)
        extra = saved.get("arguments") or {}
        if not isinstance(extra, dict) or not all(map(_only_shapes_the_model, extra, extra.values())):
            raise ResumeError("The checkpoint's arguments for timm may name files or URLs.\nPass arguments= again.")
        return saved

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.freeze_backbone:
            self.network.eval()
        return self


def check_is_built_in(key: str, saved: dict[str, Any]) -> None:
    """Refuse a checkpoint's model name that would be looked up on a hub."""
    name = str(saved.get(key, "")).removeprefix("timm/")
    if not name.startswith("local-dir:") and ("/" in name or ":" in name):
        raise ResumeError(f"The checkpoint's model {name!r:.100} would be fetched from a hub.\nPass {key}= again.")


def _only_shapes_the_model(argument: str, value: Any) -> bool:
    """timm also takes arguments that load weights, and backbones by name, which a checkpoint must not choose."""
    if any(word in argument for word in ("pretrained", "path", "dir", "url", "backbone")):
        return False
    values = value if isinstance(value, list) else [value]
    return all(isinstance(each, int | float | None) or str(each).isidentifier() for each in values)


def pretrained_config(name: str) -> dict[str, Any]:
    """timm's record of a model's weights: its input size, crop, statistics and number of classes."""
    import timm

    source, model_name = timm.models.parse_model_name(_timm_name(name))
    with _explained(name):
        if source is None:
            config = timm.get_pretrained_cfg(model_name)
            return config.to_dict() if config else {}
        load = (
            timm.models.load_model_config_from_hf
            if source == "hf-hub"
            else timm.models._hub.load_model_config_from_path
        )
        return load(model_name)[0]


def create_backbone(name: str, pretrained: bool, *, reduction: int) -> Any:
    """A network that gives a list of one feature map: the last with at most this reduction."""

    def choose(reductions: list[int]) -> list[int]:
        return [max((level for level, each in enumerate(reductions) if each <= reduction), default=0)]

    return _features(name, pretrained, choose)


def create_pyramid_backbone(name: str, pretrained: bool, *, finest: int) -> Any:
    """A network that gives a list of its feature maps with at least this reduction."""
    return _features(
        name, pretrained, lambda reductions: [level for level, each in enumerate(reductions) if each >= finest]
    )


def _features(name: str, pretrained: bool, choose: Callable[[list[int]], list[int]]) -> Any:
    import timm

    name = _timm_name(name)
    with _explained(name):
        with torch.device("meta"):
            outline: Any = timm.create_model(name, features_only=True)
        levels = choose(outline.feature_info.reduction())
        return timm.create_model(name, pretrained=pretrained, features_only=True, out_indices=levels)


def _timm_name(name: str) -> str:
    import timm  # takes seconds, which runs with other models should not pay

    name = str(name).removeprefix("timm/")  # as the models are named on their hub
    source, model_name = timm.models.parse_model_name(name if ":" in name or "/" not in name else f"hf-hub:{name}")
    if source is None and not timm.is_model(model_name):
        similar = difflib.get_close_matches(model_name, timm.list_models())
        advice = f"Did you mean {' or '.join(similar)}?" if similar else "timm.list_models() lists them."
        raise ConfigError(f"timm has no model named {name!r}. {advice}")
    return model_name if source is None else f"{source}:{model_name}"


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise ConfigError(
            f"timm cannot load {name}: {str(error).splitlines()[0]}\n"
            "Check its name. For a machine that is offline, run `stoker prepare` with the same options first."
        ) from error


def create_network(name: str, image_shape: tuple[int, ...], options: dict[str, Any]) -> Any:
    """timm's network, once it has taken an image of this shape."""
    import timm

    name = _timm_name(name)
    if pretrained_config(name).get("fixed_input_size"):
        options = {"img_size": image_shape[1:], **options}
    with _explained(name):
        network = timm.create_model(name, **options)
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, *image_shape))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise ConfigError(
            f"{name} cannot take images of {image_shape[1]} x {image_shape[2]} pixels ({error}). Choose another model."
        ) from error
    return network
