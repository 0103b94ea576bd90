"""A fitted model as plain data, and back.

A record becomes a dict of its annotated fields, so the records themselves define the format. Arrays
stay arrays, and custom factors stay objects: pickle takes both, and JSON refuses the second.
"""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, ClassVar, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from pymars._data.levels import Level
from pymars._model import curves, jumps, withholding  # noqa: F401 (their factors join KINDS)
from pymars._model.factors import KINDS, Factor, is_custom
from pymars._model.links import LINKS, Link
from pymars._model.ordinal import Ordinal
from pymars._model.responses import Classes, Quantiles, Response
from pymars._model.survival import Survival
from pymars._model.terms import BasisFunction
from pymars._storage.values import decode

_RESPONSES = {kind.kind: kind for kind in (Response, Quantiles, Classes, Ordinal, Survival)}


def pack(value: Any, fields_of: Callable[[Any], Mapping[str, Any]] | None = None) -> Any:
    """`fields_of` gives a dataclass's fields, where they are not those of its class."""
    match value:
        case np.generic():
            return value.item()
        case Link():
            return value.name
        case BasisFunction():
            return [*map(pack, value.hinges)]
        case Factor():
            return value if is_custom(value) else {"kind": value._kind, **pack(_fields(value))}
        case Response() if not fields_of:
            return {"kind": value.kind, **pack(_fields(value))}
        case _ if is_dataclass(value) or hasattr(value, "_fields"):
            attributes = fields_of(value) if fields_of and is_dataclass(value) else _fields(value)
            return pack(attributes, fields_of)
        case tuple() | list():
            return [pack(item, fields_of) for item in value]
        case dict():
            return {name: pack(item, fields_of) for name, item in value.items()}
    return value


def unpack(data: Any, hint: Any, place: str) -> Any:
    """The value of a type, or a ValueError that names the place where the data is not one."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any or hint == Level:
        return _leaf(decode(data) if isinstance(data, dict) else data, hint, place)
    if origin is Annotated:
        return unpack(decode(data) if _is_json(data) else data, arguments[0], place)
    if origin in (Union, UnionType):
        if data is None and type(None) in arguments:
            return None
        options = [kind for kind in arguments if kind is not type(None)]
        return data if type(data) is int and int in options else unpack(data, options[-1], place)
    if origin in (tuple, list):
        items = _leaf(data, list, place)
        if origin is tuple and arguments[-1] is not ... and len(items) != len(arguments):
            raise ValueError(f"{place} should have {len(arguments)} items")
        return origin(unpack(item, arguments[0], f"{place}[{k}]") for k, item in enumerate(items))
    if origin is dict:
        items = _leaf(data, dict, place)
        return {name: unpack(item, arguments[1], f"{place}.{name}") for name, item in items.items()}
    if origin is np.ndarray:
        return data if isinstance(data, np.ndarray) else _array(data, place)
    if hint is Link:
        return _named(LINKS, data, place)
    if hint is BasisFunction:
        return BasisFunction(unpack(data, list[Factor], place))
    if hint is Factor:
        return data if isinstance(data, Factor) else _factor(_leaf(data, dict, place), place)
    if hint is Response:
        fields = dict(_leaf(data, dict, place))
        kind = _named(_RESPONSES, fields.pop("kind", None), place)
        return kind(**_record(fields, kind, place))
    if is_dataclass(hint) or hasattr(hint, "_fields"):
        return hint(**_record(data, hint, place))
    return _leaf(data, hint, place)


@cache
def _hints(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind, include_extras=True).items()
    return {name: hint for name, hint in hints if ClassVar not in (hint, get_origin(hint))}


def _fields(record: Any) -> dict[str, Any]:
    kind: Any = type(record)
    return {name: getattr(record, name) for name in _hints(kind)}


def _record(data: Any, kind: Any, place: str) -> dict[str, Any]:
    fields, hints = _leaf(data, dict, place), _hints(kind)
    for name in sorted(fields.keys() ^ hints.keys()):
        raise ValueError(f"{'unknown' if name in fields else 'missing'} field {place}.{name}")
    return {name: unpack(fields[name], hint, f"{place}.{name}") for name, hint in hints.items()}


def _factor(data: dict[str, Any], place: str) -> Factor:
    fields = dict(data)
    kind = _named(KINDS, fields.pop("kind", None), place)
    factor: Factor = object.__new__(kind)
    vars(factor).update(_record(fields, kind, place))
    return factor


def _named(choices: Mapping[str, Any], name: Any, place: str) -> Any:
    if not (isinstance(name, str) and name in choices):
        raise ValueError(f"{place} should be one of {list(choices)}")
    return choices[name]


def _array(data: Any, place: str) -> Any:
    is_matrix = isinstance(data, list) and bool(data) and isinstance(data[0], list)
    rows = _leaf(data, list[list[float]] if is_matrix else list[float], place)
    if is_matrix and len(set(map(len, rows))) > 1:
        raise ValueError(f"{place} should have shape, but its rows differ in length")
    return np.array(rows, dtype=np.float64)


def _is_json(data: Any) -> bool:
    return isinstance(data, dict | list)


def _leaf(data: Any, hint: Any, place: str) -> Any:
    try:
        return msgspec.convert(data, hint)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error}, in {place}") from None
