"""Rewrite one column's overlapping sets of levels as sets that do not overlap."""

from collections.abc import Iterator, Mapping, Sequence

from pymars._data.columns import Column
from pymars._data.levels import Level
from pymars._model.factors import Factor, LevelSet
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Floats


def partitioned(
    terms: Mapping[BasisFunction, Floats], columns: Sequence[Column]
) -> Iterator[tuple[BasisFunction, Floats]]:
    """The same sum. Terms are taken together if they differ only in their first set of levels."""
    families: dict[tuple[BasisFunction, int], list[tuple[BasisFunction, Factor]]] = {}
    for term in terms:
        sets = [factor for factor in term.hinges if isinstance(factor, LevelSet)]
        first = min(sets, key=lambda factor: factor.variable, default=None)
        rest = BasisFunction([factor for factor in term.hinges if factor is not first])
        key = rest, -1 if first is None else first.variable
        families.setdefault(key, []).append((term, first or Factor()))
    for (_, j), family in families.items():
        holders: dict[tuple[BasisFunction, ...], list[Level]] = {}
        overlapping = columns[j].levels if len(family) > 1 else ()
        for level in overlapping:
            holding = (
                t for t, factor in family if isinstance(factor, LevelSet) and level in factor.levels
            )
            holders.setdefault(tuple(holding), []).append(level)
        if all(len(held_by) < 2 for held_by in holders):
            yield from ((term, terms[term]) for term, _ in family)
            continue
        model, replaced = family[0]
        holders.pop((), None)  # the levels that are in no set
        for (head, *others), levels in holders.items():
            cell = LevelSet(j, tuple(levels))
            factors = [cell if factor is replaced else factor for factor in model.hinges]
            yield BasisFunction(factors), sum((terms[term] for term in others), terms[head])
