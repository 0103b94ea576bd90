"""Keep the values of unused columns out of a model that leaves the machine.

A fitted model describes every column, and remembers the terms that pruning dropped. Those hold
levels, quantiles and knots, which for a column of addresses or personal numbers are the data.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from pymars._data.columns import Column, Notation, mentions, quoted
from pymars._model.factors import Factor, IsMissing, IsPresent
from pymars._model.model import Model
from pymars._model.terms import Terms, rewritten

_QUOTING_NOTES = "Dropped", "Added", "Moved", "Fixed", "Freed", "Left out"


@dataclass(frozen=True)
class Withheld(Factor, kind="withheld"):
    """Stands for a factor in a pruned term, with what pruning charges for it and nothing else."""

    variable: int
    serial: int  # tells it from the others
    knot_serial: int | None  # shared by those that shared a knot
    freedom: float

    @property
    def _corner(self) -> tuple[float, int] | None:
        return None if self.knot_serial is None else (float(self.knot_serial), 1)

    @property
    def _freedom(self) -> float:
        return self.freedom

    def _label(self, notation: Notation) -> str:
        return f"[{notation.name(self.variable)}: withheld {self.serial}]"

    def _problem_with(self, column: Column) -> str | None:
        return None if self.freedom >= 0 else "a factor's freedom is negative"


def withheld_in(terms: Terms) -> list[int]:
    """The inputs on which these terms have a factor that cannot be evaluated."""
    return [f.variable for term in terms for f in term.hinges if isinstance(f, Withheld)]


def without_unused(model: Model) -> Model:
    """The model with no value of any column that neither it nor its intervals read."""
    path, training, intervals = model.path, model.training, model.intervals
    used = {*model.used, *(intervals.used if intervals else ())}
    unused = set(range(len(model.columns))) - used
    if not unused or model.has_custom_factors:  # which may read any column
        return model
    factors: dict[Factor, Factor] = {}
    knots: dict[Hashable, int] = {}

    def hidden(factor: Factor) -> Factor:
        if factor.variable not in unused or isinstance(factor, IsMissing | IsPresent):
            return factor
        if factor not in factors:
            place = (factor.variable, factor._corner[0]) if factor._corner else None
            knot = None if place is None else knots.setdefault(place, len(knots))
            factors[factor] = Withheld(factor.variable, len(factors) + 1, knot, factor._freedom)
        return factors[factor]

    def blanked(columns: Sequence[Column]) -> tuple[Column, ...]:
        return tuple(_blank(column) if j in unused else column for j, column in enumerate(columns))

    steps = tuple(step._replace(terms=rewritten(step.terms, hidden)) for step in training.steps)
    names = [model.columns[j].name for j in sorted(unused)]
    notes = tuple(_without_values(label, text, names) for label, text in training.edits)
    if intervals:
        spreads = (replace(one, columns=blanked(one.columns)) for one in intervals.spreads)
        intervals = replace(intervals, spreads=tuple(spreads))
    return replace(
        model,
        columns=blanked(model.columns),
        training=replace(training, steps=steps, edits=notes),
        path=path and replace(path, pool=rewritten(path.pool, hidden)),
        intervals=intervals,
        exposures=tuple(one for one in model.exposures if unused.isdisjoint(one.inputs)),
    )


def described_anew(model: Model, columns: Sequence[Column]) -> Model:
    """The model with its withheld columns as these, which were found from some rows, have them."""

    def described(old: Column, new: Column) -> Column:
        if not old.withheld:
            return old
        is_complete = old.kind == new.kind and (new.quantiles or new.is_categorical)
        return new if is_complete else replace(old, withheld=None)

    return replace(model, columns=tuple(map(described, model.columns, columns)))


def _blank(column: Column) -> Column:
    """Its name and type, with no level but the gap, or with every quantile 0."""
    blank = Column(column.name, column.kind, timed=column.timed, zone=column.zone)
    blank = replace(blank, has_gaps=column.has_gaps, cycles=column.cycles, withheld=column.content)
    if column.is_categorical:
        return replace(blank, levels=(None,), shares=(0.0,))
    return replace(blank, quantiles=(0.0,) * len(column.quantiles))


def _without_values(label: str, text: str, names: Sequence[str]) -> tuple[str, str]:
    """A note of an edit quotes its term, with any knots and levels."""
    if label in _QUOTING_NOTES:
        for name in map(quoted, names):
            if mentions(text, name):
                return label, f"a term in {name}"
    return label, text
