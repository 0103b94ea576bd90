"""Give a class its public address, so that pickles do not depend on where its code lives.

The module at that address must be loaded before the class goes to another process. Otherwise
cloudpickle sends a copy, which is a different class there. So the estimators import such classes
by their public addresses.
"""

from collections.abc import Callable
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)


def public(module: str) -> Callable[[_Class], _Class]:
    def readdress(kind: _Class) -> _Class:
        kind.__module__ = module
        return kind

    return readdress
