"""The fitted model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from pymars._data import vectors
from pymars._data.columns import Column, position_of
from pymars._data.inputs import encode, read_inputs, warn_of_surprises
from pymars._model.anova import Function, Inputs, PieceMoments, Pieces, purified
from pymars._model.effects import group_by_inputs, measure_effects
from pymars._model.equation import Equation
from pymars._model.intervals import Intervals
from pymars._model.links import LOG, LOGIT
from pymars._model.records import (
    Effects,
    Exposure,
    Moments,
    PruningPath,
    Quality,
    Stage,
    Table,
    Training,
    Tuning,
)
from pymars._model.responses import Response
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Floats


@dataclass(frozen=True, eq=False)
class Model(Equation):
    """An equation with everything that is known about it. It holds no training rows.

    It stands on its own, however its terms were found. The optional parts are what one strategy or
    another has to add.
    """

    named: bool  # whether the column names are the user's, or x0, x1, ...
    response: Response
    quality: Quality
    training: Training
    moments: Moments | None  # of its terms; None if only `recorded_effects` is kept of them
    recorded_effects: Effects | None = None  # in boosted models, and some of format 1
    path: PruningPath | None = None
    stages: tuple[Stage, ...] = ()
    tuning: Tuning | None = None
    intervals: Intervals | None = None
    exposures: tuple[Exposure, ...] = ()  # for a rating table

    @cached_property
    def effects(self) -> Effects:
        if self.moments is None:
            assert self.recorded_effects is not None
            return self.recorded_effects
        criterion = self.training.criterion
        n_inputs = len(self.columns)
        return measure_effects(
            self.terms, self.coefficients, self.moments, self.quality, criterion, n_inputs
        )

    @cached_property
    def piece_moments(self) -> PieceMoments | None:
        """None if they were not kept, as in format 1."""
        measured, path = self.moments or self.effects, self.path
        if measured.pieces is not None:
            return PieceMoments.unpacked(self.terms, measured.pieces)
        if self.moments and self.is_additive:
            means = self.moments.means
            return PieceMoments(
                Pieces(self.terms), self.moments.covariance + np.outer(means, means)
            )
        if path and path.moments and path.moments.pieces is not None:
            return PieceMoments.unpacked(path.pool, path.moments.pieces).restricted(self.terms)
        return None

    @property
    def is_additive(self) -> bool:
        return all(term.degree < 2 for term in self.terms)

    @property
    def is_a_product(self) -> bool:
        """Whether its one rate, or its odds, is a product of relativities."""
        return len(self.output_names) == 1 and self.response.link in (LOG, LOGIT)

    @property
    def is_purified(self) -> bool:
        return self.is_additive or self.piece_moments is not None

    @cached_property
    def functions(self) -> dict[Inputs, Function]:
        """The main effects and interactions. Unless `is_purified`, they are `sums_of_terms`."""
        if self.is_additive or self.piece_moments is None:
            return self.sums_of_terms
        return purified(self, self.piece_moments)

    @cached_property
    def sums_of_terms(self) -> dict[Inputs, Function]:
        """For each set of inputs, the terms that read just those, less their training mean."""
        spreads = {function.variables: function.spread for function in self.effects.functions}
        sums = {}
        for inputs, members in group_by_inputs(self.terms).items():
            weights = self.coefficients[members]
            terms = tuple(self.terms[m] for m in (0, *members))
            centred = np.vstack([0.0 - self.effects.term_means[members] @ weights, weights])
            sums[inputs] = Function(Equation(self.columns, terms, centred), spreads[inputs])
        return sums

    @property
    def baseline(self) -> Floats:
        """The training mean on the link scale, before any offset."""
        return self.effects.term_means @ self.coefficients

    @property
    def held_mean(self) -> Floats:
        """The training mean of the sum that the bound holds."""
        members = list(self.bound.members if self.bound else ())
        return self.effects.term_means[members] @ self.coefficients[members]

    @property
    def overrides(self) -> dict[BasisFunction, float]:
        """The terms whose coefficients were set and not fitted, with those coefficients."""
        first = len(self.terms) - self.training.n_overrides
        return dict(zip(self.terms[first:], self.coefficients[first:, 0].tolist(), strict=True))

    @property
    def output_names(self) -> tuple[str, ...]:
        """A name for each column of the coefficients."""
        return self.response.output_names

    @property
    def frontier(self) -> Table:
        """The held-out loss of each size on the path; empty unless folds chose the size."""
        return self.tuning.frontier if self.tuning else {}

    @property
    def needs_trials(self) -> bool:
        """Whether a row's interval depends on its number of trials."""
        return self.intervals is not None and self.intervals.need_trials(self.response.link)

    def shaped(self, result: Floats) -> Floats:
        """Drop the last axis, that of the outputs, unless the user expects one."""
        return self.response.shaped(result)

    @property
    def feature_attributes(self) -> dict[str, Any]:
        """What scikit-learn expects an estimator to remember of its columns."""
        names = np.array([column.name for column in self.columns], dtype=object)
        return {"n_features_in_": len(names)} | ({"feature_names_in_": names} if self.named else {})

    def position(self, column: str | int, parameter: str) -> int:
        """Of the column that the user's `parameter` refers to."""
        return position_of(column, [column.name for column in self.columns], parameter)

    def encode(
        self, X: Any, also: Iterable[int] = (), warn: bool = True, owner: Any = None
    ) -> Floats:
        """X as an encoded table, of which only the columns in use, and `also`, mean anything.

        `owner` is the estimator to name if X has other columns.
        """
        inputs = read_inputs(X)
        if self.named or isinstance(inputs, pd.DataFrame) or inputs.shape[1] != len(self.columns):
            validate_data(owner or PyMARS(self), inputs, reset=False, skip_check_array=True)
        # A custom factor is handed the whole table, and may read any of it.
        needed = None if self.has_custom_factors else sorted({*self.used, *also})
        table = encode(inputs, self.columns, needed)
        if warn:
            warn_of_surprises(inputs, table, self.columns, self.may_surprise(table))
        return table

    def read_offset(self, offset: Any, n_rows: int) -> Floats | None:
        """The offset as a matrix. It is required exactly when training had one."""
        if self.response.needs_offset and offset is None:
            raise ValueError("This model was fitted with an offset; pass offset (0 for none).")
        if offset is None:
            return None
        if not self.response.needs_offset:
            raise ValueError("This model was fitted without an offset, so it takes none.")
        matrix = vectors.read_offset(offset, n_rows)
        multinomial = self.response.link.couples_outputs and not np.isscalar(offset)
        vectors.check_offset(matrix, self.response.n_outputs, multinomial)
        return matrix

    def with_merged(self, merged: Mapping[str, Mapping[str, str]]) -> "Model":
        """Record, by column, the spellings that were read as another level before fitting."""

        def recorded(column: Column) -> Column:
            pairs = merged.get(column.name, {}).items()
            return replace(column, merged=tuple(p for p in pairs if p[1] in column.levels))

        return replace(self, columns=tuple(map(recorded, self.columns)))

    def with_timings(self, timings: dict[str, float]) -> "Model":
        return replace(self, training=replace(self.training, timings=timings))


class PyMARS(BaseEstimator):
    """Stands in for an estimator in scikit-learn's check of the columns, which prints this name."""

    def __init__(self, model: Model) -> None:
        self.__dict__.update(model.feature_attributes)
