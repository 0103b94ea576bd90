"""The fitted model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymars._data.columns import Column
from pymars._model.effects import group_by_inputs, measure_effects
from pymars._model.equation import Equation
from pymars._model.intervals import Intervals
from pymars._model.pieces import Inputs, PieceMoments, Pieces
from pymars._model.purification import Function, purified
from pymars._model.records import (
    Effects,
    Moments,
    PruningPath,
    Quality,
    Response,
    Stage,
    Table,
    Training,
    Tuning,
)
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
    def output_names(self) -> tuple[str, ...]:
        """A name for each column of the coefficients."""
        classes = tuple(str(label) for label in self.response.classes)
        levels = tuple(f"{level:.15g}" for level in self.response.levels)
        return (classes[1:] if len(classes) == 2 else classes) or levels or self.response.names

    @property
    def frontier(self) -> Table:
        """The held-out loss of each size on the path; empty unless folds chose the size."""
        return self.tuning.frontier if self.tuning else {}

    def shaped(self, result: Floats) -> Floats:
        """Drop the last axis, that of the outputs, unless the user expects one."""
        return result if self.response.is_matrix else result[..., 0]

    def with_merged(self, merged: Mapping[str, Mapping[str, str]]) -> "Model":
        """Record, by column, the spellings that were read as another level before fitting."""

        def recorded(column: Column) -> Column:
            pairs = merged.get(column.name, {}).items()
            return replace(column, merged=tuple(p for p in pairs if p[1] in column.levels))

        return replace(self, columns=tuple(map(recorded, self.columns)))

    def with_timings(self, timings: dict[str, float]) -> "Model":
        return replace(self, training=replace(self.training, timings=timings))
