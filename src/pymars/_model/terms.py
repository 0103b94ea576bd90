"""A term of the model: a product of factors."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from pymars._addresses import public
from pymars._data.columns import Column, Notation
from pymars._model.factors import Factor, IsPresent, is_custom
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import NO_SURCHARGE, Size, Surcharge

_BY_INPUT = attrgetter("variable")


@public("pymars.basis")
class BasisFunction:
    """The product of some factors, or the constant 1 when there are none.

    Parameters
    ----------
    hinges : iterable of factors, optional

    Attributes
    ----------
    id : hashable
        Equal for equal terms, whichever fit they come from.
    degree : int
        The number of factors, not counting an "is present" that guards another factor.
    """

    id: Hashable
    degree: int
    _factors: tuple[Factor, ...]
    _charged: tuple[Factor, ...]
    _variables: tuple[int, ...]
    _hash: int

    def __init__(self, hinges: Iterable[Factor] | None = None) -> None:
        factors = () if hinges is None else tuple(hinges)
        variables = [factor.variable for factor in factors]
        degree = len(factors)
        if IsPresent in map(type, factors):
            guarded = [factor.variable for factor in factors if not isinstance(factor, IsPresent)]
            degree = len(guarded) + len(set(variables).difference(guarded))
        identity = tuple([factor.key for factor in sorted(factors, key=_BY_INPUT)])
        vars(self).update(
            id=identity,
            degree=degree,
            _factors=factors,
            _charged=tuple([factor for factor in factors if factor._freedom]),
            _variables=tuple(dict.fromkeys(variables)),
            _hash=hash(identity),
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("id", "degree"):
            raise AttributeError(f"A term's {name} is read-only; build a new term.")
        super().__setattr__(name, value)

    @property
    def hinges(self) -> list[Factor]:
        """Every factor: hinges, and linear, level-set and missing-value factors too."""
        return list(self._factors)

    @property
    def variables(self) -> list[int]:
        """Positions of the columns that the term reads, in the order they entered."""
        return list(self._variables)

    def evaluate(self, X: Any) -> Floats:
        """The term's value on each row of an array or a data frame."""
        product = np.ones(len(X))
        absent = np.zeros(len(X), dtype=bool)
        for factor in self._factors:
            values = factor.evaluate(X)
            product *= values
            if isinstance(factor, IsPresent):
                absent |= values == 0
        product[absent] = 0.0
        return product

    def add_hinge(self, hinge: Factor) -> "BasisFunction":
        """A new term: this one times another factor."""
        return BasisFunction((*self._factors, hinge))

    def get_knot_info(self) -> list[tuple[int, float, int]]:
        """`(variable, knot, direction)` for each factor that has a knot."""
        return [(f.variable, *corner) for f in self._factors if (corner := f._corner)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BasisFunction) and self.id == other.id

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._factors,)  # hashes of text differ between processes

    def __repr__(self) -> str:
        return f"BasisFunction({self.hinges})"


Terms = tuple[BasisFunction, ...]

INTERCEPT = BasisFunction()


class Names(Notation):
    """Names for the terms of one model. Different terms always get different names."""

    def __init__(self, columns: Sequence[Column], terms: Sequence[BasisFunction]) -> None:
        knots = [(j, knot) for term in terms for j, knot, _ in term.get_knot_info()]
        super().__init__(columns, knots, [type(f) for t in terms for f in t.hinges if is_custom(f)])

    def term(self, term: BasisFunction) -> str:
        """For example `max(0, age - 28) * [region in {east, north}]`."""
        return " * ".join(factor._label(self) for factor in term.hinges) or "intercept"


def unguarded(term: BasisFunction) -> list[Factor]:
    """The factors without any "is present" that only says what a curve does in a gap."""
    factors = term.hinges
    if len(factors) == term.degree:
        return factors
    guarded = {factor.variable for factor in factors if not isinstance(factor, IsPresent)}
    return [f for f in factors if not (isinstance(f, IsPresent) and f.variable in guarded)]


def rewritten(terms: Iterable[BasisFunction], change: Callable[[Factor], Factor]) -> Terms:
    """The terms with each factor replaced by what `change` makes of it."""
    return tuple([BasisFunction(map(change, term._factors)) for term in terms])


def shape_of(term: BasisFunction) -> Hashable:
    """Identifies the term apart from where its knots lie."""
    return frozenset((f.variable, f._corner[1]) if f._corner else f.key for f in term.hinges)


def size_of(terms: Sequence[BasisFunction], surcharge: Surcharge = NO_SURCHARGE) -> Size:
    """What GCV charges these terms for. A level set that several terms share is charged once."""
    n_interactions = len([term for term in terms if term.degree > 1])
    charged = {factor for term in terms if term._charged for factor in term._charged}
    freedom = math.fsum([factor._freedom for factor in charged])
    if surcharge.knot_freedom:
        knots = {knot[:2] for term in terms for knot in term.get_knot_info()}
        freedom += surcharge.knot_freedom * len(knots)
    return Size(len(terms), n_interactions, freedom, surcharge.term_charge * (len(terms) - 1))
