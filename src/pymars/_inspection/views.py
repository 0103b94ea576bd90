"""Look at an input with cycles one part at a time: a cycle, or a date's trend.

Along the input itself, two years of daily peaks would be a blur.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymars._data.columns import Column
from pymars._data.cycles import WEEKDAYS, Cycle
from pymars._model.curves import Periodic, Weekdays
from pymars._model.equation import Equation
from pymars._model.factors import Curve, Factor, IsMissing, LevelSet
from pymars._model.jumps import IsSpecial
from pymars._model.terms import INTERCEPT, BasisFunction
from pymars._numeric.arrays import Floats

_POINTS = 840  # over which a factor is averaged; every weekday gets as many


@dataclass(frozen=True)
class View:
    """An input as it is. The subclasses show it in other ways."""

    variable: int
    source: Column
    key: Any = None  # what the argument `cycle` calls it

    @property
    def column(self) -> Column:
        return self.source

    def of(self, equation: Equation) -> Equation:
        """The equation as a function of `column`, in this input's place."""
        return equation

    def values(self, encoded: Floats) -> Floats:
        """The input's values as those of `column`."""
        return encoded


class Trend(View):
    """A date, with its cycles averaged out as if they were independent, and the rest centred."""

    @property
    def column(self) -> Column:
        return replace(self.source, cycles=(), has_gaps=False)

    def of(self, equation: Equation) -> Equation:
        sums = {INTERCEPT: 0 * equation.coefficients[0]}
        for term, coefficients in zip(equation.terms, equation.coefficients, strict=True):
            factors = [factor for factor in term.hinges if factor.variable == self.variable]
            rest = [factor for factor in term.hinges if factor.variable != self.variable]
            shown = {factor: seen for factor in factors if (seen := self._shown(factor))}
            means = {factor: self._mean(factor) for factor in factors}
            weight = coefficients * np.prod([means[f] for f in factors if f not in shown])
            parts = [(BasisFunction([*rest, *shown.values()]), weight)]
            if not rest:
                parts.append((INTERCEPT, -coefficients * np.prod([*means.values()])))
            for part, amount in parts:
                sums[part] = sums.get(part, 0.0) + amount
        columns = list(equation.columns)
        columns[self.variable] = self.column
        return Equation(tuple(columns), tuple(sums), np.array([*sums.values()]))

    def _shown(self, factor: Factor) -> Factor | None:
        return factor if isinstance(factor, Curve) and not isinstance(factor, Periodic) else None

    def _mean(self, factor: Factor) -> float:
        """Over the rows that have a value."""
        shares = (np.arange(_POINTS) + 0.5) / _POINTS
        if isinstance(factor, Periodic):
            positions = shares * factor.cycle.length
            return float(
                factor.at(positions // 1 if isinstance(factor, Weekdays) else positions).mean()
            )
        if not isinstance(factor, Curve):
            return float(not isinstance(factor, IsMissing | IsSpecial))
        x = np.quantile(self.source.quantiles, shares)
        return float(factor(np.broadcast_to(x[:, None], (_POINTS, self.variable + 1))).mean())


class Turn(Trend):
    """One turn of a cycle, with the trend and the other cycles averaged out."""

    @property
    def cycle(self) -> Cycle:
        return next(cycle for cycle in self.source.cycles if _key(cycle) == self.key)

    @property
    def column(self) -> Column:
        name = f"{self.source.name} {self.cycle.words}"
        if self.cycle.name == "week":
            return Column(name, "ordered", levels=(*WEEKDAYS, None), shares=(1 / 7,) * 7 + (0.0,))
        return Column(name, quantiles=tuple(np.linspace(0, self.cycle.length, 21).tolist()))

    def values(self, encoded: Floats) -> Floats:
        positions = self.cycle.position(self.source.marked(encoded))
        return np.nan_to_num(positions, nan=len(WEEKDAYS)) if self.column.levels else positions

    def _shown(self, factor: Factor) -> Factor | None:
        if not (isinstance(factor, Periodic) and factor.cycle == self.cycle):
            return None
        if isinstance(factor, Weekdays):
            return LevelSet(self.variable, tuple(WEEKDAYS[day] for day in factor.days))
        return factor._changed(cycle=Cycle("", self.cycle.length), gap_fill=None)


def view_of(equation: Equation, variable: int, cycle: Any) -> View:
    """What the argument `cycle` asks for. None is the input as it is."""
    column = equation.columns[variable]
    if cycle is None:
        return View(variable, column)
    views = _parts(variable, column)
    for view in views:
        if view.key == cycle:
            return view
    if not views:
        raise ValueError(
            f"cycle needs an input from periodic_features, which {column.name!r} is not."
        )
    raise ValueError(f"cycle must be one of {[view.key for view in views]}; got {cycle!r}.")


def legible_views(equation: Equation, variable: int) -> list[View]:
    """The input as it is, or if that would be a blur, the parts in use with the largest first."""
    column = equation.columns[variable]
    if all(column.only_repeats and column.high - column.low <= c.period for c in column.cycles):
        return [View(variable, column)]

    def size(view: View) -> float:
        seen = view.of(equation)
        holds = [variable in term.variables for term in seen.terms]
        table = np.array([np.resize(_spread(column), 201) for column in seen.columns]).T
        return float(np.std(seen.design(table)[:, holds] @ seen.coefficients[holds], axis=0).sum())

    sizes = {view: size(view) for view in _parts(variable, column)}
    views = sorted(sizes, key=lambda view: -sizes[view])
    return [view for view in views if sizes[view]] or views[:1]


def _spread(column: Column) -> Floats:
    return np.array(column.quantiles or range(len(column.levels)), dtype=np.float64)


def _parts(variable: int, column: Column) -> list[View]:
    turns: list[View] = [Turn(variable, column, _key(cycle)) for cycle in column.cycles]
    if turns and not column.only_repeats:
        return [*turns, Trend(variable, column, "trend")]
    return turns


def _key(cycle: Cycle) -> str | float:
    return cycle.name or cycle.length
