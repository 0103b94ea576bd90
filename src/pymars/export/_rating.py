"""A multiplicative model as a base rate and tables of relativities."""

import json
import math
from collections.abc import Mapping
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pymars._data.columns import Column, position_of
from pymars._estimators.fitted import model_of
from pymars._inspection.parts import function_label, warn_if_unpurified
from pymars._model.anova import Inputs
from pymars._model.links import LOG, LOGIT
from pymars._model.model import Model
from pymars._numeric.arrays import Floats
from pymars.export._bands import Axis, Banding
from pymars.export._sheets import narrowed

_BANDS = 20
_MAX_ROWS = 250_000  # in one table
_PROBES = 100_000  # at which a curved table is compared with the model


def to_rating_table(
    model: Any, bands: Any = None, *, scale: tuple[float, float, float] | None = None
) -> pd.DataFrame:
    """A base rate, and relativities that multiply it. For two classes they are odds, with points.

    There is a table for each main effect and each interaction, as in `explain`. Categories and
    whole numbers get a row for each value, and are exact. Other inputs get bands, which
    follow the rows and end at each step. A special value has its own row. A model with an offset
    gives the rate at an offset of 0.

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
        An input whose rows cover one cycle has its length in `period`; look up its remainder.
        If the model is bounded, `attrs["bound"]` has the `low` and `high` limits on the product of
        the relativities of some `inputs`.
    """
    warn_if_unpurified(fitted := model_of(model))
    if dates := _repeating_dates(fitted):
        raise ValueError(
            f"Bands of {dates[0].name!r} cannot follow its cycles. For a rating table, fit on "
            "columns such as the hour and the weekday."
        )
    if not _is_product(fitted):
        raise ValueError(
            "A rating table needs one output and a log or a logit link, and this model has "
            f"{len(fitted.output_names)} with the {fitted.response.link.name} link. Use segments."
        )
    if scale is not None and fitted.response.link != LOGIT:
        raise ValueError("scale sets a scorecard's points, and so needs a logit link.")
    axes = {j: Axis(fitted, j) for j in fitted.used}
    rows = _rows_by_input(fitted, axes, bands)
    for inputs, size in _sizes(fitted, rows).items():
        if size > _MAX_ROWS:
            raise ValueError(
                f"The table for {function_label(fitted, inputs)} would have {size:,} rows, and the "
                f"limit is {_MAX_ROWS:,}. Give its inputs fewer bands, or drop that interaction."
            )
    tables = [
        pd.DataFrame(
            {"input": ["base rate"], "level": [None], "log": fitted.baseline, "error": 0.0}
        )
    ]
    tables += [_table(fitted, inputs, [rows[j] for j in inputs]) for inputs in fitted.functions]
    table = pd.concat(tables, ignore_index=True)
    logs = table.pop("log")
    table["error"] = np.expm1(table["error"])
    table.insert(2, "relativity", np.exp(logs))
    if fitted.response.link == LOGIT:
        points, odds, to_double = scale or (600, 50, 20)
        table["points"] = -to_double * logs / math.log(2)
        table.loc[0, "points"] += points - to_double * math.log2(odds)
    if periods := {fitted.columns[j].name: axis.period for j, axis in axes.items() if axis.period}:
        table["period"] = table["input"][1:].map(periods)
    table.attrs["max_error"] = float(np.expm1(sum(part["error"].max() for part in tables)))
    if bound := fitted.bound:
        table.attrs["bound"] = {
            "inputs": [fitted.columns[j].name for j in fitted.held_inputs],
            "low": float(np.exp(bound.low - fitted.held_mean)[0]),
            "high": float(np.exp(bound.high - fitted.held_mean)[0]),
        }
    return table


def with_text_levels(table: pd.DataFrame) -> pd.DataFrame:
    """For a file, which can hold neither a tuple nor an interval. Distinct levels stay distinct."""
    written = table.assign(level=["", *map(_as_text, table["level"][1:])])
    if bound := table.attrs.get("bound"):
        inputs = ", ".join(bound["inputs"])
        note = f"the product for {inputs} is held to {bound['low']!r} to {bound['high']!r}"
        written.loc[len(written), ["input", "level"]] = "(bound)", note
    return written


def has_rating_table(model: Model) -> bool:
    """Whether the model has one, and with the usual bands all of it fits the limit on a table."""
    if not _is_product(model) or _repeating_dates(model):
        return False
    rows = _rows_by_input(model, {j: Axis(model, j) for j in model.used}, None)
    return sum(_sizes(model, rows).values()) <= _MAX_ROWS


def _as_text(level: Any) -> str:
    if isinstance(level, tuple):
        return " | ".join(_quoted_if_ambiguous(_as_text(part)) for part in level)
    if isinstance(level, pd.Interval):
        return f"{_as_text(level.left)} to under {_as_text(level.right)}"
    if isinstance(level, pd.Timestamp):
        return str(level).removesuffix(" 00:00:00")
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)


def _quoted_if_ambiguous(part: str) -> str:
    return json.dumps(part, ensure_ascii=False) if "|" in part or part.startswith('"') else part


def _is_product(model: Model) -> bool:
    return len(model.output_names) == 1 and model.response.link in (LOG, LOGIT)


def _repeating_dates(model: Model) -> list[Column]:
    used = (model.columns[j] for j in model.used)
    return [column for column in used if column.cycles and column.kind == "date"]


def _sizes(model: Model, rows: dict[int, Banding]) -> dict[Inputs, int]:
    return {inputs: math.prod(len(rows[j].labels) for j in inputs) for inputs in model.functions}


def _table(model: Model, inputs: Inputs, rows: list[Banding]) -> pd.DataFrame:
    equation = narrowed(model.functions[inputs].equation, inputs)

    def on_grid(axes: tuple[Floats, ...]) -> Floats:
        grid = np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1)
        return equation.linear(equation.prepare(grid.reshape(-1, len(inputs))))[:, 0]

    logs = on_grid(tuple(axis.values for axis in rows))
    budget = round(_PROBES ** (1 / len(rows)))
    probes, owners = zip(*(axis.probes(budget) for axis in rows), strict=True)
    cells = np.ravel_multi_index(np.ix_(*owners), [len(axis.labels) for axis in rows]).ravel()
    errors = np.zeros(len(logs))
    np.maximum.at(errors, cells, np.abs(on_grid(probes) - logs[cells]))
    levels = list(product(*(axis.labels for axis in rows))) if len(rows) > 1 else rows[0].labels
    label = function_label(model, inputs)
    return pd.DataFrame(
        {"input": label, "level": pd.Series(levels, dtype=object), "log": logs, "error": errors}
    )


def _rows_by_input(model: Model, axes: dict[int, Axis], bands: Any) -> dict[int, Banding]:
    if bands is None or isinstance(bands, Integral):
        count = _BANDS if bands is None else int(bands)
        return {j: axis.usual_rows(count) for j, axis in axes.items()}
    if not isinstance(bands, Mapping):
        raise ValueError(f"bands must be a count, or {{column: count or edges}}; got {bands!r}.")
    names = [column.name for column in model.columns]
    asked = {position_of(key, names, "bands"): edges for key, edges in bands.items()}
    if unfit := [names[j] for j in asked if model.columns[j].kind not in ("number", "date")]:
        raise ValueError(f"bands apply to numbers and dates, and {unfit[0]!r} is neither.")
    return {
        j: axis.banded(asked[j]) if j in asked else axis.usual_rows(_BANDS)
        for j, axis in axes.items()
    }
