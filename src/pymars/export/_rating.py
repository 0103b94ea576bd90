"""A multiplicative model as a base rate and tables of relativities."""

import json
import math
from typing import Any

import numpy as np
import pandas as pd

from pymars._estimators.fitted import model_of
from pymars._inspection.parts import warn_if_unpurified
from pymars.export._bands import Levels
from pymars.export._card import Card, Scale, card_of


def to_rating_table(
    model: Any,
    bands: Any = None,
    *,
    scale: tuple[float, float, float] | None = None,
    merge: bool = True,
) -> pd.DataFrame:
    """A base rate, and relativities that multiply it. For two classes they are odds, with points.

    There is a table for each main effect and each interaction, as in `explain`. Each is 1 at the
    levels with the most exposure. The tables of a `banded` model are exact, as are those of
    categories and whole numbers. Other inputs get bands that only come close. A model with an
    offset gives the rate at an offset of 0.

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
    merge : bool, default=True
        Give one row to levels, and to neighbouring numbers or bands, that share their values.

    Returns
    -------
    DataFrame
        `input`, `level`, `relativity` and the training rows' `exposure`, with the base rate first.
        A band's level is an `Interval`, that of merged levels a tuple of them, and an
        interaction's a tuple with a part for each input. `error` is the largest relative error
        within the row, and `attrs["max_error"]` bounds that of a whole rate. A logit link adds
        whole `points`, and names the class in `attrs["odds_of"]`. An input whose rows cover one
        cycle has its length in `period`; look up its remainder. If the model is bounded,
        `attrs["bound"]` has the `low` and `high` limits on the product of the relativities of some
        `inputs`. The exposure of a curved effect's band is an estimate.
    """
    warn_if_unpurified(fitted := model_of(model))
    if not fitted.is_a_product:
        raise ValueError(
            "A rating table needs one output and a log or a logit link, and this model has "
            f"{len(fitted.output_names)} with the {fitted.response.link.name} link. Use segments."
        )
    points = Scale.of(fitted, scale)
    return rating_frame(card_of(fitted, bands, merge, merge), points)


def rating_frame(card: Card, scale: Scale | None) -> pd.DataFrame:
    """For a model that is no product, the columns are `input`, `value` and `effect`."""
    model, tables = card.model, card.tables
    inputs = [card.label(table) for table in tables for _ in range(table.values.size)]
    levels = pd.Series([None, *(level for t in tables for level in card.levels(t))], dtype=object)
    values = np.concatenate([[card.base], *(table.values.ravel() for table in tables)])
    if not model.is_a_product:
        return pd.DataFrame({"input": ["baseline", *inputs], "value": levels, "effect": values})
    frame = pd.DataFrame({"input": ["base rate", *inputs], "level": levels})
    frame["relativity"] = np.exp(values)
    frame["error"] = np.expm1(np.concatenate([[0.0], *(table.errors.ravel() for table in tables)]))
    if scale:
        points = scale.slope * values
        points[0] += scale.at_evens
        frame["points"] = np.floor(points + 0.5).astype(np.int64)
        frame.attrs["odds_of"] = model.response.output_label(0)
    total = model.exposures[0].totals.sum() if model.exposures else math.nan
    frame["exposure"] = np.concatenate([[total], *(table.exposure.ravel() for table in tables)])
    if card.periods:
        periods = {model.columns[j].name: period for j, period in card.periods.items()}
        frame["period"] = frame["input"][1:].map(periods)
    frame.attrs["max_error"] = float(np.expm1(sum(table.errors.max() for table in tables)))
    if bound := model.bound:
        held = (table for table in tables if set(table.inputs) <= set(model.held_inputs))
        centre = model.held_mean + sum(table.shift for table in held)
        frame.attrs["bound"] = {
            "inputs": [model.columns[j].name for j in model.held_inputs],
            "low": float(np.exp(bound.low - centre)[0]),
            "high": float(np.exp(bound.high - centre)[0]),
        }
    return frame


def with_text_levels(table: pd.DataFrame) -> pd.DataFrame:
    """For a file, which can hold neither a tuple nor an interval. Distinct levels stay distinct."""
    name = table.columns[1]
    base = f"odds of {table.attrs['odds_of']}" if "odds_of" in table.attrs else ""
    written = table.assign(**{name: [base, *map(as_text, table[name][1:])]})
    if bound := table.attrs.get("bound"):
        inputs = ", ".join(bound["inputs"])
        note = f"the product for {inputs} is held to {bound['low']!r} to {bound['high']!r}"
        written = written.astype({"points": "Int64"} if "points" in table else {})
        written = written.reindex(range(len(table) + 1))
        written.loc[len(table), ["input", name]] = "(bound)", note
    return written


def as_text(level: Any) -> str:
    if isinstance(level, Levels):
        return "; ".join(map(as_text, level))
    if isinstance(level, tuple):
        return " | ".join(map(as_text, level))
    if isinstance(level, pd.Interval):
        left, right = (None if _is_open(end) else as_text(end) for end in (level.left, level.right))
        if left is None:
            return "any value" if right is None else f"under {right}"
        return f"{left} and over" if right is None else f"{left} to under {right}"
    if isinstance(level, pd.Timestamp):
        return str(level).removesuffix(" 00:00:00")
    if isinstance(level, str) and ("|" in level or "; " in level or level.startswith('"')):
        return json.dumps(level, ensure_ascii=False)
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)


def _is_open(end: Any) -> bool:
    """A date has no infinity, so it stops at an end of the calendar."""
    if isinstance(end, pd.Timestamp):
        return end.year == 1 or (end.year, end.month, end.day, end.hour) == (9999, 12, 31, 23)
    return math.isinf(end)
