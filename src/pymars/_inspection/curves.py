"""One input's main effect at some values, as a table."""

from typing import Any

import numpy as np
import pandas as pd

from pymars._data.frames import to_series
from pymars._data.inputs import encode, warn_of_surprises
from pymars._inspection.parts import table_with
from pymars._inspection.segments import as_dates, knots_of
from pymars._inspection.views import View
from pymars._model.equation import Equation
from pymars._model.model import Model
from pymars._numeric.arrays import Floats

_POINTS = 101


def usual_values(model: Equation, variable: int) -> pd.Series:
    """Every level, or an even grid over the training range with the knots; and any gap."""
    column = model.columns[variable]
    if column.withheld:
        return pd.Series([None], dtype=object)
    if column.is_categorical:
        return pd.Series(column.levels if column.has_gaps else column.levels[:-1], dtype=object)
    if column.kind == "boolean":
        return pd.Series([False, True, *[None] * column.has_gaps])
    grid = np.union1d(np.linspace(column.low, column.high, _POINTS), knots_of(model, variable))
    if column.kind != "date":
        return pd.Series(np.append(grid, [np.nan] * column.has_gaps))
    return pd.Series(as_dates([*grid, np.nan] if column.has_gaps else grid, column))


def read_values(model: Equation, variable: int, values: Any) -> pd.Series:
    if values is None:
        return usual_values(model, variable)
    if np.ndim(values) > 1 or not np.size(values):
        raise ValueError("values must be one value or a list of them.")
    return pd.Series(to_series(values)).reset_index(drop=True)


def table_along(equation: Equation, variable: int, values: pd.Series, warn: bool) -> Floats:
    """An encoded table with these values of one input."""
    cells, column = values.to_frame(), equation.columns[variable]
    encoded = encode(cells, [column])
    if warn:
        warn_of_surprises(cells, encoded, [column], [0])
    return table_with(equation, {variable: encoded[:, 0]})


def curve_frame(model: Model, values: pd.Series, **curves: Floats) -> pd.DataFrame:
    """A row for each value and, if there are several, each output."""
    names = model.output_names
    frame = pd.DataFrame({"value": values.repeat(len(names)).reset_index(drop=True)})
    if model.response.is_matrix:
        frame["output"] = names * len(values)
    return frame.assign(**{name: curve.ravel() for name, curve in curves.items()})


def read_along(model: Model, view: View, values: Any) -> tuple[pd.Series, Floats]:
    """The values that the user gave, or the usual ones, and an encoded table with them."""
    seen = view.of(model)
    cells = read_values(seen, view.variable, values)
    return cells, table_along(seen, view.variable, cells, warn=view.variable in model.used)
