"""A proposal for the next step, and the terms that it could add."""

from collections.abc import Sequence
from dataclasses import dataclass

from pymars._data.columns import Column
from pymars._model.factors import Factor, HingeFunction, IsMissing, LevelSet, Linear
from pymars._model.terms import BasisFunction, Terms


@dataclass(frozen=True)
class Split:
    """Multiply `parent` by a pair of hinges, or by one other factor, on one column.

    Attributes
    ----------
    parent : BasisFunction
    column : int
        The input's position.
    knot : float or None
        None for any factor but a pair of hinges.
    gain : float
        The fall in the loss that the search expects.
    """

    parent: BasisFunction
    column: int
    knot: float | None
    gain: float
    hinge_type: type[HingeFunction] = HingeFunction
    level_set: LevelSet | None = None
    flag_only: bool = False
    factor: Factor | None = None  # a power, a peak or some weekdays


def has_movable_knot(split: Split, terms: Terms) -> bool:
    """Whether these terms, added for this split, hold one of its standard hinges."""
    hinge = terms[-1].hinges[-1] if terms else None
    return split.hinge_type is HingeFunction and isinstance(hinge, HingeFunction)


def forms_of(split: Split, columns: Sequence[Column]) -> tuple[list[Factor], list[list[int]]]:
    """The split's factors, and the subsets that can enter, from the simplest to the full."""
    if split.level_set is not None:
        return [split.level_set], [[0]]
    j, column, standard = split.column, columns[split.column], split.hinge_type is HingeFunction
    choices: list[list[Factor]] = []
    if split.knot is not None:
        # If the rank has room for only one hinge it is the first: the one on the shorter side.
        direction = -1 if standard and split.knot < column.low / 2 + column.high / 2 else 1
        choices.append([split.hinge_type(j, split.knot, sign) for sign in (direction, -direction)])
    if split.factor is not None:
        choices.append([split.factor])
    elif standard and not split.flag_only:
        choices.append([Linear(j, column.low)])
    needs_flag = column.has_gaps and j not in split.parent.variables
    factors: list[Factor] = [IsMissing(j)] if needs_flag else []
    flag, forms = list(range(len(factors))), []
    for choice in choices:
        forms.append([*flag, *range(len(factors), len(factors) + len(choice))])
        factors += choice
    return factors, [form for form in (flag, *reversed(forms)) if form]
