"""Resolve the arguments of `refit` against a model's own terms and knots."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pymars._data.inputs import encode
from pymars._data.references import position_of
from pymars._estimators.options import as_list, listed_terms
from pymars._estimators.strategies.editing import Edits, Moves
from pymars._inspection.segments import knots_of
from pymars._model.factors import Curve, Factor
from pymars._model.model import Model
from pymars._model.parsing import TermReader, suggestion
from pymars._model.terms import BasisFunction, Names, Terms, unguarded

_SAME_KNOT = 0.01  # of the middle 90% of the values, between a knot and the user's name for it


def read_edits(
    model: Model, drop: Any, add: Any, knots: Any, keep_terms: Any, custom: Sequence[type]
) -> Edits:
    if not (
        knots is None or isinstance(knots, Mapping) or (isinstance(knots, str) and knots == "round")
    ):
        raise ValueError(f"knots must be 'round' or {{column: {{old: new}}}}; got {knots!r}.")
    dropped = frozenset(t for named in as_list(drop, "drop") for t in _meant(model, named, custom))
    added = listed_terms(add, model.columns, "add", custom)
    moves = _moves(model, knots) if isinstance(knots, Mapping) else {}
    added = tuple(_as_in_model(model, term) for term in added)
    if model.path:
        n_fixed = model.path.n_fixed
    else:
        n_fixed = 1 + len(listed_terms(keep_terms, model.columns, "keep_terms", custom))
    return Edits(dropped, added, moves, knots == "round", model.terms[1:n_fixed])


def kept_terms(model: Model) -> Terms:
    """Those that pruning must leave in a model that has a path."""
    assert model.path is not None
    return model.terms[1 : model.path.n_fixed]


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
        if factor._corner:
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
