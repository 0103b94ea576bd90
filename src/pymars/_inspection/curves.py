"""One input's main effect as a table: at some values, or as straight pieces."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymars._data.cells import to_series
from pymars._data.columns import Column, as_datetime, quoted
from pymars._data.inputs import encode, warn_of_surprises
from pymars._data.levels import MILLISECONDS_A_DAY
from pymars._inspection.parts import along, gradient, main_effect, partners, table_with
from pymars._inspection.views import View
from pymars._model.equation import Equation
from pymars._model.factors import is_custom
from pymars._model.jumps import steps_of
from pymars._model.model import Model
from pymars._model.terms import Names
from pymars._numeric.arrays import Floats

_POINTS = 101


def usual_values(model: Equation, variable: int) -> pd.Series:
    """Every level, or an even grid over the training range with the knots; any codes or gap."""
    column = model.columns[variable]
    if column.withheld:
        return pd.Series([None], dtype=object)
    if column.is_categorical:
        return pd.Series(column.levels if column.has_gaps else column.levels[:-1], dtype=object)
    if column.kind == "boolean":
        return pd.Series([False, True, *[None] * int(column.has_gaps)])
    if column.is_whole and column.high - column.low == 1:  # a flag, held as numbers
        return pd.Series([column.low, column.high, *points_of(column)])
    grid = np.union1d(np.linspace(column.low, column.high, _POINTS), knots_of(model, variable))
    steps = np.array(steps_of(model.terms, variable))
    before = steps - 1 / MILLISECONDS_A_DAY if column.kind == "date" else just_below(steps)
    grid = np.setdiff1d(np.append(grid, before), column.specials)
    if column.kind != "date":
        return pd.Series(np.append(grid, points_of(column)))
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


def read_reference(model: Model, view: View, reference: Any) -> tuple[Any, Floats]:
    """The value that the user gave, or the usual one, and an encoded table of one row with it."""
    column = view.column
    if np.ndim(reference):
        raise ValueError(f"reference must be one value of {column.name!r}; got {reference!r}.")
    if reference is None and column.is_categorical:
        reference = column.levels[int(np.flatnonzero([*column.shares[:-1], 1])[0])]
    elif reference is None:
        place = column.low if len(set(column.quantiles)) <= 2 else column.median
        reference = bool(place) if column.kind == "boolean" else place
        reference = as_dates([place], column)[0] if column.kind == "date" else reference
    table = table_along(view.of(model), view.variable, pd.Series([reference]), warn=False)
    if column.is_categorical and table[0, view.variable] >= len(column.levels):
        raise ValueError(f"reference must be a level of {column.name!r}; got {reference!r}.")
    return reference, table


class _Pieces(NamedTuple):
    labels: list[str]
    bounds: dict[str, Any]  # the columns that say where each piece holds
    slopes: Floats  # (n_pieces, n_outputs)
    intercepts: Floats


def segments(model: Model, variable: int) -> pd.DataFrame:
    column = model.columns[variable]
    effect = main_effect(model, variable)
    _require_straight(effect, column)
    pieces = (_levels if column.is_categorical else _intervals)(effect, variable)
    n_outputs = len(model.output_names)
    frame = pd.DataFrame(pieces.bounds, index=pd.Index(pieces.labels, name="segment"))
    if model.response.is_matrix:
        frame = frame.iloc[np.arange(len(frame)).repeat(n_outputs)]
        frame.index = pd.MultiIndex.from_product(
            [pieces.labels, model.output_names], names=["segment", "output"]
        )
    frame = frame.assign(slope=pieces.slopes.ravel(), intercept=pieces.intercepts.ravel())
    if others := tuple(partners(model, variable)):
        frame["interacts_with"] = [others] * len(frame)
    return frame


def knots_of(equation: Equation, variable: int) -> list[float]:
    """The sorted, distinct knots on one input."""
    info = (knot for term in equation.terms for knot in term.get_knot_info())
    return sorted({knot for j, knot, _ in info if j == variable})


def points_of(column: Column) -> list[float]:
    """What a number can be apart from an amount: its special values, and NaN if it has gaps."""
    return [*column.specials, np.nan] if column.has_gaps else [*column.specials]


def special_label(value: float) -> float:
    """-999 and not -999.0, but 1e30 and not its 31 digits."""
    return int(value) if value % 1 == 0 and abs(value) < 1e15 else value


def just_below(values: Any) -> Floats:
    return np.asarray(np.nextafter(values, -np.inf))


def as_amounts(values: Floats, specials: tuple[float, ...]) -> Floats:
    """Points of a curve, with any that happens to fall on a special value moved just off it."""
    return np.where(np.isin(values, specials), np.nextafter(values, np.inf), values)


def level_labels(column: Column) -> list[str]:
    """A label for each code of a categorical input: its levels, a gap, and any other level."""
    return [*map(str, column.levels[:-1]), "<missing>", "<other>"]


def _require_straight(effect: Equation, column: Column) -> None:
    for factor in (factor for term in effect.terms for factor in term.hinges):
        if cause := "custom hinge_types" if is_custom(factor) else factor._curved_by:
            raise ValueError(
                f"The effect of {column.name!r} is curved, because of {cause}, so it has no "
                "straight segments. Use predict_deriv for its slopes, or plots.effect to see it."
            )


def _levels(effect: Equation, variable: int) -> _Pieces:
    column = effect.columns[variable]
    labels = level_labels(column)
    values = along(effect, variable, np.arange(len(labels), dtype=np.float64))
    levels = np.array([*column.levels, None], dtype=object)
    return _Pieces(labels, {"level": levels}, np.zeros_like(values), values)


def _intervals(effect: Equation, variable: int) -> _Pieces:
    column = effect.columns[variable]
    cuts = knots_of(effect, variable)
    if len(effect.terms) > 1:
        cuts = sorted({*np.clip(cuts, *column.limits).tolist(), *column.limits} - {-np.inf, np.inf})
    edges = [-np.inf, *cuts, np.inf]
    # A point inside each piece gives its line.
    reach = column.high - column.low or 1.0
    ends = [min([column.low, *cuts]) - reach, *cuts, max([column.high, *cuts]) + reach]
    x = np.array([(a + b) / 2 for a, b in pairwise(ends)])
    held = np.clip(x, *column.limits)
    table = table_with(effect, {variable: held})
    slopes = np.where((held == x)[:, None], gradient(effect, table)[:, variable], 0.0)
    intercepts = effect.linear(table) - slopes * x[:, None]

    names = Names(effect.columns, effect.terms)
    labels = [_interval_label(names, column, variable, *piece) for piece in pairwise(edges)]
    bounds = {"lower": edges[:-1], "upper": edges[1:]}
    if points := points_of(column):
        labels += [
            "<missing>" if np.isnan(x) else f"{quoted(column.name)} == {x:.15g}" for x in points
        ]
        bounds = {side: [*values, *points] for side, values in bounds.items()}
        heights = along(effect, variable, np.array(points))
        slopes = np.vstack([slopes, np.zeros_like(heights)])
        intercepts = np.vstack([intercepts, heights])
    if column.kind == "date":
        bounds = {side: as_dates(values, column) for side, values in bounds.items()}
    return _Pieces(labels, bounds, slopes, intercepts)


def _interval_label(names: Names, column: Column, variable: int, lower: float, upper: float) -> str:
    name = quoted(column.name)
    if upper == np.inf:
        return f"{name} >= {names.value(variable, lower)}" if lower > -np.inf else f"any {name}"
    below = f"{name} < {names.value(variable, upper)}"
    return f"{names.value(variable, lower)} <= {below}" if lower > -np.inf else below


def as_dates(days: Iterable[float], column: Column) -> pd.DatetimeIndex:
    """Encoded values as times, in UTC if training had a zone. Any that is not finite is NaT."""
    dates = pd.to_datetime([as_datetime(day) if np.isfinite(day) else None for day in days])
    return dates.tz_localize("UTC") if column.zone else dates
