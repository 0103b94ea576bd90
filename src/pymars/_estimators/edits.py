"""Read what the user asks `refit` and `banded` to change."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymars._data.columns import Column, position_of
from pymars._data.inputs import encode
from pymars._estimators.options import as_list, listed_terms
from pymars._inspection.curves import knots_of
from pymars._mars.banding import Bands
from pymars._mars.knot_moves import Knot
from pymars._mars.overrides import Overrides, of_levels
from pymars._model.factors import Curve, Factor, HingeFunction, IsMissing, LevelSet, Linear
from pymars._model.jumps import IsSpecial, tabled_input
from pymars._model.model import Model
from pymars._model.parsing import TermReader, suggestion
from pymars._model.terms import BasisFunction, Names, Terms, unguarded

Moves = Mapping[Knot, float]  # to the new place

DEFAULT_BANDS = 5
_MOST_BANDS = 100
_SAME_KNOT = 0.01  # of the middle 90% of the values, between a knot and the user's name for it


class Edits(NamedTuple):
    drop: frozenset[BasisFunction]
    add: Terms
    moves: Moves
    round: bool
    kept: Terms  # the model's first terms, which `keep_terms` gave it
    coefficients: Mapping[BasisFunction, float | None]  # to set; None frees one that was set
    effects: Mapping[int, Overrides]  # for each input whose whole effect is set, its new terms

    @property
    def inputs(self) -> set[int]:
        """Those whose terms the user has decided. Rounding leaves that to the rows."""
        terms = (*self.drop, *self.add, *self.coefficients)
        of_terms = {j for term in terms for j in term.variables}
        return of_terms | {j for j, _ in self.moves} | set(self.effects)


def read_edits(
    model: Model, drop: Any, add: Any, knots: Any, fix: Any, keep_terms: Any, custom: Sequence[type]
) -> Edits:
    if not (
        knots is None or isinstance(knots, Mapping) or (isinstance(knots, str) and knots == "round")
    ):
        raise ValueError(f"knots must be 'round' or {{column: {{old: new}}}}; got {knots!r}.")
    dropped = frozenset(t for named in as_list(drop, "drop") for t in _meant(model, named, custom))
    added = listed_terms(add, model.columns, "add", custom)
    moves = _moves(model, knots) if isinstance(knots, Mapping) else {}
    added = tuple(_as_in_model(model, term) for term in added)
    coefficients, effects = _fixed(model, fix, custom)
    names = Names(model.columns, model.terms)
    if both := dropped.intersection(coefficients):
        raise ValueError(f"{names.term(next(iter(both)))!r} cannot be in both drop and fix.")
    others = {j for term in (*added, *coefficients) for j in term.variables} | {j for j, _ in moves}
    if shared := others.intersection(effects):
        raise ValueError(
            f"fix sets the whole effect of {model.columns[shared.pop()].name!r}, so no other edit "
            "can have a term or a knot in it."
        )
    kept = kept_terms(model, keep_terms, custom)
    return Edits(dropped, added, moves, knots == "round", kept, coefficients, effects)


def kept_terms(model: Model, keep_terms: Any = None, custom: Sequence[type] = ()) -> Terms:
    """Those that pruning must leave. A model with no path needs the estimator's `keep_terms`."""
    if model.path:
        return model.terms[1 : model.path.n_fixed]
    return model.terms[1 : 1 + len(listed_terms(keep_terms, model.columns, "keep_terms", custom))]


def read_bands(model: Model, bands: Any) -> dict[int, Bands]:
    """For each input that the model uses, and any other that is given edges."""
    asked: dict[int, Bands] = {}
    if isinstance(bands, Mapping):
        for reference, value in bands.items():
            j = model.position(reference, "bands")
            asked[j] = _count_or_edges(value, model.columns[j])
    usual = DEFAULT_BANDS if isinstance(bands, Mapping) else _count(bands, "bands")
    given = {j: edges for j, edges in asked.items() if j in model.used or isinstance(edges, tuple)}
    found = dict(sorted((dict.fromkeys(model.used, usual) | given).items()))
    if repeating := [model.columns[j].name for j in found if model.columns[j].cycles]:
        raise ValueError(
            f"Bands of {repeating[0]!r} cannot follow its cycles. Fit on columns such as the hour "
            "and the weekday, without periodic_features."
        )
    return found


def _count(value: Any, parameter: str) -> int:
    if isinstance(value, bool) or not (
        isinstance(value, Integral) and 1 <= int(value) <= _MOST_BANDS
    ):
        raise ValueError(
            f"{parameter} must be a count from 1 to {_MOST_BANDS}, or {{column: count or edges}}; "
            f"got {value!r}."
        )
    return int(value)


def _count_or_edges(value: Any, column: Column) -> Bands:
    if np.ndim(value) == 0:
        return _count(value, f"bands for {column.name!r}")
    if column.kind not in ("number", "date"):
        raise ValueError(f"bands can give {column.name!r} a count, but no edges: it has no range.")
    edges = _encoded([edge for edge in value if edge not in (-math.inf, math.inf)], column)
    if not 0 < len(edges) < _MOST_BANDS or np.isnan(edges).any() or (np.diff(edges) <= 0).any():
        raise ValueError(
            f"bands for {column.name!r} must be from 1 to {_MOST_BANDS - 1} rising edges; "
            f"got {value!r:.80}."
        )
    return tuple(edges)


def _encoded(values: list[Any], column: Column) -> list[float]:
    cells = pd.Series(values, dtype=None if values else float).to_frame()
    return list(encode(cells, [column])[:, 0].tolist())


def _fixed(
    model: Model, fix: Any, custom: Sequence[type]
) -> tuple[dict[BasisFunction, float | None], dict[int, Overrides]]:
    if not isinstance(fix, Mapping | None):
        raise ValueError(
            f"fix must be {{term: coefficient}} or {{column: {{value: effect}}}}; got {fix!r:.80}."
        )
    if fix and len(model.output_names) > 1:
        raise ValueError("fix needs a model of one response, or of two or ordered classes.")
    coefficients, effects = {}, {}
    for key, value in (fix or {}).items():
        if isinstance(value, pd.DataFrame) and {"value", "effect"} <= set(value):
            value = value.set_index("value")["effect"]
        if isinstance(value, Mapping | pd.Series):
            j = model.position(key, "fix")
            given = {at: _finite(effect, f"{key!r} at {at!r}") for at, effect in value.items()}
            read = _of_levels if model.columns[j].is_categorical else _of_points
            effects[j] = read(j, model.columns[j], given)
        else:
            term = _term_to_fix(model, key, custom)
            coefficients[term] = None if value is None else _finite(value, repr(key))
    return coefficients, effects


def _finite(value: Any, place: str) -> float:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise ValueError(f"fix needs a finite number for {place}; got {value!r:.80}.")
    return float(value)


def _term_to_fix(model: Model, text: Any, custom: Sequence[type]) -> BasisFunction:
    """The model's own term if it has that one. An input's name means its line."""
    names = Names(model.columns, model.terms)
    if text == "intercept":
        raise ValueError("fix cannot take the intercept, which is fitted around the rest.")
    if found := [term for term in model.terms if names.term(term) == text]:
        return found[0]
    term = _as_in_model(model, TermReader(model.columns, "fix", custom)(text))
    if tabled_input(term) is not None:
        raise ValueError(f"fix has {text!r}, which the model lacks. Give an effect for each level.")
    lines = (own for own in model.terms if _is_line(own) and own.variables == term.variables)
    return next(lines, term) if _is_line(term) else term


def _is_line(term: BasisFunction) -> bool:
    return term.degree == 1 and isinstance(term.hinges[0], Linear)


def _of_levels(j: int, column: Column, given: Mapping[Any, float]) -> Overrides:
    """A level may be given as it prints."""
    known = {str(level): code for code, level in enumerate(column.levels[:-1])}
    gap, effects = len(column.levels) - 1, {}
    for level, effect in given.items():
        if str(level) in known:
            code = known[str(level)]
        else:
            is_gap = level == "<missing>" or pd.isna(level) is True
            code = gap if is_gap else int(_encoded([level], column)[0])
        if code > gap:
            raise ValueError(
                f"fix names {level!r}, which is not a level of {column.name!r}, or was too rare to "
                "be kept as one."
                f"{suggestion(str(level), [*known])}"
            )
        effects[code] = effect
    if lacking := [
        name for name, code in known.items() if column.shares[code] and code not in effects
    ]:
        raise ValueError(
            f"fix sets the whole effect of {column.name!r}, but lacks {len(lacking):,} of its "
            f"levels, such as {lacking[0]!r}. To change only some, start from model.effect()."
        )
    return of_levels(j, column, effects)


def _of_points(j: int, column: Column, given: Mapping[Any, float]) -> Overrides:
    """Straight lines between the points, as a hinge for each change of slope."""
    if column.cycles:
        raise ValueError(f"fix cannot set the whole effect of {column.name!r}, which has cycles.")
    values = _encoded([None if value == "<missing>" else value for value in given], column)
    pairs = list(zip(values, given.values(), strict=True))
    apart = [(x, effect) for x, effect in pairs if math.isnan(x) or x in column.specials]
    points = sorted(pair for pair in pairs if pair not in apart)
    if len(points) < 2 or len({x for x, _ in points}) < len(points):
        raise ValueError(f"fix needs the effect of {column.name!r} at two or more distinct values.")
    knots, heights = np.array(points).T
    slopes = np.array([0.0, *np.diff(heights) / np.diff(knots), 0.0])
    fill = column.median if column.needs_fill else None
    factors: dict[Factor, float] = {
        HingeFunction(j, knot, 1)._changed(gap_fill=fill): after - before
        for knot, (before, after) in zip(knots.tolist(), pairwise(slopes.tolist()), strict=True)
        if not math.isclose(before, after, rel_tol=1e-12)
    }
    if column.kind == "boolean":
        factors = {Linear(j, 0.0, fill): float(slopes[1])}
    for x, effect in apart:
        if math.isnan(x) and not column.has_gaps:
            raise ValueError(f"fix has an effect for a gap, but {column.name!r} had none in fit.")
        flag = IsMissing(j) if math.isnan(x) else IsSpecial(j, x)
        factors[flag] = effect - float(np.interp(column.median, knots, heights))
    return {BasisFunction([factor]): value for factor, value in factors.items()}


def is_apart(term: BasisFunction) -> bool:
    """Whether it is only the effect of a gap or a special value, which has no place on a curve."""
    factor = term.hinges[0]
    is_gap = isinstance(factor, LevelSet) and factor.levels == (None,)
    return term.degree == 1 and (is_gap or isinstance(factor, IsMissing | IsSpecial))


def _meant(model: Model, text: Any, custom: Sequence[type]) -> list[BasisFunction]:
    """The terms that one entry of `drop` stands for. A column's name means all that read it."""
    names = Names(model.columns, model.terms)
    columns = [column.name for column in model.columns]
    if isinstance(text, Integral) or text in columns:
        j = position_of(text, columns, "drop")
        if j not in model.used:
            raise ValueError(f"drop names {columns[j]!r}, which the model does not use.")
        return [term for term in model.terms if j in term.variables]
    if text == "intercept":
        raise ValueError("drop cannot take the intercept, which every model has.")

    def labels(term: BasisFunction) -> set[str]:
        return {factor._label(names) for factor in unguarded(term)}

    printed = {names.term(term): term for term in model.terms[1:]}
    if text in printed:
        return [printed[text]]
    hint = suggestion(str(text), [*printed, *(columns[j] for j in model.used)])
    try:
        wanted = labels(TermReader(model.columns, "drop", custom)(text))
    except ValueError:
        wanted = set()
    if found := [term for term in model.terms[1:] if labels(term) == wanted]:
        return found
    raise ValueError(
        f"drop names {text!r}, which is neither a term of the model nor a column.{hint}"
    )


def _as_in_model(model: Model, term: BasisFunction) -> BasisFunction:
    """The term with the model's own knots in full, where it has them as printed, and gap fills."""
    names = Names(model.columns, model.terms)
    known = [f for t in model.terms for f in t.hinges]
    printed = {factor._label(names): factor for factor in known}
    fills = {f.variable: f.gap_fill for f in known if isinstance(f, Curve)}

    def matched(factor: Factor) -> Factor:
        j = factor.variable
        if factor._corner and factor._label(names) not in printed:
            shown = Names(model.columns, ()).value
            same = (x for x in knots_of(model, j) if shown(j, x) == shown(j, factor._corner[0]))
            factor = factor._at(next(same, factor._corner[0]))
        if isinstance(factor, Curve) and fills.get(j) is not None:
            factor = factor._changed(gap_fill=fills[j])
        return printed.get(factor._label(names), factor)

    return BasisFunction(map(matched, term.hinges))


def _moves(model: Model, knots: Mapping[Any, Any]) -> Moves:
    names, moves = Names(model.columns, model.terms), {}
    for reference, pairs in knots.items():
        j = position_of(reference, [column.name for column in model.columns], "knots")
        column = model.columns[j]
        existing = np.array(knots_of(model, j))
        if not isinstance(pairs, Mapping):
            raise ValueError(f"knots for {column.name!r} must be {{old: new}}; got {pairs!r}.")
        if not len(existing):
            raise ValueError(f"knots names {column.name!r}, on which the model has no knot.")
        for pair in pairs.items():
            # Terms print their times in UTC, with no zone.
            old, new = encode(pd.DataFrame(pair), [replace(column, zone=None)])[:, 0].tolist()
            nearest = float(existing[np.abs(existing - old).argmin()])
            if not abs(nearest - old) <= _SAME_KNOT * column.bulk or (j, nearest) in moves:
                raise ValueError(
                    f"knots names {pair[0]} for {column.name!r}, which is not one of its knots: "
                    f"{', '.join(names.value(j, x) for x in existing)}."
                )
            if not np.isfinite(new):
                raise ValueError(f"knots for {column.name!r} must be finite; got {pair[1]!r}.")
            moves[j, nearest] = new
    return moves
