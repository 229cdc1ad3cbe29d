"""Build torchvision's models by name."""

from collections.abc import Collection
from types import ModuleType
from typing import Any

from stoker import checks
from stoker.errors import ConfigError, ResumeError, did_you_mean


def create_model(
    name: str, family: ModuleType, pretrained: bool, options: dict[str, Any], others: Collection[str] = ()
) -> Any:
    """One of the models in `family`, whose backbone may be `pretrained`. `others` are further names, for the error."""
    from torchvision import models

    if name not in (known := models.list_models(family)):
        names = [*known, *others]
        raise ConfigError(f"There is no model {name!r}.{did_you_mean(name, names)}\nThere are: {', '.join(names)}.")
    try:
        return models.get_model(
            name, weights_backbone="DEFAULT" if checks.flag("pretrained", pretrained) else None, **options
        )
    except OSError as error:
        raise ConfigError(
            f"torchvision cannot fetch the backbone of {name}: {error}\n"
            "For a machine that is offline, run `stoker prepare` with the same options first."
        ) from error


def checked_arguments(saved: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's arguments, unless those for torchvision could make it fetch weights."""
    extra = saved.get("arguments") or {}
    if not isinstance(extra, dict) or any("weights" in name or "pretrained" in name for name in extra):
        raise ResumeError("The checkpoint's arguments for torchvision may fetch weights.\nPass arguments= again.")
    return saved
