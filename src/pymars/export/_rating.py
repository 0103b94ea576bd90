"""A multiplicative model as a base rate and tables of relativities."""

import math
from collections.abc import Mapping
from itertools import pairwise, product
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymars._core.arrays import Floats
from pymars._estimators.base import require_fitted
from pymars._model.columns import Column
from pymars._model.links import LOG, LOGIT
from pymars._model.model import Model
from pymars._model.notation import as_datetime
from pymars._model.pieces import Inputs
from pymars._reading.curves import table_along
from pymars._reading.parts import along, function_label, main_effect, table_with
from pymars._reading.segments import knots_of, level_labels
from pymars._table.references import position_of

_BANDS = 20
_MAX_WHOLE = 1000  # whole numbers that get a row each
_MAX_ROWS = 250_000  # in one table


class _Rows(NamedTuple):
    """One input's rows in a table."""

    labels: list[Any]
    values: Floats  # at which the model is read
    probes: Floats  # values at which a row may be furthest from the model
    owners: Any  # the row of each probe


def to_rating_table(
    model: Any, bands: Any = None, *, scale: tuple[float, float, float] | None = None
) -> pd.DataFrame:
    """A base rate, and relativities that multiply it. For two classes they are odds, with points.

    There is a table for each main effect and each interaction, as in `explain`. Categories and
    whole numbers get a row for each value, and are exact. Other inputs are read at the middle of
    a band. A model with an offset gives the rate at an offset of 0.

    Parameters
    ----------
    model : fitted estimator
        Of one output, with a log or a logit link.
    bands : int or dict, optional
        About how many bands to make (20), or `{column: count or edges}`. A column that is named
        gets bands even if it holds whole numbers.
    scale : (points, odds, points_to_double), optional
        For a logit link. The default, (600, 50, 20), gives 600 points at 50 to 1 against the second
        class, and 20 more each time that those odds double.

    Returns
    -------
    DataFrame
        `input`, `level` and `relativity`, with the base rate first. A band's level is an
        `Interval`, and an interaction's a tuple. `error` is the largest relative error within the
        row, and `attrs["max_error"]` bounds that of a whole rate. A logit link adds `points`.
    """
    fitted = require_fitted(model, "model")._purified
    for column in _repeating_dates(fitted):
        raise ValueError(
            f"Bands of {column.name!r} cannot follow its cycles. For a rating table, fit on "
            "columns such as the hour and the weekday."
        )
    if not is_ratable(fitted):
        raise ValueError(
            "A rating table needs one output and a log or a logit link, and this model has "
            f"{len(fitted.output_names)} with the {fitted.response.link.name} link. Use segments."
        )
    if scale is not None and fitted.response.link != LOGIT:
        raise ValueError("scale sets a scorecard's points, and so needs a logit link.")
    rows = _rows_by_input(fitted, bands)
    tables = [
        pd.DataFrame(
            {"input": ["base rate"], "level": [None], "log": fitted.baseline, "error": 0.0}
        )
    ]
    tables += [_table(fitted, inputs, [rows[j] for j in inputs]) for inputs in fitted.functions]
    table = pd.concat(tables, ignore_index=True)
    logs, table["error"] = table.pop("log"), np.expm1(table["error"])
    table.insert(2, "relativity", np.exp(logs))
    if fitted.response.link == LOGIT:
        points, odds, to_double = scale or (600, 50, 20)
        table["points"] = -to_double * logs / math.log(2)
        table.loc[0, "points"] += points - to_double * math.log2(odds)
    table.attrs["max_error"] = math.expm1(sum(own["error"].max() for own in tables))
    return table


def with_text_levels(table: pd.DataFrame) -> pd.DataFrame:
    """For a file, which can hold neither a tuple nor an interval."""

    def text(level: Any) -> str:
        if isinstance(level, tuple):
            return " | ".join(map(text, level))
        if isinstance(level, pd.Interval):
            return f"{text(level.left)} to under {text(level.right)}"
        return f"{level:.15g}" if isinstance(level, float) else str(level).removesuffix(" 00:00:00")

    return table.assign(level=["", *map(text, table["level"][1:])])


def is_ratable(model: Model) -> bool:
    is_product = len(model.output_names) == 1 and model.response.link in (LOG, LOGIT)
    return is_product and not _repeating_dates(model)


def _repeating_dates(model: Model) -> list[Column]:
    used = (model.columns[j] for j in model.used)
    return [column for column in used if column.cycles and column.kind == "date"]


def _table(model: Model, inputs: Inputs, rows: list[_Rows]) -> pd.DataFrame:
    equation, shape = model.functions[inputs].equation, [len(own.labels) for own in rows]

    def on_grid(axes: list[Floats]) -> Floats:
        grid = (own.ravel() for own in np.meshgrid(*axes, indexing="ij"))
        return equation.linear(
            equation.prepare(table_with(model, dict(zip(inputs, grid, strict=True))))
        )[:, 0]

    logs, errors = on_grid([own.values for own in rows]), np.zeros(math.prod(shape))
    owners = np.ravel_multi_index(np.ix_(*(own.owners for own in rows)), shape).ravel()
    np.maximum.at(errors, owners, np.abs(on_grid([own.probes for own in rows]) - logs[owners]))
    levels = list(product(*(own.labels for own in rows))) if len(rows) > 1 else rows[0].labels
    label = function_label(model, inputs)
    return pd.DataFrame(
        {"input": label, "level": pd.Series(levels, dtype=object), "log": logs, "error": errors}
    )


def _rows_by_input(model: Model, bands: Any) -> dict[int, _Rows]:
    names, usual = [column.name for column in model.columns], _BANDS if bands is None else bands
    asked = {}
    if isinstance(bands, Mapping):
        asked, usual = {position_of(key, names, "bands"): own for key, own in bands.items()}, _BANDS
    elif not isinstance(usual, Integral):
        raise ValueError(f"bands must be a count, or {{column: count or edges}}; got {bands!r}.")
    for j in (j for j in asked if model.columns[j].kind not in ("number", "date")):
        raise ValueError(f"bands apply to numbers and dates, and {names[j]!r} is neither.")
    exact = {j: None if j in asked else _every_value(model, j) for j in model.used}
    rows = {j: own or _banded(model, j, asked.get(j, usual)) for j, own in exact.items()}
    for inputs in model.functions:
        if (size := math.prod(len(rows[j].labels) for j in inputs)) > _MAX_ROWS:
            raise ValueError(
                f"The table for {function_label(model, inputs)} would have {size:,} rows, and the "
                f"limit is {_MAX_ROWS:,}. Give its inputs fewer bands, or drop that interaction."
            )
    return rows


def _every_value(model: Model, j: int) -> _Rows | None:
    column = model.columns[j]
    is_whole = (
        all(x % 1 == 0 for x in column.quantiles) if column.is_whole is None else column.is_whole
    )
    labels: list[Any]
    if column.is_categorical:
        labels = [*column.levels[:-1], *level_labels(column)[-2:]]
        values = np.arange(len(labels), dtype=np.float64)
    elif column.kind != "date" and is_whole and column.high - column.low < _MAX_WHOLE:
        values = np.append(np.arange(column.low, column.high + 1), [np.nan] * column.has_gaps)
        kind = bool if column.kind == "boolean" else int
        labels = ["<missing>" if np.isnan(x) else kind(x) for x in values]
    else:
        return None
    return _Rows(labels, values, values, np.arange(len(values)))


def _banded(model: Model, j: int, bands: Any) -> _Rows:
    column = model.columns[j]
    if isinstance(bands, Integral):
        if not 1 <= int(bands) <= _MAX_WHOLE:
            raise ValueError(f"bands must be from 1 to {_MAX_WHOLE:,}; got {bands}.")
        edges = _edges(model, j, int(bands))
    else:
        edges = table_along(model, j, pd.Series(bands), warn=False)[:, j]
        if len(edges) == 0 or not (np.diff(edges) > 0).all():
            raise ValueError(f"bands for {column.name!r} must be rising edges; got {bands!r}.")
        # Every training value must have a band.
        outer = _edges(model, j, 1)
        edges = np.array(
            [*outer[:1][column.low < edges[:1]], *edges, *outer[1:][column.high >= edges[-1:]]]
        )
    lower, upper = np.clip([edges[:-1], edges[1:]], column.low, column.high)
    if column.is_whole:
        lower, upper = np.ceil(lower), np.clip(np.ceil(edges[1:]) - 1, np.ceil(lower), column.high)
    corners = np.array(knots_of(model, j))
    corners = corners[(corners > lower[0]) & (corners < upper[-1])]
    steps = np.linspace(
        0, 1, 2 if all(not f._curved_by for t in model.terms for f in t.hinges) else 5
    )
    probes = np.append(lower + np.outer(steps, upper - lower), corners)
    owners = np.append(
        np.tile(np.arange(len(lower)), len(steps)), edges.searchsorted(corners, "right") - 1
    )
    ends = (
        [pd.Timestamp(as_datetime(x)) for x in edges] if column.kind == "date" else edges.tolist()
    )
    labels: list[Any] = [pd.Interval(a, b, closed="left") for a, b in pairwise(ends)]
    gap = [np.nan] * column.has_gaps
    return _Rows(
        labels + ["<missing>"] * len(gap),
        np.append((lower + upper) / 2, gap),
        np.append(probes, gap),
        np.append(owners, np.full(len(gap), len(labels))),
    )


def _edges(model: Model, j: int, count: int) -> Floats:
    """Round edges, which share out both the rows and the rise and fall of the main effect."""
    column = model.columns[j]
    x = np.union1d(np.linspace(column.low, column.high, 500), column.quantiles)
    travelled = np.append(0, np.abs(np.diff(along(main_effect(model, j), j, x)[:, 0])).cumsum())
    ranks = np.interp(x, column.quantiles, np.linspace(0, 1, len(column.quantiles)))
    measure = ranks + 3 * travelled / (travelled[-1] or 1.0)
    edges = np.interp(np.linspace(measure[0], measure[-1], count + 1), measure, x)
    widths = (
        np.maximum(np.gradient(edges), 1e-6 * column.bulk or 1.0)
        if count > 1
        else np.full(2, column.bulk / 10 or 1.0)
    )
    units = np.maximum(10 ** np.floor(np.log10(widths / 2)), float(bool(column.is_whole)))
    rounded = np.round(edges / units)
    rounded[0], rounded[-1] = (
        math.floor(column.low / units[0]),
        math.floor(column.high / units[-1]) + 1,
    )
    edges = np.array([float(f"{edge:.15g}") for edge in rounded * units])
    return np.unique([edges[0], *edges[(edges > column.low) & (edges < column.high)], edges[-1]])
