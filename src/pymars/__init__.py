"""Multivariate adaptive regression splines: find bends and interactions, and get an equation."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from pymars._addresses import MovedModules

if TYPE_CHECKING:
    from pymars import basis, exceptions, gcv, losses, utils
    from pymars._estimators.boosted import BoostedMARS
    from pymars._estimators.comparing import compare
    from pymars._estimators.evaluation import evaluate
    from pymars._estimators.loading import load
    from pymars._estimators.mars import MARS, MARSClassifier
    from pymars._estimators.resampling import bootstrap
    from pymars._estimators.sparse import SparseMARS
    from pymars._estimators.tuned import MARSCV, MARSClassifierCV
    from pymars._inspection.bands import Bootstrap
    from pymars._inspection.comparison import Comparison
    from pymars._inspection.evaluation import Evaluation
    from pymars._report.page import Report, report
    from pymars.basis import BasisFunction, HingeFunction

__version__ = "0.2.0"

sys.meta_path.append(MovedModules())

__all__ = [
    "MARS",
    "MARSCV",
    "BasisFunction",
    "BoostedMARS",
    "Bootstrap",
    "Comparison",
    "Evaluation",
    "HingeFunction",
    "MARSClassifier",
    "MARSClassifierCV",
    "Report",
    "SparseMARS",
    "basis",
    "bootstrap",
    "compare",
    "evaluate",
    "exceptions",
    "gcv",
    "load",
    "losses",
    "report",
    "utils",
]

# Each name loads on first use, so that a program waits only for what it needs.
_MODULES = "basis", "compat", "exceptions", "export", "gcv", "losses", "plots", "utils"
_HOMES = {
    "_estimators.loading": ("load",),
    "_estimators.mars": ("MARS", "MARSClassifier"),
    "_estimators.tuned": ("MARSCV", "MARSClassifierCV"),
    "_estimators.boosted": ("BoostedMARS",),
    "_estimators.sparse": ("SparseMARS",),
    "_inspection.bands": ("Bootstrap",),
    "_inspection.evaluation": ("Evaluation",),
    "_estimators.evaluation": ("evaluate",),
    "_estimators.resampling": ("bootstrap",),
    "_estimators.comparing": ("compare",),
    "_inspection.comparison": ("Comparison",),
    "_report.page": ("Report", "report"),
    "basis": ("BasisFunction", "HingeFunction"),
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"pymars.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"pymars.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'pymars' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
