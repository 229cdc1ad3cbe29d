"""Read pickles of plain values and arrays without calling anything that the file names."""

import codecs
import pickle
from pathlib import Path
from typing import Any, ClassVar

import numpy as np


class _Dtype:
    """Stands in for numpy.dtype, whose own state could declare that raw bytes are object pointers."""

    def __init__(self, code: str | bytes, *_flags: Any) -> None:
        self.dtype = np.dtype(_text(code))
        if self.dtype.kind not in "biufSU":
            raise pickle.UnpicklingError(f"it holds an array of {self.dtype}, and only numbers and text are read")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if self.dtype.kind in "SU":
            self.dtype = np.dtype((self.dtype.type, state[5] // np.dtype((self.dtype.type, 1)).itemsize))
        self.dtype = self.dtype.newbyteorder(_text(state[1]))


class _Array:
    """Stands in for numpy.ndarray while its parts arrive."""

    values: np.ndarray

    def __init__(self, *_placeholder: Any) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, buffer = state
        self.values = _from_buffer(buffer, dtype, shape, "F" if fortran else "C")


def _from_buffer(buffer: bytes, dtype: _Dtype, shape: tuple[int, ...] = (), order: Any = "C") -> np.ndarray:
    return np.frombuffer(buffer, dtype.dtype).reshape(shape, order=order)


class _ArrayUnpickler(pickle.Unpickler):
    STAND_INS: ClassVar[dict[str, Any]] = {
        "numpy.dtype": _Dtype,
        "numpy.ndarray": _Array,
        "numpy.core.multiarray._reconstruct": _Array,
        "numpy.core.multiarray.scalar": lambda dtype, buffer: _from_buffer(buffer, dtype).item(),
        "numpy.core.numeric._frombuffer": lambda *parts: _from_buffer(*parts),
        "_codecs.encode": lambda text, _encoding: codecs.encode(text, "latin1"),  # bytes, under protocol 2
    }

    def find_class(self, module: str, name: str) -> Any:
        stand_in = self.STAND_INS.get(f"{module.replace('._core', '.core')}.{name}")
        if stand_in is None:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only arrays are read")
        return stand_in


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _plain(value: Any) -> Any:
    if isinstance(value, _Array):
        value = value.values
    if isinstance(value, np.ndarray) and value.dtype.kind in "SU":
        value = value.tolist()
    return [_text(item) for item in value] if isinstance(value, list | tuple) else _text(value)


def load_record(path: Path) -> dict[str, Any]:
    """A pickled dict from Python 2 or 3, with its text as str. A file that is anything else raises ValueError."""
    with path.open("rb") as file:
        try:
            return {_text(key): _plain(value) for key, value in _ArrayUnpickler(file, encoding="bytes").load().items()}
        except Exception as error:  # pickle documents no limit to what damaged input can raise
            raise ValueError(str(error) or type(error).__name__) from error
