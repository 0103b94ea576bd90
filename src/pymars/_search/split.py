"""A proposal for the next step, and the terms that it could add."""

from collections.abc import Sequence
from dataclasses import dataclass

from pymars._model.columns import Column
from pymars._model.factors import Factor, HingeFunction, IsMissing, LevelSet, Linear
from pymars._model.terms import BasisFunction


@dataclass(frozen=True)
class Split:
    """Multiply `parent` by a pair of hinges, a linear factor or a level set on one column.

    Attributes
    ----------
    parent : BasisFunction
    column : int
        The input's position.
    knot : float or None
        None for a linear factor, a missing-value flag or a level set.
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

    @property
    def variable(self) -> int:
        """Another name for `column`."""
        return self.column


def forms_of(split: Split, columns: Sequence[Column]) -> list[list[Factor]]:
    """The ways in which a split can enter, from the simplest to the full one."""
    if split.level_set is not None:
        return [[split.level_set]]
    j, column = split.column, columns[split.column]
    flag: list[Factor] = [IsMissing(j)] if column.has_gaps else []
    forms = [flag] if flag else []
    if not split.flag_only and split.hinge_type is HingeFunction:
        forms.append([*flag, Linear(j, column.low)])
    if split.knot is not None:
        # If the rank has room for only one hinge it is the first: the one on the shorter side.
        direction = -1 if split.knot < column.low / 2 + column.high / 2 else 1
        direction = direction if split.hinge_type is HingeFunction else 1
        pair = [split.hinge_type(j, split.knot, sign) for sign in (direction, -direction)]
        forms.append([*flag, *pair])
    return forms
