"""The fitted model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from pymars._core.arrays import Floats
from pymars._model.columns import Column
from pymars._model.effects import measure_effects
from pymars._model.equation import Equation
from pymars._model.intervals import Intervals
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
from pymars._model.terms import BasisFunction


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
        criterion, n_inputs = self.training.criterion, len(self.columns)
        return measure_effects(
            self.terms, self.coefficients, self.moments, self.quality, criterion, n_inputs
        )

    @property
    def output_names(self) -> tuple[str, ...]:
        """A name for each column of the coefficients."""
        classes = tuple(str(label) for label in self.response.classes)
        return (classes[1:] if len(classes) == 2 else classes) or self.response.names

    @property
    def frontier(self) -> Table:
        """The held-out loss of each size on the path; empty unless folds chose the size."""
        return self.tuning.frontier if self.tuning else {}

    def sealed_terms(self) -> list[BasisFunction]:
        """The terms, for handing to a user."""
        for term in self.terms:
            term.seal()
        return list(self.terms)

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
