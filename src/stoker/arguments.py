"""Constructor arguments as plain values, which a checkpoint can hold and still load with `weights_only`."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import torch

from stoker.errors import ResumeError

CLASS, UNSAVED = "stoker_class", "stoker_unsaved"


class KeepsArguments:
    """Remembers how it was constructed."""

    _may_come_from_checkpoint: ClassVar[bool] = True  # only what reads and writes nothing when it is constructed

    _datasets: ClassVar[tuple[str, ...]] = ()  # the arguments that are not saved, even if they are lists
    _constructor_call: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        made = super().__new__(cls)
        named = {
            name: {UNSAVED: "dataset"} if name in cls._datasets and value is not None else to_plain(value)
            for name, value in kwargs.items()
        }
        made._constructor_call = tuple(map(to_plain, args)), named
        return made

    def _plain_arguments(self) -> dict[str, Any]:
        positional, named = self._constructor_call
        parameters = list(inspect.signature(type(self).__init__).parameters)[1:]
        return dict(zip(parameters, positional, strict=False)) | named


def to_plain(value: Any) -> Any:
    """Arrays and functions become a note that they were not saved."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str | os.PathLike | torch.dtype):
        return str(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, KeepsArguments):
        return {CLASS: _name(type(value)), **value._plain_arguments()}
    if isinstance(value, Mapping):
        return {str(key): to_plain(each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, bytes) and not any(map(_is_array, value[:1])):
        return list(map(to_plain, value))
    return {UNSAVED: type(value).__name__}


def from_plain(key: str, value: Any, *, users_classes: bool = True) -> Any:
    """The argument `key` as it was before `to_plain`.

    It imports nothing, and makes only transforms and the like, so that a checkpoint cannot run code.

    Args:
        users_classes: whether those include transforms of the user's own that have been imported.
    """
    if isinstance(value, list | tuple):
        return [from_plain(key, each, users_classes=users_classes) for each in value]
    if isinstance(value, str | int | float | None):
        return value
    if not isinstance(value, dict) or not all(isinstance(name, str) for name in value):
        raise ResumeError(f"The checkpoint's {key} holds a {type(value).__name__}, which Stoker does not save.")
    if UNSAVED in value:
        raise ResumeError(f"A checkpoint cannot hold the {value[UNSAVED]!s:.60} in {key}.\nPass {key}= again.")
    arguments = {name: from_plain(key, each, users_classes=users_classes) for name, each in value.items()}
    if CLASS not in arguments:
        return arguments
    wanted = str(arguments.pop(CLASS))
    kinds = {_name(kind): kind for kind in _subclasses(KeepsArguments) if kind._may_come_from_checkpoint}
    if wanted not in kinds or not (users_classes or kinds[wanted].__module__.startswith("stoker.")):
        remedy = f"Import it first, or pass {key}= again." if users_classes else f"Pass {key}= again."
        raise ResumeError(f"The checkpoint's {key} needs {wanted!r:.80}.\n{remedy}")
    try:
        return kinds[wanted](**arguments)
    except TypeError as error:
        raise ResumeError(f"The checkpoint's {key} is not valid: {error}.\nPass {key}= again.") from error


def _is_array(value: Any) -> bool:
    return getattr(value, "ndim", 0) > 0


def _name(kind: type) -> str:
    """Stoker's own go by their public names, as their modules may move."""
    return kind.__qualname__ if kind.__module__.startswith("stoker.") else f"{kind.__module__}.{kind.__qualname__}"


def _subclasses(kind: type[KeepsArguments]) -> Iterator[type[KeepsArguments]]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
