"""Multivariate adaptive regression splines: find bends and interactions, and get an equation."""

import importlib
from typing import Any

from pymars import basis, gcv, losses, utils
from pymars._estimators.loading import load
from pymars._estimators.mars import MARS, MARSClassifier
from pymars._estimators.tuned import MARSCV, MARSClassifierCV
from pymars._estimators.variants import BoostedMARS, SparseMARS
from pymars._judging.bands import Bootstrap
from pymars._judging.evaluation import Evaluation, evaluate
from pymars._judging.resampling import bootstrap
from pymars.basis import BasisFunction, HingeFunction

__version__ = "0.1.0"

__all__ = [
    "MARS",
    "MARSCV",
    "BasisFunction",
    "BoostedMARS",
    "Bootstrap",
    "Evaluation",
    "HingeFunction",
    "MARSClassifier",
    "MARSClassifierCV",
    "SparseMARS",
    "basis",
    "bootstrap",
    "evaluate",
    "gcv",
    "load",
    "losses",
    "utils",
]


def __getattr__(name: str) -> Any:
    # These load on first use, to keep Matplotlib and the rest out of a plain import.
    if name in ("compat", "export", "plots"):
        return importlib.import_module(f"pymars.{name}")
    raise AttributeError(f"module 'pymars' has no attribute {name!r}")
