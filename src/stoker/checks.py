"""Argument checks. Each returns the value in its plain type, or raises a ConfigError that names the key."""

import inspect
import math
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

from stoker.errors import ConfigError, did_you_mean

T = TypeVar("T")

MAX_SIDE = 16_384


def integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ConfigError(f"{name} must be a whole number {_span(low, high)}, not {value!r}.")
    return int(value)


def optional_integer(name: str, value: Any, low: int, high: float = math.inf) -> int | None:
    return None if value is None else integer(name, value, low, high)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not (math.isfinite(value) and low <= float(value) <= high)
    ):
        raise ConfigError(f"{name} must be a number {_span(low, high)}, not {value!r}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{name} must be true or false, not {value!r}.")
    return value


def flags(owner: object, *names: str) -> None:
    """Check that these attributes are true or false."""
    for name in names:
        flag(name, vars(owner)[name])


def choice(name: str, value: T, options: Collection[Any]) -> T:
    if value not in list(options):
        raise ConfigError(f"{name} must be one of {', '.join(map(str, options))}; not {value!r}.")
    return value


def several(name: str, value: Any, count: int) -> list[Any]:
    """`count` values, given as that many or as one that stands for all."""
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value] * count
    if len(values) != count:
        raise ConfigError(f"{name} must be one value or a list of {count}, not {value!r}.")
    return values


def interval(name: str, value: Any, low: float, high: float) -> tuple[float, float]:
    first, last = (number(name, end, low, high) for end in several(name, value, 2))
    if first > last:
        raise ConfigError(f"{name} must give its lower end first, not {value!r}.")
    return first, last


def settings(name: str, value: Any, kind: type[T]) -> T:
    """An object of this kind, given as one or as a mapping of its arguments."""
    if isinstance(value, kind):
        return value
    signature = inspect.signature(kind)
    try:
        signature.bind(**value)
    except TypeError:
        known = ", ".join(signature.parameters)
        raise ConfigError(f"{name} takes a {kind.__name__} or a mapping with {known}; not {value!r}.") from None
    return kind(**value)


def no_others(unknown: Mapping[str, Any], owner: str, *kinds: type) -> None:
    """Refuse the arguments that a constructor has left over. `kinds` and their bases have those that it takes."""
    for name in unknown:
        raise ConfigError(f"{owner} has no option {name}.{did_you_mean(name, arguments_of(*kinds))}")


def arguments_of(*kinds: type) -> set[str]:
    """The names of the arguments that the constructors of these classes and of their bases take."""
    constructors = (vars(base)["__init__"] for kind in kinds for base in kind.__mro__[:-1] if "__init__" in vars(base))
    parameters = (each for constructor in constructors for each in inspect.signature(constructor).parameters.values())
    return {each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)} - {"self"}


def image_size(name: str, value: Any) -> tuple[int, int]:
    """A height and width. One number is a square's side."""
    height, width = (integer(name, side, 1, MAX_SIDE) for side in several(name, value, 2))
    return height, width


def colour(name: str, value: Any) -> tuple[int, ...]:
    """Red, green and blue in 0-255. One number is a grey."""
    return tuple(integer(name, level, 0, 255) for level in several(name, value, 3))


def _span(low: float, high: float) -> str:
    if high < math.inf:
        return f"from {low} to {high}"
    return f"of at least {low}" if low > -math.inf else "that is finite"
