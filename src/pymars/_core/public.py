"""Give a class its public address, so that pickles do not depend on where its code lives."""

from collections.abc import Callable
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)


def public(module: str) -> Callable[[_Class], _Class]:
    def readdress(kind: _Class) -> _Class:
        kind.__module__ = module
        return kind

    return readdress
