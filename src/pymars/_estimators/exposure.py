"""Record where the training rows' exposure lies, which a rating table shows beside each rate."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymars._data.columns import Column
from pymars._data.rows import Sums, add_up
from pymars._estimators.job import Encoded, Job
from pymars._model.anova import Inputs, inputs_of, subsets_of
from pymars._model.encoding import Encoding
from pymars._model.jumps import steps_of
from pymars._model.model import Model
from pymars._model.records import Exposure

_MOST_VALUES = 1000  # whole numbers that get a cell each, as they get a row of the table
_MOST_CELLS = 1000  # of an interaction

Grid = tuple[Inputs, tuple[tuple[float, ...], ...]]


def with_exposures(model: Model, job: Job) -> Model:
    """For each input in use, and for each small interaction of inputs that are in bands."""
    if not (model.used and model.is_a_product):
        return model
    edges = {j: _edges(model, j) for j in model.used}
    sizes = {j: model.columns[j].n_cells(edges[j]) for j in model.used}
    banded = (inputs for inputs in _interactions(model) if all(map(model.is_banded, inputs)))
    small = (inputs for inputs in banded if math.prod(sizes[j] for j in inputs) <= _MOST_CELLS)
    grids = [(inputs, tuple(edges[j] for j in inputs)) for inputs in (*zip(model.used), *small)]
    totals = add_up(job.parts.results(_totals, model.columns, job.encoding, grids))
    found = (Exposure(*grid, cells) for grid, cells in zip(grids, totals, strict=True))
    return replace(model, exposures=tuple(found))


def _interactions(model: Model) -> list[Inputs]:
    return sorted({s for t in model.terms for s in subsets_of(inputs_of(t)) if len(s) > 1})


def _edges(model: Model, j: int) -> tuple[float, ...]:
    column, steps = model.columns[j], steps_of(model.terms, j)
    if column.kind == "boolean":
        return (1.0,)
    if model.is_banded(j):
        return tuple(steps)
    if column.is_whole and column.high - column.low < _MOST_VALUES:
        return tuple(np.arange(column.low + 1, column.high + 1).tolist())
    # A value that many rows share gets a cell of its own.
    shared = {
        math.nextafter(x, math.inf) for x in column.quantiles if column.quantiles.count(x) > 1
    }
    # Rows thin out along a tail, so its cells start narrow.
    (low, *inner, high), along = column.quantiles, 0.7 ** np.arange(1, 13)
    tails = np.append(inner[0] + (low - inner[0]) * along, inner[-1] + (high - inner[-1]) * along)
    return tuple(sorted({*inner, *tails.tolist(), *shared, *steps}))


def _totals(
    part: Encoded, columns: Sequence[Column], encoding: Encoding, grids: Sequence[Grid]
) -> Sums:
    sample, response = part.sample, encoding.response
    exposure = np.ones(len(sample.y)) if sample.weights is None else sample.weights / encoding.scale
    if encoding.class_weights is not None:
        exposure = exposure / encoding.class_weights[response.strata(sample.y)]
    if sample.offset is not None and response.takes_exposure:
        exposure = exposure * np.exp(sample.offset[:, 0])
    totals = []
    for inputs, edges in grids:
        axes = list(zip(inputs, edges, strict=True))
        shape = [columns[j].n_cells(own) for j, own in axes]
        cells = [columns[j].cells(sample.table[:, j], own) for j, own in axes]
        totals.append(np.bincount(np.ravel_multi_index(cells, shape), exposure, math.prod(shape)))
    return tuple(np.asarray(own, dtype=np.float64) for own in totals)
