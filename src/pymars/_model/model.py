"""The fitted model."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from pymars._core.arrays import Flags, Floats
from pymars._core.criterion import Criterion
from pymars._core.threads import Threads
from pymars._model.columns import Column
from pymars._model.program import Compiler, Program
from pymars._model.records import (
    Effects,
    Link,
    PruningPath,
    Quality,
    Response,
    Stage,
    Training,
    Tuning,
)
from pymars._model.terms import Terms

_CHUNK_CELLS = 2**16  # a chunk of the table is transposed while it is in cache


def inverse_link(link: Link, linear: Floats) -> Floats:
    """From the link scale to the response's scale. Outputs lie along the last axis."""
    if link == "log":
        return np.exp(linear)
    if link == "logit":
        return np.asarray(special.expit(linear))
    return np.asarray(special.softmax(linear, axis=-1)) if link == "softmax" else linear


@dataclass(frozen=True, eq=False)
class Equation:
    """A weighted sum of terms over some columns. Its methods take an encoded table, (n, d)."""

    columns: tuple[Column, ...]
    terms: Terms  # the intercept first
    coefficients: Floats  # (n_terms, n_outputs)

    @cached_property
    def program(self) -> Program:
        return Compiler(self.columns)(self.terms)

    @cached_property
    def used(self) -> tuple[int, ...]:
        """Positions of the columns that some term reads."""
        return tuple(sorted({variable for term in self.terms for variable in term.variables}))

    @cached_property
    def _clipped(self) -> list[int]:
        return [j for j in self.used if self.columns[j].clipped]

    def prepare(self, table: Floats, warn: bool = True) -> Floats:
        """What the terms see: inputs clipped, and a median for each gap that training never had."""
        unexpected = []
        if not np.isfinite(table).all():
            gaps = np.asarray(np.isnan(table).any(axis=0))
            unexpected = [j for j in self.used if gaps[j] and not self.columns[j].has_gaps]
        if unexpected or self._clipped:
            table = table.copy(order="K")
        for j in unexpected:
            table[np.isnan(table[:, j]), j] = self.columns[j].median
        for j in self._clipped:
            table[:, j] = np.clip(table[:, j], self.columns[j].low, self.columns[j].high)
        if unexpected and warn:
            names = ", ".join(repr(self.columns[j].name) for j in unexpected)
            warnings.warn(
                f"Missing values in {names}, which had none in training, were replaced by the "
                "training median. Train on rows with gaps to learn what a gap means.",
                stacklevel=2,
            )
        return table

    def design(self, prepared: Floats) -> Floats:
        """The terms' values, (n, n_terms)."""
        return self.program.design(np.array(prepared.T, order="C")).T

    def linear(self, prepared: Floats, n_threads: int = 1) -> Floats:
        """The prediction on the link scale before any offset, (n, n_outputs)."""
        step = max(1024, _CHUNK_CELLS // prepared.shape[1])
        if len(prepared) <= step:
            return self.program.predict(np.array(prepared.T, order="C"), self.coefficients).T
        out = np.empty((len(prepared), self.coefficients.shape[1]))

        def fill(start: int) -> None:
            out[start : start + step] = self.linear(prepared[start : start + step])

        with Threads(n_threads) as threads:
            threads.map(fill, range(0, len(prepared), step))
        return out

    def outside(self, table: Floats) -> Flags:
        """For each cell of a used column, whether training saw nothing like it, (n, d)."""
        flags = np.zeros(table.shape, dtype=bool)
        for j in self.used:
            column, values = self.columns[j], table[:, j]
            if column.is_categorical:
                flags[:, j] = np.array([*column.shares, 0.0])[values.astype(int)] == 0
            else:
                flags[:, j] = (values < column.low) | (values > column.high)
                flags[:, j] |= np.isnan(values) & (not column.has_gaps)
        return flags

    def __getstate__(self) -> dict[str, Any]:
        # The compiled program is rebuilt on demand, so pickles do not depend on the kernels.
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


@dataclass(frozen=True, eq=False)
class Intervals:
    """Conformal prediction intervals: prediction + spread(x) * a quantile of the scaled errors."""

    spreads: tuple[Equation, ...]  # for each response, the log spread; see `spread_inputs`
    errors: Floats  # (n_quantiles, n_outputs) out-of-fold errors over their spread, sorted
    n_errors: float  # how many errors those quantiles summarise
    floor: float | None  # the least value that the response can take

    @property
    def used(self) -> set[int]:
        """Positions of the model's columns that some spread reads."""
        return {j for own in self.spreads for j in own.used if j < len(own.columns) - 1}

    @staticmethod
    def spread_inputs(prepared: Floats, linear: Floats) -> Floats:
        """A spread reads the model's inputs, then its prediction on the link scale."""
        return np.column_stack([prepared, linear])

    def bounds(self, prepared: Floats, linear: Floats, link: Link, coverage: float) -> Floats:
        """Lower and upper bounds, (n, 2, n_outputs), given the prediction with its offset."""
        # A new row is one more among the errors, so the rank to take is out of n + 1.
        tail = 1 - (1 + coverage) / 2 * (self.n_errors + 1) / self.n_errors
        if tail < -1e-9:
            raise ValueError(
                f"coverage={coverage} needs over {self.n_errors:.0f} training rows; lower it."
            )
        ends = np.quantile(self.errors, [max(tail, 0.0), min(1 - tail, 1.0)], axis=0)
        logs = [
            spread.linear(spread.prepare(self.spread_inputs(prepared, own), warn=False))
            for spread, own in zip(self.spreads, linear.T, strict=True)
        ]
        bounds = inverse_link(link, linear)[:, None] + np.exp(np.hstack(logs))[:, None] * ends
        return np.asarray(bounds if self.floor is None else np.maximum(bounds, self.floor))


@dataclass(frozen=True, eq=False)
class Model(Equation):
    """An equation with everything that is known about it. It holds no training rows."""

    named: bool  # whether the column names are the user's, or x0, x1, ...
    response: Response
    quality: Quality
    effects: Effects
    training: Training
    path: PruningPath | None = None
    stages: tuple[Stage, ...] = ()
    tuning: Tuning | None = None
    intervals: Intervals | None = None

    @property
    def output_names(self) -> tuple[str, ...]:
        """A name for each column of the coefficients."""
        classes = tuple(str(label) for label in self.response.classes)
        return (classes[1:] if len(classes) == 2 else classes) or self.response.names

    @property
    def criterion(self) -> Criterion:
        training = self.training
        return Criterion(
            training.n_samples, self.quality.penalty, training.gcv_width, training.gcv_strict
        )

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
