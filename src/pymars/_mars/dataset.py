"""Prepare the training rows once: describe the columns, choose the knots, bin the values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pymars._data.columns import Column, is_gap
from pymars._data.cycles import Cycle, unseen_places
from pymars._data.distribution import Distribution
from pymars._data.rows import Rows, Sample, Shard, Sums
from pymars._data.specials import find_specials
from pymars._glm.baseline import set_up
from pymars._glm.constraints import ConstraintSet
from pymars._glm.objective import Objective
from pymars._mars.lines import plain_terms
from pymars._mars.search.basis import Basis
from pymars._mars.search.knots import NO_KNOTS, Grid, Knots, choose_knots
from pymars._mars.search.pairs import find_bins
from pymars._mars.search.rules import multiplied
from pymars._mars.search.search import search_bytes
from pymars._mars.settings import Settings
from pymars._model.encoding import Encoding
from pymars._model.equation import Compiler
from pymars._model.factors import Curve, Factor, IsPresent
from pymars._model.jumps import LevelTable
from pymars._model.responses import Response
from pymars._model.terms import INTERCEPT, BasisFunction, Names, Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.memory import require_memory

_QUANTILES = np.linspace(0, 1, 21)
_MAX_EXPONENT = 270  # squares of products of inputs must stay clear of overflow and underflow


@dataclass(frozen=True)
class Dataset:
    rows: Rows
    columns: tuple[Column, ...]
    grid: Grid
    compile: Compiler
    named: bool
    response: Response
    weight_type: Literal["none", "frequency", "relative"]
    kept: Terms = ()  # those of the settings' terms that these rows can tell apart

    def objective(self, settings: Settings) -> Objective:
        n_outputs = self.response.n_outputs
        options = settings.criterion, settings.output_weights
        objective = set_up(self.rows, self.compile, settings.loss, n_outputs, *options)
        constraints = ConstraintSet(settings.constraints, self.columns)
        return replace(objective, constraints=constraints, n_fixed=1 + len(self.kept))

    def independent(self, terms: Terms) -> Terms:
        return independent(self.rows, self.compile, terms)

    def with_gap_fills(self, term: BasisFunction) -> BasisFunction:
        if any(isinstance(factor, IsPresent) for factor in term.hinges):
            return term
        filled = INTERCEPT
        for factor in term.hinges:
            is_set = isinstance(factor, Curve) and factor.gap_fill is not None
            filled = (
                filled.add_hinge(factor) if is_set else multiplied(filled, factor, self.columns)
            )
        return filled

    def with_knots(self, knots: Sequence[Knots]) -> "Dataset":
        grid = Grid.of(self.columns, range(len(knots)), knots)
        return replace(self, grid=grid, rows=self.rows.binned(find_bins, grid.cells))

    def term_limit(self, max_terms: int) -> int:
        """No more terms than rows can be independent."""
        return min(max_terms, self.rows.n_rows + 1)


def independent(rows: Rows, compile: Compiler, terms: Terms) -> Terms:
    """Without those that are constant on the rows, or a sum of earlier ones."""
    # A table that the user asked for has no values yet.
    unfitted = [term for term in terms if term.hinges[:1] and _is_unfitted(term.hinges[0])]
    fitted = (INTERCEPT, *(term for term in terms if term not in unfitted))
    found = Basis.of(rows.derive(_with_one_target), compile, fitted, 1).terms[1:]
    return tuple(term for term in dict.fromkeys(terms) if term in (*found, *unfitted))


def _with_one_target(shard: Shard) -> Shard:
    """Any will do, but the responses may be several, or large enough to overflow."""
    return shard.with_problem(np.resize([0.0, 1.0], (1, len(shard.weights))), shard.weights)


def _is_unfitted(factor: Factor) -> bool:
    return isinstance(factor, LevelTable) and not factor.values


def prepare(rows: Rows, encoding: Encoding, settings: Settings) -> Dataset:
    def summary(position: int, seen: Distribution) -> tuple[Column, Knots]:
        column = known[position]
        if position in unsettled and (specials := find_specials(seen)):
            return replace(column, specials=specials), NO_KNOTS
        column = _described(column, seen, settings, n_special[position])
        if column.is_categorical or column.only_repeats or position in settings.linear:
            return column, NO_KNOTS
        spans, has_steps = settings.rules.spans, position in settings.rules.stepped
        return column, choose_knots(settings.knots, position, column.name, seen, spans, has_steps)

    known, unsettled = encoding.columns, encoding.unsettled
    rows, n_special = _with_specials_marked(rows, known)
    columns, knots = zip(*rows.summarise(summary), strict=True)
    if any(columns[j].specials for j in unsettled):  # they were no part of those summaries
        known = tuple(
            replace(old, specials=new.specials) for old, new in zip(known, columns, strict=True)
        )
        return prepare(rows, replace(encoding, columns=known, unsettled=frozenset()), settings)
    columns = tuple(_with_unseen_places(column, j, rows) for j, column in enumerate(columns))
    grid = Grid.of(columns, range(len(columns)), knots)
    data = Dataset(
        rows,
        columns,
        grid,
        Compiler(columns),
        encoding.named,
        encoding.response,
        encoding.weight_type,
    )
    max_terms = data.term_limit(settings.max_terms)
    require_memory(
        search_bytes(grid, settings.rules, max_terms, data.response.n_outputs),
        f"the scores of {grid.n_cells:,} candidate knots and levels",
        "Lower knots (to 'auto' or a count), max_terms or max_degree, or use fewer columns.",
    )
    data = replace(data, rows=rows.binned(find_bins, grid.cells))
    return _with_kept(data, settings) if settings.kept or settings.kept_features else data


def _with_kept(data: Dataset, settings: Settings) -> Dataset:
    listed = tuple(map(data.with_gap_fills, settings.kept))
    plain = [term for j in sorted(settings.kept_features) for term in plain_terms(j, data.columns)]
    if (
        plain
        and (n_terms := len({*listed, *plain})) >= settings.max_terms
        and not settings.is_partial
    ):
        raise ValueError(f"keep_features needs max_terms of at least {n_terms + 1}.")
    data = replace(data, kept=data.independent((*listed, *plain)))
    if not settings.is_partial:
        require_independent(listed, data.kept, data, "keep_terms")
        # Not every term, since inputs are often missing together.
        for j in sorted(settings.kept_features):
            if not any(j in term.variables for term in data.kept):
                raise ValueError(
                    f"keep_features has {data.columns[j].name!r}, which on these rows is constant, "
                    "or a sum of other kept inputs, so it can have no coefficient of its own."
                )
    return data


def require_independent(wanted: Terms, found: Terms, data: Dataset, parameter: str) -> None:
    if missing := [term for term in wanted if term not in found]:
        raise ValueError(
            f"{parameter} has {Names(data.columns, wanted).term(missing[0])!r}, which on these "
            "rows is constant, or a sum of other terms, so it can have no coefficient of its own."
        )


def with_specials(sample: Sample, encoding: Encoding) -> tuple[Sample, Encoding]:
    """With the special values settled and marked, so that all parts of the rows agree on them."""
    columns, table = list(encoding.columns), sample.table
    for j in encoding.unsettled:
        if specials := find_specials(Distribution.of(table[:, j], sample.counts)):
            columns[j] = replace(columns[j], specials=specials)
    if any(column.specials for column in columns):
        table = np.column_stack([*map(Column.marked, columns, table.T)])
    return replace(sample, table=table), replace(
        encoding, columns=tuple(columns), unsettled=frozenset()
    )


def _with_specials_marked(rows: Rows, columns: Sequence[Column]) -> tuple[Rows, Floats]:
    """And how many rows have one, in each column."""
    if not any(column.specials for column in columns):
        return rows, np.zeros(len(columns))
    rows = rows.remade(_marked, columns)
    return rows, rows.sum(_count_specials)[0]


def _marked(shard: Shard, columns: Sequence[Column]) -> Shard:
    return replace(shard, x=np.array([*map(Column.marked, columns, shard.x)]))


def _count_specials(shard: Shard) -> Sums:
    return ((np.isnan(shard.x) & ~is_gap(shard.x)) @ shard.counts,)


def _described(column: Column, seen: Distribution, settings: Settings, n_special: float) -> Column:
    if column.is_categorical:
        counts = np.bincount(seen.values.astype(int), seen.counts, len(column.levels) + 1)
        return replace(column, shares=tuple((counts[:-1] / counts.sum()).tolist()))
    quantiles = seen.quantiles(_QUANTILES).tolist() if len(seen.values) else [0.0] * len(_QUANTILES)
    extent = quantiles[-1] - quantiles[0]
    degree = min(settings.rules.max_degree, settings.rules.spans.n_inputs, 4)
    if extent and not abs(math.log10(extent)) * 2 * degree < _MAX_EXPONENT:
        raise ValueError(
            f"Column {column.name!r} spans {extent:.1e}, whose powers do not fit in floating "
            "point; rescale it."
        )
    rule = "linear" if column.cycles else settings.extrapolation  # a held date would stop the clock
    return replace(
        column,
        quantiles=tuple(quantiles),
        cumulative=tuple(seen.shares_up_to(np.array(quantiles)).tolist()),
        is_whole=column.kind != "date" and quantiles[1] % 1 == 0 and not (seen.values % 1).any(),
        has_gaps=column.has_gaps or bool(seen.n_missing > n_special + 1e-6 * seen.n_missing),
        clipped=rule in ("clip", "auto"),
        reach=(quantiles[0], quantiles[-1]) if rule == "auto" else None,
    )


def _with_unseen_places(column: Column, position: int, rows: Rows) -> Column:
    counts = (rows.sum(_count_places, position, cycle)[0] for cycle in column.cycles)
    return replace(column, unseen=tuple(map(unseen_places, counts))) if column.cycles else column


def _count_places(shard: Shard, position: int, cycle: Cycle) -> Sums:
    values = shard.x[position]
    places = cycle.place(values[~np.isnan(values)])
    return (np.bincount(places, minlength=cycle.n_places).astype(np.float64),)
