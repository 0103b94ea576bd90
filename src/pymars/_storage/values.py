"""Python values as strict JSON. What JSON lacks becomes an object whose key names the type."""

import math
import re
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pymars._model.factors import HingeFunction

# Plain types only, and no text so wide that a short file could ask for gigabytes.
_DTYPE = re.compile(r"[<>|](O|[biufU]\d{1,4}|[mM]8\[\w+\])")


@dataclass(frozen=True, repr=False)
class Unsaved:
    """Stands in for a function or object that only fitting used, and refuses to be used."""

    name: str

    @classmethod
    def of(cls, value: Any) -> "Unsaved":
        if isinstance(value, Unsaved):
            return value
        named = value if hasattr(value, "__qualname__") else type(value)
        return cls(named.__qualname__)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"This estimator was loaded from a file that holds only the name of {self.name}, so it "
            "cannot be refitted. Supply the original again, with set_params or in a new estimator."
        )

    split = get_n_splits = __call__  # when it stands in for a splitter

    def __repr__(self) -> str:
        return f"<{self.name}, saved by name only: set it again to refit>"


class UnsavableError(ValueError):
    """A value that is code, or that has no form in the file."""

    def __init__(self, value: Any) -> None:
        self.stand_in = Unsaved.of(value)
        super().__init__(f"{self.stand_in.name} has no form in JSON")


def encode(value: Any) -> Any:
    """The value as JSON's own types. NumPy scalars become Python's, and pandas vectors arrays."""
    match value:
        case np.generic() if type(value.item()) is not type(value):
            return encode(value.item())
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case _ if value is None or type(value) in (bool, int, float, str):
            return value
        case list():
            return [*map(encode, value)]
        case tuple():
            return {"tuple": [*map(encode, value)]}
        case Set():
            return {"set": sorted(map(encode, value), key=repr)}
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case Mapping():
            return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
        case np.ndarray() | pd.Index() | pd.Series():
            return _encode_array(np.asarray(value))
        case date():
            return {"datetime" if isinstance(value, datetime) else "date": value.isoformat()}
        case type() if value is HingeFunction:
            return {"class": "HingeFunction"}
    raise UnsavableError(value)


def decode(data: Any) -> Any:
    """The inverse of `encode`. Anything else is a ValueError."""
    try:
        return _decode(data)
    except (TypeError, OverflowError, FloatingPointError) as error:
        raise ValueError(f"{data!r:.60} is not a valid value: {error}") from None


def require_array(items: list[Any], dtype: str) -> None:
    """Raise a ValueError unless an array of this type holds just these items."""
    with suppress(TypeError, OverflowError, FloatingPointError), np.errstate(all="raise"):
        if _DTYPE.fullmatch(dtype) and np.array(items, dtype).tolist() == items:
            return
    raise ValueError(f"{items!r:.60} does not fit the type {dtype}")


def _decode(data: Any) -> Any:
    match data:
        case None | bool() | int() | float() | str():
            return data
        case list():
            return [*map(_decode, data)]
        case {"float": "inf" | "-inf" | "nan" as word}:
            return float(word)
        case {"tuple": list(items)}:
            return tuple(map(_decode, items))
        case {"set": list(items)}:
            return set(map(_decode, items))
        case {"range": [start, stop, step]}:
            return range(start, stop, step)
        case {"dict": list(pairs)}:
            return dict(map(_decode, pairs))
        case {"array": items, "dtype": str(dtype)} if _DTYPE.fullmatch(dtype):
            return _decode_array(items, dtype)
        case {"datetime": str(text)}:
            return datetime.fromisoformat(text)
        case {"date": str(text)}:
            return date.fromisoformat(text)
        case {"class": "HingeFunction"}:
            return HingeFunction
        case {"unsaved": str(name)}:
            return Unsaved(name)
    raise ValueError(f"{data!r:.60} is not a known kind of value")


def _encode_array(array: NDArray[Any]) -> dict[str, Any]:
    if not _DTYPE.fullmatch(array.dtype.str):
        raise UnsavableError(array)
    items = (array.astype(np.int64) if array.dtype.kind in "mM" else array).tolist()
    return {"array": encode(items), "dtype": array.dtype.str}


def _decode_array(items: Any, dtype: str) -> NDArray[Any]:
    with np.errstate(all="raise"):
        array = np.array(_decode(items), dtype=dtype)
    if _encode_array(array)["array"] != items:
        raise ValueError(f"{items!r:.60} does not fit the type {dtype}")
    return array
