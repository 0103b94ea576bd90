"""`refit` and `banded`: change a model's terms, and fit their coefficients with no search."""

import math
import warnings
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from pymars._estimators.edits import Edits, Moves, is_apart
from pymars._glm.objective import EXACT, Fit, Objective, exact_fit
from pymars._glm.sums import RowPredictions, mean_loss
from pymars._mars.assembly import Outcome, assemble
from pymars._mars.backward import prune
from pymars._mars.banding import Bands, choose_bands
from pymars._mars.clustered import in_groups
from pymars._mars.dataset import Dataset, require_independent
from pymars._mars.forward import grow
from pymars._mars.knot_moves import Knot
from pymars._mars.overrides import Around, Overrides
from pymars._mars.round_values import round_values
from pymars._mars.settings import Settings
from pymars._mars.shrinkage import shrink, shrink_again, stored_shrinkage
from pymars._model.equation import Compiler
from pymars._model.factors import Curve, Factor, HingeFunction
from pymars._model.jumps import tabled_input
from pymars._model.model import Model
from pymars._model.records import PruningPath
from pymars._model.terms import INTERCEPT, BasisFunction, Names, Terms, rewritten
from pymars.exceptions import DependentTermsWarning

Note = tuple[str, str]  # a label and a text, for the summary

_KNOT_COST = 2.0  # dispersions that rounding one knot may cost: about 1.4 standard errors
_ALL_KNOTS_COST = 0.01  # of the loss


def edit(model: Model, data: Dataset, settings: Settings, edits: Edits) -> Model:
    """`data` must be encoded as the model reads it."""

    def carried(terms: Iterable[BasisFunction]) -> Terms:
        return _filled(_moved(tuple(terms), edits.moves), model, data)

    removed = edits.drop | _replaced(model, edits)
    overrides = {
        data.with_gap_fills(carried([term])[0]): value
        for term, value in _overrides(model, edits, removed).items()
    }
    staying = carried(term for term in model.terms[1:] if term not in removed)
    old = tuple(term for term in staying if term not in overrides)
    added = tuple(term for term in map(data.with_gap_fills, edits.add) if term not in overrides)
    terms = data.independent((*old, *added))
    require_independent(added, tuple(term for term in terms if term not in old), data, "add")
    names = Names(data.columns, (*model.terms, *old, *added, *overrides))
    _require_effective([t for t in overrides if t not in staying], terms, data, names)
    lost = [names.term(term) for term in old if term not in terms]
    if lost:
        warnings.warn(
            f"Left out {'; '.join(lost)}: on these rows, each is constant or a sum of other terms.",
            DependentTermsWarning,
            stacklevel=3,
        )
    kept = carried(edits.kept)
    data = replace(data, kept=tuple(term for term in terms if term in kept))
    settings = replace(settings, unbounded=_wholly_set(overrides, terms))
    around = Around(_unclipped(data, overrides), settings, overrides)
    path = None if settings.shrinkage == "none" else model.path
    objective, fits = _fit_every_size(around, terms, path)
    moves = dict(edits.moves)
    if edits.round:
        free = _knots(terms) - _knots(added) - _knots(data.kept)
        moves = _rounded(data, objective.on_rows, fits[-1], sorted(free))
        rounded = tuple(term for term in _moved(terms, moves) if term not in overrides)
        objective, fits = _fit_every_size(around, data.independent(rounded), path)

    notes = list(_notes(model, edits, names, added, moves))
    left_out = [("Left out", f"{term} (it adds nothing on these rows)") for term in lost]
    return _edited(model, around, objective, fits, notes, edits.inputs, left_out)


def band(
    model: Model, data: Dataset, settings: Settings, bands: Mapping[int, Bands], kept: Terms
) -> Model:
    """`data` must be encoded as the model reads it."""
    read = replace(model, terms=(INTERCEPT, *_filled(model.terms[1:], model, data)))
    settings = replace(settings, rules=replace(settings.rules, hinge_types=(HingeFunction,)))
    kept_inputs = {j for term in kept for j in term.variables}
    terms, overrides, directions = choose_bands(read, data, settings, bands, kept_inputs)
    # Where noise would turn a step against a constraint, or against the direction of the whole
    # effect, that step is held at 0, and its two bands become one.
    held = replace(settings, constraints=(*settings.constraints, *directions))
    while True:
        trial = Around(data, held, overrides)
        fit = trial.sizes(*_fit_bands(trial, terms))[1][-1]
        idle = {term for term, c in zip(fit.terms, fit.coefficients, strict=True) if not c.any()}
        if idle.isdisjoint(terms):
            break
        terms = tuple(term for term in terms if term not in idle)
    around = Around(data, settings, overrides)
    objective, fits = _fit_bands(around, terms)
    notes = [("Banded", "each input is in steps or groups, which a rating table shows exactly")]
    name = Names(model.columns, ()).name
    for j in sorted({j for term in overrides for j in term.variables}):
        notes.append(("Fixed", f"each band of {name(j)}, at the mean of its earlier values"))
    return _edited(model, around, objective, fits, notes, set(range(len(model.columns))))


def _fit_bands(around: Around, terms: Terms) -> tuple[Objective, list[Fit]]:
    """Shrunk as searched terms are, if the settings shrink those."""
    objective, fits = _fit_every_size(around, terms, None)
    if around.settings.shrinkage != "all" or not terms:
        return objective, fits
    rules = replace(around.settings.rules, frozen=frozenset(range(len(around.data.columns))))
    given = replace(around.settings, rules=rules, max_terms=len(terms) + 1)
    shrunken = shrink(around.data, objective, given, fits[-1], len(terms) + 1, weak=False)
    return shrunken or (objective, fits)


def _replaced(model: Model, edits: Edits) -> set[BasisFunction]:
    """The terms that give way to a whole effect."""
    terms = (term for term in model.terms if not edits.effects.keys().isdisjoint(term.variables))
    return {term for term in terms if not is_apart(term)}


def _overrides(model: Model, edits: Edits, removed: Container[BasisFunction]) -> Overrides:
    """The model's that are left, and the new ones."""
    earlier = {term: value for term, value in model.overrides.items() if term not in removed}
    effects = {term: value for effect in edits.effects.values() for term, value in effect.items()}
    together = {**earlier, **edits.coefficients, **effects}
    return {term: value for term, value in together.items() if value is not None}


def _require_effective(
    fixed: Iterable[BasisFunction], fitted: Terms, data: Dataset, names: Names
) -> None:
    """The fitted terms would make up for whatever a sum of them was set to."""
    for term in fixed:
        rivals = tuple(other for other in fitted if set(other.variables) & set(term.variables))
        if rivals and data.independent((term,)) and term not in data.independent((*rivals, term)):
            raise ValueError(
                f"fix has {names.term(term)!r}, which is a sum of other terms, so they would undo "
                f"it. Fix one of those, such as {names.term(rivals[0])!r}, or the whole effect."
            )


def _wholly_set(overrides: Overrides, fitted: Terms) -> frozenset[int]:
    """The inputs whose effects are all as the user set them, but for gaps and special values."""
    shared = (term for term in (*fitted, *overrides) if term.degree > 1 or term not in overrides)
    free = {j for term in shared if not is_apart(term) for j in term.variables}
    return frozenset(j for term in overrides for j in term.variables) - free


def _unclipped(data: Dataset, overrides: Overrides) -> Dataset:
    """An input whose set terms bend beyond the rows must be followed there."""
    columns = list(data.columns)
    for j, knot in _knots(tuple(overrides)):
        if not columns[j].low <= knot <= columns[j].high:
            columns[j] = replace(columns[j], clipped=False, reach=None)
    return replace(data, columns=tuple(columns))


def _notes(model: Model, edits: Edits, names: Names, added: Terms, moves: Moves) -> Iterator[Note]:
    products = {term for term in _replaced(model, edits) if term.degree > 1}
    for term in model.terms:
        if term in edits.drop or term in products:
            yield "Dropped", names.term(term)
    for term in added:
        yield "Added", names.term(term)
    alone = Names(model.columns, ()).value  # with no more digits than it needs itself
    for (j, old), new in moves.items():
        yield "Moved", f"the knot of {names.name(j)} from {names.value(j, old)} to {alone(j, new)}"
    for j in edits.effects:
        yield "Fixed", f"the whole effect of {names.name(j)}"
    for term, value in edits.coefficients.items():
        label = names.term(term)
        yield ("Freed", label) if value is None else ("Fixed", f"{label} at {value:.6g}")


def _edited(
    model: Model,
    around: Around,
    objective: Objective,
    fits: list[Fit],
    notes: Sequence[Note],
    inputs: set[int],
    remarks: Sequence[Note] = (),
) -> Model:
    """The model of the last fit, with the notes of the edits and what they cost."""
    data, settings = around.whole
    objective, fits = around.sizes(objective, fits)
    cost = _cost(model, data, settings, objective, fits[-1], is_edited=bool(notes))
    steps, reason = model.training.steps, "refitted: the terms were given, with no search"
    edited = assemble(data, settings, Outcome(objective, fits[-1], fits[0], steps, reason, fits))
    training = replace(
        edited.training,
        edits=(*model.training.edits, *notes, *remarks, cost),
        edited_inputs=tuple(sorted({*model.training.edited_inputs, *inputs})),
        has_groups=model.training.has_groups or settings.has_groups,
        n_overrides=len(around.overrides),
    )
    return replace(edited, training=training)


def _fit_every_size(
    around: Around, terms: Terms, path: PruningPath | None
) -> tuple[Objective, list[Fit]]:
    """With the smaller sizes too, so that the result can be pruned like any other model.

    The terms keep any penalties that they have on `path`.
    """
    data, settings = around.data, around.settings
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


def _cost(
    model: Model, data: Dataset, settings: Settings, objective: Objective, fit: Fit, is_edited: bool
) -> Note:
    on_rows = objective.on_rows
    terms = (INTERCEPT, *_filled(model.terms[1:], model, data))
    name = "the model before"
    rival = fit._replace(terms=terms, coefficients=model.coefficients)
    before = on_rows.predictions(rival)
    if is_edited:
        name, before = "the unedited terms, refitted", _refitted(model, data, settings, rival)
    loss = on_rows.calibrated(fit).loss
    new, old = mean_loss(loss, on_rows.predictions(fit)), mean_loss(loss, before)
    change = f"{new / old - 1:+.2%}" if old > 0 else f"{new - old:+.3g}"
    text = f"mean loss {new:.6g} on these rows, against {old:.6g} for {name} ({change})"
    return "Cost of the edits" if is_edited else "Recalibrated", text


def _refitted(model: Model, data: Dataset, settings: Settings, fit: Fit) -> RowPredictions:
    """The model's own terms, which `fit` has, under its penalties and around its overrides."""
    n_fitted = len(fit.terms) - len(model.overrides)
    overrides = dict(zip(fit.terms[n_fitted:], model.overrides.values(), strict=True))
    objective = Around(data, settings, overrides).data.objective(settings)
    path = None if settings.shrinkage == "none" else model.path
    held = replace(objective.constraints, given=overrides)
    objective = replace(objective, blocks=(stored_shrinkage(objective, path),), constraints=held)
    terms = (INTERCEPT, *data.independent(fit.terms[1:n_fitted]))
    return objective.predictions(exact_fit(objective, terms, fit.start_for(terms)))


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
