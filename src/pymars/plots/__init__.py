"""Draw a fitted model with Matplotlib.

Each function takes a fitted estimator, draws on `ax` or on a new figure, and returns the axes.
`overview` arranges several of them and returns the figure. `lift`, `actual_expected` and `drift`
take the result of `pymars.evaluate`, and `double_lift` and `dislocation` that of `pymars.compare`.
"""

from pymars.plots._comparison import dislocation, double_lift
from pymars.plots._diagnostics import actual_expected, calibration, drift, lift, residuals
from pymars.plots._effects import effect
from pymars.plots._interactions import interaction
from pymars.plots._overview import overview
from pymars.plots._rankings import importances, reasons
from pymars.plots._selection import selection

__all__ = [
    "actual_expected",
    "calibration",
    "dislocation",
    "double_lift",
    "drift",
    "effect",
    "importances",
    "interaction",
    "lift",
    "overview",
    "reasons",
    "residuals",
    "selection",
]
