"""From the structs of the file format to a fitted model.

The schema has checked each field's type. This checks that the fields agree with each other, since
the compiled kernels trust every index and shape that they are given.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymars._core.arrays import Floats
from pymars._model import factors, records
from pymars._model.columns import Column
from pymars._model.effects import group_by_inputs
from pymars._model.model import Equation, Intervals, Model
from pymars._model.terms import INTERCEPT, BasisFunction, Terms
from pymars._storage import schema
from pymars._storage.values import decode

_N_QUANTILES = 21
_LINKS = {
    **dict.fromkeys(("squared_error", "absolute_error", "huber", "quantile"), ("identity",)),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), ("log",)),
    "log_loss": ("logit", "softmax"),
}


def unpack(stored: schema.Model) -> Model:
    """Raise a ValueError that names the first part which does not fit the rest."""
    response = _response(stored.response)
    n_outputs = len(response.classes if response.link == "softmax" else response.names)
    require(response.is_matrix or n_outputs == 1, "several outputs need is_matrix")
    equation = _equation(stored, n_outputs)
    require(_distinct([column.name for column in stored.columns]), "two columns have the same name")
    return Model(
        equation.columns,
        equation.terms,
        equation.coefficients,
        stored.named,
        response,
        _quality(stored.quality),
        _effects(stored.effects, equation),
        _training(stored.training, equation.columns),
        None if stored.path is None else _path(stored.path, equation),
        tuple(_stage(stage, equation) for stage in stored.stages),
        None if stored.tuning is None else _tuning(stored.tuning),
        None if stored.intervals is None else _intervals(stored.intervals, equation),
    )


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _distinct(items: Sequence[Any]) -> bool:
    return len(set(items)) == len(items)


def _vector(values: Sequence[schema.Real], length: int, name: str) -> Floats:
    require(len(values) == length, f"{name} should have {length} values")
    return np.array([*map(decode, values)], dtype=np.float64)


def _matrix(rows: schema.Matrix, height: int, width: int, name: str) -> Floats:
    fits = len(rows) == height and all(len(row) == width for row in rows)
    require(fits, f"{name} should have shape ({height}, {width})")
    return np.array(rows, dtype=np.float64)


def _positions(positions: list[int], count: int, name: str) -> tuple[int, ...]:
    fits = _distinct(positions) and all(position < count for position in positions)
    require(fits, f"{name} should be distinct positions below {count}")
    return tuple(positions)


def _equation(stored: schema.Equation, n_outputs: int) -> Equation:
    columns = tuple(map(_column, stored.columns))
    require(columns, "there are no columns")
    terms = _basis(stored.terms, columns, "terms")
    coefficients = _matrix(stored.coefficients, len(terms), n_outputs, "coefficients")
    return Equation(columns, terms, coefficients)


def _column(stored: schema.Column) -> Column:
    levels, shares, quantiles = tuple(decode(stored.levels)), stored.shares, stored.quantiles
    column = Column(
        stored.name,
        stored.kind,
        levels,
        tuple(shares),
        tuple(quantiles),
        stored.has_gaps,
        stored.clipped,
        stored.timed,
        stored.zone,
        tuple(stored.merged),
    )
    if column.is_categorical:
        fits = levels[-1:] == (None,) and _distinct(levels) and len(shares) == len(levels)
        require(
            fits and not (quantiles or column.clipped),
            f"column {column.name!r} should have distinct levels that end in null, a share for "
            "each, and no range",
        )
    else:
        fits = len(quantiles) == _N_QUANTILES and quantiles == sorted(quantiles)
        require(
            fits and not (levels or shares),
            f"column {column.name!r} should have {_N_QUANTILES} sorted quantiles, and no levels",
        )
    return column


def _basis(stored: schema.Terms, columns: Sequence[Column], name: str) -> Terms:
    terms = _terms(stored, columns)
    fits = terms[:1] == (INTERCEPT,) and _distinct(terms)
    require(fits, f"{name} should be distinct, with the intercept first")
    return terms


def _terms(stored: schema.Terms, columns: Sequence[Column]) -> Terms:
    return tuple(BasisFunction(_factor(factor, columns) for factor in term) for term in stored)


def _factor(stored: schema.Factor, columns: Sequence[Column]) -> factors.Factor:
    variable = stored.variable
    require(variable < len(columns), f"a factor reads column {variable} of only {len(columns)}")
    column = columns[variable]
    require(
        column.is_categorical == isinstance(stored, schema.Levels),
        f"a factor does not suit the {column.kind} column {column.name!r}",
    )
    match stored:
        case schema.Hinge(direction=sign) | schema.Cubic(direction=sign) if abs(sign) != 1:
            raise ValueError(f"a hinge on {column.name!r} has direction {sign}")
        case schema.Hinge(_, knot, direction):
            return factors.HingeFunction(variable, knot, direction)
        case schema.Cubic(_, knot, direction, lower, upper):
            fits = lower <= knot <= upper and lower < upper
            require(fits, f"a knot on {column.name!r} is not between its side knots")
            return factors.CubicHinge(variable, knot, direction, lower, upper)
        case schema.Linear(_, origin):
            return factors.Linear(variable, origin)
        case schema.Levels(_, listed, freedom):
            levels = tuple(decode(listed))
            fits = len(set(levels).intersection(column.levels)) == len(levels) > 0
            require(fits, f"a factor's levels do not match those of column {column.name!r}")
            return factors.LevelSet(variable, levels, freedom)
        case schema.Missing():
            return factors.IsMissing(variable)
        case schema.Present():
            return factors.IsPresent(variable)


def _response(stored: schema.Response) -> records.Response:
    loss, link, labels = stored.loss, stored.link, decode(stored.classes)
    links = _LINKS.get(loss.partition(" ")[0], ())  # a level or a power may follow the name
    require(link in links, f"the loss {loss!r} does not go with the {link} link")
    classes: tuple[Any, ...] = ()
    dtype = ""
    if loss == "log_loss":
        require(isinstance(labels, np.ndarray) and labels.ndim == 1, "classes should be a vector")
        classes, dtype = tuple(labels.tolist()), labels.dtype.str
        require(dtype != "|O" or all(isinstance(c, str) for c in classes), "a class is not text")
        fits = len(classes) == 2 if link == "logit" else len(classes) > 2
        require(fits and _distinct(classes), f"the classes do not go with the {link} link")
        require(len(stored.names) == 1, "a classifier has only one response")
        require(stored.is_matrix == (link == "softmax"), "is_matrix does not go with the classes")
    else:
        require(labels is None, f"the loss {loss!r} has no classes")
    return records.Response(
        tuple(stored.names), loss, link, stored.is_matrix, stored.needs_offset, classes, dtype
    )


def _quality(stored: schema.Quality) -> records.Quality:
    return records.Quality(
        decode(stored.loss), decode(stored.dispersion), decode(stored.gcv), stored.penalty
    )


def _effects(stored: schema.Effects, equation: Equation) -> records.Effects:
    functions = tuple(
        records.AnovaFunction(tuple(f.variables), decode(f.spread), decode(f.gcv_without))
        for f in stored.functions
    )
    require(
        [function.variables for function in functions] == list(group_by_inputs(equation.terms)),
        "the ANOVA functions do not match the terms",
    )
    n_inputs = len(equation.columns)
    return records.Effects(
        _vector(stored.term_means, len(equation.terms), "term_means"),
        functions,
        _vector(stored.rss_importance, n_inputs, "rss_importance"),
        _vector(stored.gcv_importance, n_inputs, "gcv_importance"),
        _vector(stored.subset_counts, n_inputs, "subset_counts"),
        decode(stored.condition_number),
    )


def _training(stored: schema.Training, columns: Sequence[Column]) -> records.Training:
    return records.Training(
        stored.n_rows,
        stored.n_samples,
        stored.weight_type,
        _quality(stored.null),
        stored.gcv_width,
        stored.gcv_strict,
        tuple(
            records.Step(_terms(step.terms, columns), decode(step.loss), decode(step.gcv))
            for step in stored.steps
        ),
        stored.stop_reason,
        stored.timings,
    )


def _path(stored: schema.PruningPath, equation: Equation) -> records.PruningPath:
    pool = _basis(stored.pool, equation.columns, "the pool's terms")
    n_outputs = equation.coefficients.shape[1]
    subsets = tuple(
        _subset(subset, size, len(pool), n_outputs) for size, subset in enumerate(stored.subsets, 1)
    )
    require(
        any(tuple(pool[m] for m in subset.members) == equation.terms for subset in subsets),
        "the terms are not on the pruning path",
    )
    dropped = _positions(stored.dropped, len(pool), "dropped")
    require(len(dropped) == len(subsets) - 1, "one term should be dropped between subsets")
    return records.PruningPath(
        pool, dropped, subsets, _moments(stored.moments, len(pool), n_outputs)
    )


def _subset(stored: schema.Subset, size: int, n_terms: int, n_outputs: int) -> records.Subset:
    members = _positions(stored.members, n_terms, "a subset's members")
    fits = len(members) == size and members[0] == 0
    require(fits, f"subset {size} should have as many terms, the intercept first")
    return records.Subset(
        members,
        _matrix(stored.coefficients, size, n_outputs, "a subset's coefficients"),
        _quality(stored.quality),
        _quality(stored.selection),
    )


def _moments(stored: schema.Moments, n_terms: int, n_outputs: int) -> records.Moments:
    return records.Moments(
        _vector(stored.means, n_terms, "means"),
        _matrix(stored.covariance, n_terms, n_terms, "covariance"),
        _matrix(stored.information, n_terms, n_terms, "information"),
        _vector(stored.stiffness, n_outputs, "stiffness"),
    )


def _stage(stored: schema.Stage, equation: Equation) -> records.Stage:
    n_terms, n_outputs = equation.coefficients.shape
    members = _positions(stored.members, n_terms, "a stage's members")
    require(members, "a stage has no terms")
    coefficients = _matrix(stored.coefficients, len(members), n_outputs, "a stage's coefficients")
    return records.Stage(members, coefficients, decode(stored.validation_loss))


def _tuning(stored: schema.Tuning) -> records.Tuning:
    def entries(mapping: dict[str, Any]) -> dict[str, Any]:
        return {name: decode(value) for name, value in mapping.items()}

    for table in (stored.results, stored.stability):
        require(len(set(map(len, table.values()))) <= 1, "a tuning table has ragged columns")
    return records.Tuning(
        entries(stored.chosen), entries(stored.results), entries(stored.stability)
    )


def _intervals(stored: schema.Intervals, equation: Equation) -> Intervals:
    n_outputs = equation.coefficients.shape[1]
    spreads = tuple(_equation(spread, 1) for spread in stored.spreads)
    require(len(spreads) == n_outputs, "there should be a spread for each response")
    # A spread is given the model's own encoded table, so it must read the codes in the same way.
    levels = [*(column.levels for column in equation.columns), ()]
    require(
        all([column.levels for column in spread.columns] == levels for spread in spreads),
        "a spread should read the model's columns, then its prediction",
    )
    errors = _matrix(stored.errors, len(stored.errors), n_outputs, "errors")
    require((errors[1:] >= errors[:-1]).all(), "errors should be sorted")
    return Intervals(spreads, errors, stored.n_errors, stored.floor)
