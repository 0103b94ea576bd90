"""Where pickles find the package's classes, so that the code is free to move.

A class that goes into a pickle today is given a public address. The first release named private
modules, and an import hook sends those that have since moved to their new homes.
"""

import importlib
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TypeVar

# A module that released pickles name, and one that now has its classes.
MOVED = {
    "pymars._estimators.variants": "pymars._estimators.loading",
    "pymars._fitting": "pymars._glm",
    "pymars._fitting.losses": "pymars._glm.losses.custom",
    "pymars._model.columns": "pymars._data.columns",
}

_Class = TypeVar("_Class", bound=type)


def public(module: str) -> Callable[[_Class], _Class]:
    """Give a class its public address.

    The module at that address must be loaded before the class goes to another process. Otherwise
    cloudpickle sends a copy, which is a different class there. So the estimators import such
    classes by their public addresses.
    """

    def readdress(kind: _Class) -> _Class:
        kind.__module__ = module
        return kind

    return readdress


class MovedModules:
    """A finder and loader, for `sys.meta_path`, of the modules in `MOVED`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in MOVED:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's default, an empty module, will do."""

    def exec_module(self, module: ModuleType) -> None:
        home = vars(importlib.import_module(MOVED[module.__name__]))
        vars(module).update({name: kind for name, kind in home.items() if isinstance(kind, type)})
