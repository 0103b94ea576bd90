"""Check that the parts of a model from a file agree with each other.

Unpacking has checked each field's type. The compiled kernels also trust every index and shape.
"""

import math
from collections.abc import Sequence
from typing import Any

from pymars._data.columns import Column
from pymars._glm.losses import LOSSES
from pymars._glm.losses.base import Profiled
from pymars._model import records
from pymars._model.anova import Pieces
from pymars._model.effects import group_by_inputs
from pymars._model.equation import Bound, Equation
from pymars._model.intervals import LEVELS, Intervals
from pymars._model.model import Model
from pymars._model.responses import Classes, Response
from pymars._model.terms import INTERCEPT, Terms
from pymars._model.withholding import withheld_in
from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.terms import MAX_SPECIALS
from pymars._storage import values

_N_QUANTILES = 21


def check(model: Model) -> None:
    """Raise a ValueError that names the first part which does not fit the rest."""
    _response(model.response)
    n_terms, n_outputs = len(model.terms), len(model.output_names)
    _equation(model, n_outputs)
    require(_distinct([column.name for column in model.columns]), "two columns have the same name")
    _training(model.training, model.columns)
    require(0 <= model.training.n_overrides < n_terms, "there are more overrides than terms")
    require(model.quality.penalty >= 0, "the penalty is negative")
    subsets = model.path.subsets if model.path else ()
    for quality in (model.quality, *(subset.quality for subset in subsets)):
        fits = model.response.accepts_shape(quality.shape)
        require(fits, "the loss's shape is missing, or out of place")
    if model.moments is not None:
        _moments(model.moments, model.terms, n_outputs)
    else:
        _effects(model.recorded_effects, model)
    if model.path is not None:
        _path(model.path, model.columns, n_outputs)
        require(model.path.n_fixed <= n_terms, "the model lacks terms that it must keep")
    for stage in model.stages:
        _positions(stage.members, n_terms, "a stage's members")
        _shape(stage.coefficients, "a stage's coefficients", len(stage.members), n_outputs)
        _bound(stage.bound, n_terms, n_outputs)
    if tuning := model.tuning:
        for table in (tuning.results, tuning.stability, tuning.frontier):
            require(len(set(map(len, table.values()))) <= 1, "a tuning table has ragged columns")
        sizes = model.path.sizes if model.path else None
        require(tuning.frontier.get("n_terms") == sizes, "the frontier is of other sizes")
    for exposure in model.exposures:
        _positions(exposure.inputs, len(model.columns), "an exposure's inputs")
        columns = (model.columns[j] for j in exposure.inputs)
        _shape(
            exposure.totals, "an exposure", math.prod(map(Column.n_cells, columns, exposure.edges))
        )
        require(len(exposure.edges) == len(exposure.inputs), "an exposure lacks an input's edges")
    if model.intervals is not None:
        _intervals(model.intervals, model)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _distinct(items: Sequence[Any]) -> bool:
    return len(set(items)) == len(items)


def _shape(array: Floats, name: str, *shape: int) -> None:
    require(array.shape == shape, f"{name} should have shape {shape}")


def _positions(positions: Sequence[int], count: int, name: str) -> None:
    fits = _distinct(positions) and all(0 <= position < count for position in positions)
    require(fits, f"{name} should be distinct positions below {count}")


def _equation(equation: Equation, n_outputs: int) -> None:
    require(equation.columns, "there are no columns")
    for column in equation.columns:
        _column(column)
    _basis(equation.terms, equation.columns, "terms")
    require(not withheld_in(equation.terms), "the equation has a factor that is withheld")
    _shape(equation.coefficients, "coefficients", len(equation.terms), n_outputs)
    _bound(equation.bound, len(equation.terms), n_outputs)


def _bound(bound: Bound | None, n_terms: int, n_outputs: int) -> None:
    if bound is not None:
        _positions(bound.members, n_terms, "a bound's members")
        for limits in (bound.low, bound.high):
            _shape(limits, "a bound's limits", n_outputs)
        require((bound.low <= bound.high).all(), "a bound's limits are the wrong way round")


def _column(column: Column) -> None:
    levels, shares, quantiles = column.levels, column.shares, column.quantiles
    fits = all(cycle.is_valid for cycle in column.cycles) and _distinct(column.cycles)
    fits &= not (column.cycles and (column.is_categorical or column.clipped))
    require(fits, f"column {column.name!r} has a cycle that cannot work")
    fits = _distinct(column.specials) and len(column.specials) <= MAX_SPECIALS
    fits &= column.kind == "number" or not column.specials
    require(fits, f"column {column.name!r} has special values that cannot work")
    if column.is_categorical:
        fits = levels[-1:] == (None,) and _distinct(levels) and len(shares) == len(levels)
        require(
            fits and min(shares) >= 0 and not (quantiles or column.clipped),
            f"column {column.name!r} should have distinct levels that end in null, a share for "
            "each, and no range",
        )
    else:
        fits = len(quantiles) == _N_QUANTILES and list(quantiles) == sorted(quantiles)
        require(len(column.cumulative) in (0, _N_QUANTILES), "cumulative shares are missing")
        require(
            fits and not (levels or shares),
            f"column {column.name!r} should have {_N_QUANTILES} sorted quantiles, and no levels",
        )


def _basis(terms: Terms, columns: Sequence[Column], name: str) -> None:
    _factors(terms, columns)
    fits = terms[:1] == (INTERCEPT,) and _distinct(terms)
    require(fits, f"{name} should be distinct, with the intercept first")


def _factors(terms: Terms, columns: Sequence[Column]) -> None:
    for factor in (factor for term in terms for factor in term.hinges):
        j = factor.variable
        require(0 <= j < len(columns), f"a factor reads column {j} of only {len(columns)}")
        if problem := factor._problem_with(columns[j]):
            raise ValueError(problem)


def _response(response: Response) -> None:
    if problem := response.problem():
        raise ValueError(problem)
    if isinstance(response, Classes):
        values.require_array(list(response.classes), response.class_dtype)
    elif type(response) is Response:
        loss, link = response.loss, response.link
        family = LOSSES.get(loss.partition(" ")[0])  # a level or a power may follow the name
        fits = family is not None and link == family.link and not issubclass(family, Profiled)
        require(fits, f"the loss {loss!r} does not go with the {link.name} link")


def _training(training: records.Training, columns: Sequence[Column]) -> None:
    criterion, (shapes, linear, groups) = training.criterion, training.constraints
    counts = training.n_rows, criterion.width, criterion.n_samples, criterion.n_effective
    require(min(counts) > 0 and max(counts[:2]) <= 2**53, "the sample's size is out of range")
    require(training.steps, "there are no steps")
    for step in training.steps:
        _factors(step.terms, columns)
    for inputs in (*shapes.values(), linear, *groups, training.edited_inputs):
        _positions(inputs, len(columns), "constrained or edited inputs")


def _moments(moments: records.Moments | None, terms: Terms, n_outputs: int) -> None:
    if moments is None:
        raise ValueError("a subset has no moments")
    n_terms = len(terms)
    _pieces(moments.pieces, terms)
    _shape(moments.means, "means", n_terms)
    _shape(moments.covariance, "covariance", n_terms, n_terms)
    if moments.information is not None:
        _shape(moments.information, "information", n_terms, n_terms)
    _shape(moments.curvatures, "curvatures", n_outputs)
    require((moments.curvatures >= 0).all(), "a curvature is negative")


def _pieces(stored: Floats | None, terms: Terms) -> None:
    if stored is not None:
        require(Pieces.are_few(terms), "the terms have too many pieces")
        _shape(stored, "pieces", int(Pieces(terms).stored.sum()))


def _effects(effects: records.Effects | None, equation: Equation) -> None:
    if effects is None:
        raise ValueError("there are neither moments nor recorded effects")
    functions = [function.variables for function in effects.functions]
    groups = list(group_by_inputs(equation.terms))
    require(functions[: len(groups)] == groups, "the effects are of other terms")
    _pieces(effects.pieces, equation.terms)
    if effects.pieces is not None:
        implied = set(Pieces(equation.terms).by_inputs) - {()}
        require(set(functions) == implied, "the effects are of other terms")
    _shape(effects.term_means, "term_means", len(equation.terms))
    for array in (effects.rss_importance, effects.gcv_importance, effects.subset_counts):
        _shape(array, "importances", len(equation.columns))


def _path(path: records.PruningPath, columns: Sequence[Column], n_outputs: int) -> None:
    _basis(path.pool, columns, "the pool's terms")
    sizes = path.sizes
    require(sizes[:1] == [1] and sizes == sorted(set(sizes)), "the path's sizes should rise from 1")
    require(path.n_fixed in sizes, "the path lacks the size that it must keep")
    require(
        all(0 <= (charge or 0) < 100 for charge in path.surcharge), "a surcharge is out of range"
    )
    if path.precisions is not None:
        _shape(path.precisions, "the precisions", len(path.pool))
        require(path.precisions.min() >= 0, "a precision is negative")
    require(set(path.weak) <= set(range(len(path.pool))), "a weak term is not in the pool")
    if path.moments is not None:
        _moments(path.moments, path.pool, n_outputs)
    for size, subset in zip(sizes, path.subsets, strict=True):
        for members in (subset.members, subset.selected):
            _positions(members, len(path.pool), "a subset's members")
            fits = len(members) == size and members[0] == 0
            require(fits, f"subset {size} should have as many terms, the intercept first")
        if path.moments is None:
            _moments(subset.moments, tuple(path.pool[m] for m in subset.members), n_outputs)
        _shape(subset.coefficients, "a subset's coefficients", size, n_outputs)
        _bound(subset.bound, size, n_outputs)


def _intervals(intervals: Intervals, equation: Model) -> None:
    n_outputs, errors = equation.coefficients.shape[1], intervals.errors
    n_spreads = n_outputs if intervals.variances is None else 0
    require(len(intervals.spreads) == n_spreads, "there should be a spread for each response")
    # A spread is given the model's own encoded table, so it must read the codes in the same way.
    levels = [*(column.levels for column in equation.columns), ()]
    for spread in intervals.spreads:
        _equation(spread, 1)
        fits = [column.levels for column in spread.columns] == levels
        require(fits, "a spread should read the model's columns, then its prediction")
    _shape(errors, "errors", len(errors), n_outputs)
    require((errors[1:] >= errors[:-1]).all() and intervals.n_errors > 0, "errors should be sorted")
    for name, array in (("variances", intervals.variances), ("zeros", intervals.zeros)):
        if array is not None:
            _shape(array, name, 2, n_outputs)
    n_sizes = len(equation.path.sizes) if equation.path else 0
    fits = len(intervals.shifts) == n_sizes and 0 <= intervals.size < max(1, n_sizes)
    require(fits, "the intervals should have shifts for each size")
    for shifts in intervals.shifts:
        _shape(shifts, "shifts", len(LEVELS), n_outputs)
