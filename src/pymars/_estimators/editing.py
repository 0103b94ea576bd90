"""`refit`: drop, add, move or round terms, and fit their coefficients with no search."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymars._data.columns import position_of
from pymars._data.inputs import encode
from pymars._estimators.options import as_list, listed_terms
from pymars._glm.objective import EXACT, Fit, Objective, exact_fit
from pymars._glm.sums import mean_loss
from pymars._inspection.curves import knots_of
from pymars._mars.assembly import Outcome, assemble
from pymars._mars.backward import prune
from pymars._mars.clustered import in_groups
from pymars._mars.dataset import Dataset, require_independent
from pymars._mars.forward import grow
from pymars._mars.knot_moves import Knot
from pymars._mars.round_values import round_values
from pymars._mars.settings import Settings
from pymars._mars.shrinkage import shrink_again
from pymars._model.equation import Compiler
from pymars._model.factors import Curve, Factor
from pymars._model.jumps import tabled_input
from pymars._model.model import Model
from pymars._model.parsing import TermReader, suggestion
from pymars._model.records import PruningPath
from pymars._model.terms import INTERCEPT, BasisFunction, Names, Terms, rewritten, unguarded
from pymars.exceptions import DependentTermsWarning

Moves = Mapping[Knot, float]  # to the new place

_KNOT_COST = 2.0  # dispersions that rounding one knot may cost: about 1.4 standard errors
_ALL_KNOTS_COST = 0.01  # of the loss
_SAME_KNOT = 0.01  # of the middle 90% of the values, between a knot and the user's name for it


class Edits(NamedTuple):
    drop: frozenset[BasisFunction]
    add: Terms
    moves: Moves
    round: bool
    kept: Terms  # the model's first terms, which `keep_terms` gave it

    @property
    def inputs(self) -> set[int]:
        """Those whose terms the user has decided. Rounding leaves that to the rows."""
        of_terms = {j for term in (*self.drop, *self.add) for j in term.variables}
        return of_terms | {j for j, _ in self.moves}


def edit(model: Model, data: Dataset, settings: Settings, edits: Edits) -> Model:
    """`data` must be encoded as the model reads it."""
    added = tuple(map(data.with_gap_fills, edits.add))
    left = tuple(term for term in model.terms[1:] if term not in edits.drop)
    moved = _filled(_moved(left, edits.moves), model, data)
    terms = data.independent(wanted := (*moved, *added))
    require_independent(added, tuple(term for term in terms if term not in moved), data, "add")
    names = Names(data.columns, (*model.terms, *wanted))
    lost = [names.term(term) for term in moved if term not in terms]
    if lost:
        warnings.warn(
            f"Left out {'; '.join(lost)}: on these rows, each is constant or a sum of other terms.",
            DependentTermsWarning,
            stacklevel=3,
        )
    kept = tuple(term for term in edits.kept if term not in edits.drop)
    kept = _filled(_moved(kept, edits.moves), model, data)
    data = replace(data, kept=tuple(term for term in terms if term in kept))
    path = None if settings.shrinkage == "none" else model.path
    objective, fits = _fit_every_size(data, settings, terms, path)
    moves = dict(edits.moves)
    if edits.round:
        free = _knots(terms) - _knots(added) - _knots(data.kept)
        moves = _rounded(data, objective.on_rows, fits[-1], sorted(free))
        rounded = data.independent(_moved(terms, moves))
        objective, fits = _fit_every_size(data, settings, rounded, path)

    alone = Names(data.columns, ()).value  # with no more digits than it needs itself
    record = [("Dropped", names.term(term)) for term in model.terms if term in edits.drop]
    record += [("Added", names.term(term)) for term in added]
    record += [
        (
            "Moved",
            f"the knot of {names.name(j)} from {names.value(j, old)} to {alone(j, new)}",
        )
        for (j, old), new in moves.items()
    ]
    costs = _costs(model, data, objective, fits[-1], is_edited=bool(record))
    record += [*(("Left out", f"{term} (it adds nothing on these rows)") for term in lost), *costs]
    steps, reason = model.training.steps, "refitted: the terms were given, with no search"
    edited = assemble(data, settings, Outcome(objective, fits[-1], fits[0], steps, reason, fits))
    training = replace(
        edited.training,
        edits=(*model.training.edits, *record),
        edited_inputs=tuple(sorted({*model.training.edited_inputs, *edits.inputs})),
        has_groups=model.training.has_groups or settings.has_groups,
    )
    return replace(edited, training=training)


def _fit_every_size(
    data: Dataset, settings: Settings, terms: Terms, path: PruningPath | None
) -> tuple[Objective, list[Fit]]:
    """With the smaller sizes too, so that the result can be pruned like any other model.

    The terms keep any penalties that they have on `path`.
    """
    objective = data.objective(settings)
    plain = tuple(term for term in terms if tabled_input(term) is None)
    full = replace(settings, max_terms=len(plain) + 1, kept=(), verbose=0)
    grown = in_groups(grow(replace(data, kept=plain), objective, full), settings)
    shrunken = shrink_again(grown.objective, grown.fit, terms, path)
    return shrunken or (grown.objective, prune(grown))


def _filled(terms: Terms, model: Model, data: Dataset) -> Terms:
    """Gaps that are new in these rows count as the median that the model has used for them."""

    def filled(factor: Factor) -> Factor:
        old, new = model.columns[factor.variable], data.columns[factor.variable]
        if isinstance(factor, Curve) and new.has_gaps and not old.needs_fill:
            return factor._changed(gap_fill=old.median)
        return factor

    return rewritten(terms, filled)


def _moved(terms: Terms, moves: Moves) -> Terms:
    def moved(factor: Factor) -> Factor:
        key = factor.variable, (factor._corner or (math.nan,))[0]
        return factor._at(moves[key]) if key in moves else factor

    return tuple(dict.fromkeys(rewritten(terms, moved)))


def _knots(terms: Terms) -> set[Knot]:
    return {(j, knot) for term in terms for j, knot, _ in term.get_knot_info()}


def _rounded(data: Dataset, objective: Objective, fit: Fit, knots: list[Knot]) -> dict[Knot, float]:
    """For each knot in turn, the roundest value that costs next to nothing."""

    def refitted(terms: Terms, known: Fit) -> Fit:
        return objective.fit(terms, known.coefficients, tolerance=EXACT)

    fit, moves = refitted(fit.terms, fit), {}
    ceiling = fit.loss + _ALL_KNOTS_COST * objective.left_by(fit)
    for position, (j, knot) in enumerate(knots):
        fair_share = min(1, 2 / (len(knots) - position)) * (ceiling - fit.loss)
        limit = fit.loss + min(_KNOT_COST * fit.dispersion, fair_share) + objective.negligible
        for places in round_values(data.columns[j], knot):
            if knot in places:
                break
            ahead = [later for k, later in knots[position + 1 :] if k == j]
            trials = {x: _moved(fit.terms, {(j, knot): x}) for x in places if x not in ahead}
            fits = {
                place: refitted(terms, fit)
                for place, terms in trials.items()
                if len(data.independent(terms[1:])) == len(fit.terms) - 1
            }
            best = min(fits, key=lambda place: fits[place].loss, default=None)
            if best is not None and fits[best].loss <= limit:
                fit, moves[j, knot] = fits[best], best
                break
    return moves


def _costs(
    model: Model, data: Dataset, objective: Objective, fit: Fit, is_edited: bool
) -> Iterator[tuple[str, str]]:
    on_rows = objective.on_rows
    terms = (INTERCEPT, *_filled(model.terms[1:], model, data))
    name = "the model before"
    rival = fit._replace(terms=terms, coefficients=model.coefficients)
    if is_edited:
        terms = (INTERCEPT, *data.independent(terms[1:]))
        name = "the unedited terms, refitted"
        rival = on_rows.refitted(terms, rival, EXACT)
    loss = on_rows.calibrated(fit).loss
    new, old = (mean_loss(loss, on_rows.predictions(each)) for each in (fit, rival))
    change = f"{new / old - 1:+.2%}" if old > 0 else f"{new - old:+.3g}"
    text = f"mean loss {new:.6g} on these rows, against {old:.6g} for {name} ({change})"
    yield "Cost of the edits" if is_edited else "Recalibrated", text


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


def refit(model: Model, data: Dataset, settings: Settings) -> Model:
    """Refit every size on the pruning path. `data` must be encoded as the model reads it."""
    path, training = model.path, model.training
    assert path is not None
    data = replace(data, columns=model.columns, compile=Compiler(model.columns))
    objective = data.objective(settings)

    def fitted(members: tuple[int, ...]) -> Fit:
        terms: Terms = tuple(path.pool[m] for m in members)
        return exact_fit(objective, terms, objective.null.start_for(terms))

    sizes = [fitted(subset.members) for subset in path.subsets]
    selected = [
        fit if subset.selected == subset.members else fitted(subset.selected)
        for fit, subset in zip(sizes, path.subsets, strict=True)
    ]
    fit = sizes[path.sizes.index(len(model.terms))]
    history = (training.steps, training.stop_reason)
    return assemble(data, settings, Outcome(objective, fit, sizes[0], *history, sizes, selected))
