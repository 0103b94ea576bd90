"""From a fitted model to the structs of the file format."""

from typing import Any

import numpy as np

from pymars._model import factors, records
from pymars._model.columns import Column
from pymars._model.model import Equation, Intervals, Model
from pymars._model.terms import Terms
from pymars._storage import schema
from pymars._storage.values import encode


def pack(model: Model) -> schema.Model:
    """Raise a ValueError if part of the model is the user's own code."""
    if model.response.loss == "custom":
        raise ValueError("its CustomLoss is Python code, which JSON cannot hold; use pickle")
    equation = _equation(model)
    return schema.Model(
        equation.columns,
        equation.terms,
        equation.coefficients,
        model.named,
        _response(model.response),
        _quality(model.quality),
        _effects(model.effects),
        _training(model.training),
        None if model.path is None else _path(model.path),
        [*map(_stage, model.stages)],
        None if model.tuning is None else _tuning(model.tuning),
        None if model.intervals is None else _intervals(model.intervals),
    )


def _equation(equation: Equation) -> schema.Equation:
    return schema.Equation(
        [*map(_column, equation.columns)], _terms(equation.terms), equation.coefficients.tolist()
    )


def _column(column: Column) -> schema.Column:
    return schema.Column(
        column.name,
        column.kind,
        [*map(encode, column.levels)],
        list(column.shares),
        list(column.quantiles),
        column.has_gaps,
        column.clipped,
        column.timed,
        column.zone,
        list(column.merged),
    )


def _terms(terms: Terms) -> schema.Terms:
    return [[*map(_factor, term.hinges)] for term in terms]


def _factor(factor: factors.Factor) -> schema.Factor:
    match factor:
        case factors.HingeFunction() if not factors.is_custom(factor):
            return schema.Hinge(factor.variable, factor.knot, factor.direction)
        case factors.CubicHinge(variable, knot, direction, lower, upper):
            return schema.Cubic(variable, knot, direction, lower, upper)
        case factors.Linear(variable, origin):
            return schema.Linear(variable, origin)
        case factors.LevelSet(variable, levels, freedom):
            return schema.Levels(variable, [*map(encode, levels)], freedom)
        case factors.IsMissing(variable):
            return schema.Missing(variable)
        case factors.IsPresent(variable):
            return schema.Present(variable)
    raise ValueError(
        f"the custom factor {type(factor).__name__}, in a kept or a pruned term, is Python code, "
        "which JSON cannot hold; use pickle"
    )


def _response(response: records.Response) -> schema.Response:
    return schema.Response(
        list(response.names),
        response.loss,
        response.link,
        response.is_matrix,
        response.needs_offset,
        encode(np.array(response.classes, response.class_dtype)) if response.classes else None,
    )


def _quality(quality: records.Quality) -> schema.Quality:
    return schema.Quality(
        encode(quality.loss), encode(quality.dispersion), encode(quality.gcv), quality.penalty
    )


def _effects(effects: records.Effects) -> schema.Effects:
    return schema.Effects(
        effects.term_means.tolist(),
        [
            schema.AnovaFunction(list(f.variables), encode(f.spread), encode(f.gcv_without))
            for f in effects.functions
        ],
        encode(effects.rss_importance.tolist()),
        encode(effects.gcv_importance.tolist()),
        effects.subset_counts.tolist(),
        encode(effects.condition_number),
    )


def _training(training: records.Training) -> schema.Training:
    return schema.Training(
        training.n_rows,
        float(training.n_samples),
        training.weight_type,
        _quality(training.null),
        training.gcv_width,
        training.gcv_strict,
        [schema.Step(_terms(s.terms), encode(s.loss), encode(s.gcv)) for s in training.steps],
        training.stop_reason,
        training.timings,
    )


def _path(path: records.PruningPath) -> schema.PruningPath:
    subsets = [
        schema.Subset(
            list(s.members), s.coefficients.tolist(), _quality(s.quality), _quality(s.selection)
        )
        for s in path.subsets
    ]
    moments = schema.Moments(
        path.moments.means.tolist(),
        path.moments.covariance.tolist(),
        path.moments.information.tolist(),
        path.moments.stiffness.tolist(),
    )
    return schema.PruningPath(_terms(path.pool), list(path.dropped), subsets, moments)


def _stage(stage: records.Stage) -> schema.Stage:
    return schema.Stage(
        list(stage.members), stage.coefficients.tolist(), encode(stage.validation_loss)
    )


def _tuning(tuning: records.Tuning) -> schema.Tuning:
    def entries(mapping: dict[str, Any]) -> dict[str, Any]:
        return {name: encode(value) for name, value in mapping.items()}

    return schema.Tuning(entries(tuning.chosen), entries(tuning.results), entries(tuning.stability))


def _intervals(intervals: Intervals) -> schema.Intervals:
    return schema.Intervals(
        [*map(_equation, intervals.spreads)],
        intervals.errors.tolist(),
        float(intervals.n_errors),
        intervals.floor,
    )
