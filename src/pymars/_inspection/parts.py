"""What each input does to a prediction: the centred parts that add up to it, and its slopes."""

import math
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from pymars._data.columns import quoted
from pymars._model.anova import Inputs, inputs_of, subsets_of
from pymars._model.equation import Equation
from pymars._model.factors import Curve
from pymars._model.model import Model
from pymars._model.terms import INTERCEPT, BasisFunction
from pymars._numeric.arrays import Floats
from pymars.exceptions import ApproximationWarning

UNPURIFIED = (
    "This model lacks the moments that purified effects need, as one of format 1 or of a very high "
    "degree does. Its effects are sums of terms, which depend on how the equation is written."
)


def warn_if_unpurified(model: Model) -> None:
    if not model.is_purified:
        warnings.warn(UNPURIFIED, ApproximationWarning, stacklevel=3)


def total(model: Model, equations: Iterable[Equation]) -> Equation:
    """Their sum, which is 0 if there are none."""
    sums: dict[BasisFunction, Floats] = {INTERCEPT: np.zeros(len(model.output_names))}
    for equation in equations:
        for term, coefficients in zip(equation.terms, equation.coefficients, strict=True):
            sums[term] = sums.get(term, 0.0) + coefficients
    return Equation(model.columns, tuple(sums), np.array(list(sums.values())))


def main_effect(model: Model, variable: int) -> Equation:
    function = model.functions.get((variable,))
    return total(model, []) if function is None else function.equation


def shapley_values(model: Model) -> dict[Inputs, Equation]:
    """For each input in use, its Shapley value as an equation.

    The inputs outside a coalition are drawn together from a training row, so a term is then worth
    its piece on the inputs inside, times the mean of its piece on the rest.
    """
    if model.is_additive or model.piece_moments is None:
        return _shared_equally(model)
    pieces, products = model.piece_moments
    shares = {j: np.zeros((len(pieces.terms), len(model.output_names))) for j in model.used}
    for m, term in enumerate(model.terms):
        inputs = inputs_of(term)
        for inside in subsets_of(inputs):
            outside = tuple(j for j in inputs if j not in inside)
            worth = products[0, pieces.position(m, outside)] * model.coefficients[m]
            worth = worth / math.comb(len(inputs), len(inside))
            position = pieces.position(m, inside)
            for j in inputs:
                shares[j][position] += worth / (len(inside) if j in inside else -len(outside))
    values: dict[Inputs, Equation] = {}
    for j, share in shares.items():
        kept = [0, *(np.flatnonzero(share[1:].any(axis=1)) + 1).tolist()]
        values[j,] = Equation(model.columns, tuple(pieces.terms[m] for m in kept), share[kept])
    return values


def _shared_equally(model: Model) -> dict[Inputs, Equation]:
    shares: dict[int, list[Equation]] = {j: [] for j in model.used}
    for inputs, (summed, _) in model.sums_of_terms.items():
        for j in inputs:
            shares[j].append(
                Equation(summed.columns, summed.terms, summed.coefficients / len(inputs))
            )
    return {(j,): total(model, equations) for j, equations in shares.items()}


def variance_shares(model: Model) -> Floats:
    """Each input's share of the variance of the main effects and interactions.

    Input j has the sum of Var(f_u) / |u| over the purified functions f_u that read it. For
    independent inputs that is its Shapley effect (Owen, 2014), which lies between its first and
    total Sobol indices. The variances are over the training rows, so with correlated inputs the
    corners that hold no rows do not count.
    """
    if model.piece_moments is None:
        return model.effects.shares
    pieces, products = model.piece_moments
    variances = np.zeros((len(model.columns), len(model.output_names)))
    for inputs, (function, _) in model.functions.items():
        members = [pieces.positions[term] for term in function.terms]
        means = products[0, members]
        covariance = products[np.ix_(members, members)] - np.outer(means, means)
        variance = (function.coefficients * (covariance @ function.coefficients)).sum(axis=0)
        variances[list(inputs)] += np.maximum(variance, 0.0) / len(inputs)
    if model.moments is not None:  # the outputs weigh as they did in the fit, whatever their units
        pooled = variances @ model.moments.curvatures
    else:
        totals = variances.sum(axis=0)
        pooled = variances @ (1 / np.where(totals > 0, totals, np.inf))
    return np.asarray(pooled / (pooled.sum() or 1.0))


def parts_by(model: Model, by: str) -> dict[str, Equation]:
    """The parts of `explain`, under their labels, as they are inside the model's bound."""
    if by not in ("effect", "input", "terms"):
        raise ValueError(f"by must be 'effect', 'input' or 'terms'; got {by!r}.")
    if by == "input":
        parts = shapley_values(model)
    else:
        functions = model.functions if by == "effect" else model.sums_of_terms
        parts = {inputs: function.equation for inputs, function in functions.items()}
    return {function_label(model, inputs): part for inputs, part in parts.items()}


def along(equation: Equation, variable: int, values: Floats) -> Floats:
    """The equation at some encoded values of one input, the rest being typical: (n, n_outputs)."""
    return at(equation, {variable: values})


def at(equation: Equation, given: dict[int, Floats]) -> Floats:
    """As `along`, for several inputs. Special values count as such, and nothing is clipped."""
    marked = {j: equation.columns[j].marked(values) for j, values in given.items()}
    return equation.linear(table_with(equation, marked))


def table_with(equation: Equation, given: dict[int, Floats]) -> Floats:
    """An encoded table with some inputs given, and the rest at their median or commonest level."""
    typical = [column.typical for column in equation.columns]
    n_rows = len(next(iter(given.values())))
    table = np.tile(np.array(typical, dtype=np.float64), (n_rows, 1))
    for variable, values in given.items():
        table[:, variable] = values
    return table


def partners(model: Model, variable: int) -> list[str]:
    """The names of the inputs that share a term with this one."""
    others = {j for term in model.terms if variable in term.variables for j in term.variables}
    return [model.columns[j].name for j in sorted(others - {variable})]


def function_label(model: Model, variables: Sequence[int]) -> str:
    """A main effect has its column's name, and an interaction one like `age * water`."""
    names = [model.columns[j].name for j in variables]
    return names[0] if len(names) == 1 else _unclaimed(model, " * ".join(map(quoted, names)))


def explain(model: Model, prepared: Floats, offset: Floats | None, by: str) -> pd.DataFrame:
    """What the baseline, each part and the offset add to each row."""
    shape = (len(prepared), model.coefficients.shape[1])
    parts = {_unclaimed(model, "baseline"): model.baseline}
    parts |= _within_bound(model, parts_by(model, by), prepared)
    if offset is not None:
        parts[_unclaimed(model, "offset")] = offset
    if model.response.levels:
        linear = model.linear(prepared) + (0.0 if offset is None else offset)
        parts[_unclaimed(model, "uncrossing")] = model.response.link.inverse(linear) - linear
    labels = pd.Index(list(parts))
    if model.response.is_matrix:
        labels = pd.MultiIndex.from_product([labels, model.output_names], names=[None, "output"])
    values = np.hstack([np.broadcast_to(part, shape) for part in parts.values()])
    return pd.DataFrame(values, columns=labels)


def _within_bound(model: Model, parts: dict[str, Equation], prepared: Floats) -> dict[str, Floats]:
    """The parts' values. Where the bound holds a row, those inside it shrink in proportion."""
    values = {label: part.linear(prepared) for label, part in parts.items()}
    excess = model.excess(prepared)
    if excess.any():
        held = [label for label, part in parts.items() if model.holds(part)]
        together = np.sum([values[label] for label in held], axis=0)
        kept = 1 - np.divide(excess, together, out=np.zeros_like(excess), where=excess != 0)
        values |= {label: kept * values[label] for label in held}
    return values


def _unclaimed(model: Model, label: str) -> str:
    """The label, in as many brackets as it takes to differ from every column's name."""
    while any(column.name == label for column in model.columns):
        label = f"({label})"
    return label


def gradient(equation: Equation, prepared: Floats) -> Floats:
    """The slope along each input on the link scale, (n, n_inputs, n_outputs).

    By the product rule, each factor adds its own slope times the rest of the terms that hold it.
    """
    holders: dict[Curve, list[int]] = {}
    for position, term in enumerate(equation.terms):
        for factor in term.hinges:
            if isinstance(factor, Curve):
                holders.setdefault(factor, []).append(position)

    slopes = np.zeros((*prepared.shape, equation.coefficients.shape[1]))
    for factor, members in holders.items():
        cofactors = tuple(
            BasisFunction(other for other in equation.terms[m].hinges if other != factor)
            for m in members
        )
        rest = Equation(equation.columns, cofactors, equation.coefficients[members])
        slope = factor._slope(prepared, equation.columns[factor.variable])
        slopes[:, factor.variable] += slope[:, None] * rest.linear(prepared)
    slopes[np.isnan(prepared)] = 0.0
    return slopes


def slopes_of(model: Model, table: Floats, offset: Floats | None) -> Floats:
    """The gradient of the prediction, or of a classifier's scores, at encoded rows."""
    prepared = model.prepare(table)
    slopes = gradient(model, prepared)
    slopes[table != prepared] = 0.0
    slopes[:, list(model.held_inputs)] *= (model.excess(prepared) == 0)[:, None]
    linear = model.linear(prepared) + (0.0 if offset is None else offset)
    return model.shaped(model.response.slopes(linear, slopes))
