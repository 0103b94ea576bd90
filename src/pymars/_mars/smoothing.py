"""Friedman's piecewise-cubic version of a model (1991, section 3.7)."""

from collections.abc import Sequence

from pymars._data.columns import Column
from pymars._glm.objective import Fit, Objective, polish
from pymars._model.effects import group_by_inputs
from pymars._model.factors import CubicHinge, Factor, HingeFunction
from pymars._model.terms import BasisFunction, Terms

_REACHES = 0.5, 0.15, 0.04, 0.01


def smooth_fit(objective: Objective, fit: Fit, columns: Sequence[Column]) -> Fit:
    terms = smoothed(fit.terms, columns)
    on_rows = objective.on_rows
    if terms == fit.terms:
        return fit
    return polish(on_rows, on_rows.fit(terms, fit.coefficients))._replace(relief=fit.relief)


def widest_fit(objective: Objective, fit: Fit, columns: Sequence[Column], tolerance: float) -> Fit:
    """The fit with its corners rounded as widely as a rise of `tolerance` in mean loss allows."""
    limit, rounded = fit.loss + tolerance * objective.rows.n_samples, fit
    for reach in _REACHES:
        terms = smoothed(fit.terms, columns, reach)
        if terms == fit.terms or (rounded := objective.fit(terms, fit.coefficients)).loss <= limit:
            break
    return rounded


def smoothed(terms: Terms, columns: Sequence[Column], reach: float = 0.5) -> Terms:
    """The terms with each hinge rounded, over `reach` of the way to the next knot or the end.

    A knot's neighbours are the other knots on its input within the same ANOVA function.
    """
    result = list(terms)
    for variables, members in group_by_inputs(terms).items():
        knots = {j: {columns[j].low, columns[j].high} for j in variables if columns[j].quantiles}
        for member in members:
            for variable, knot, _ in terms[member].get_knot_info():
                knots[variable].add(knot)
        for member in members:
            result[member] = BasisFunction(_rounded(f, knots, reach) for f in terms[member].hinges)
    return tuple(result)


def _rounded(factor: Factor, knots: dict[int, set[float]], reach: float) -> Factor:
    if not isinstance(factor, HingeFunction):
        return factor
    knot, others = factor.knot, knots[factor.variable]
    if not min(others) < knot < max(others):  # a kept knot may lie beyond the data
        return factor
    below = max(t for t in others if t < knot)
    above = min(t for t in others if t > knot)
    return CubicHinge(
        factor.variable,
        knot,
        factor.direction,
        reach * below + (1 - reach) * knot,
        reach * above + (1 - reach) * knot,
        factor.gap_fill,
    )
