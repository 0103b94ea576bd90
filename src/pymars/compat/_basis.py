"""Terms, and the two passes that found them, as py-earth lists and writes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from pymars._model.factors import CubicHinge, Factor, HingeFunction, IsMissing, Linear
from pymars._model.model import Model
from pymars._model.records import Training
from pymars._model.terms import BasisFunction
from pymars._model.withholding import Withheld


@dataclass(frozen=True, repr=False)
class Term:
    """One term of the forward pass, which may since have been pruned."""

    function: BasisFunction
    name: str
    pruned: bool

    def is_pruned(self) -> bool:
        return self.pruned

    def degree(self) -> int:
        return self.function.degree

    def variables(self) -> set[int]:
        return set(self.function.variables)

    def has_knot(self) -> bool:
        """Whether the last factor is a hinge."""
        return bool(self._last_factor().get_knot_info())

    def get_knot(self) -> float:
        """The last factor's knot."""
        if not self.has_knot():
            raise ValueError(f"{self.name} does not end in a hinge.")
        return self._last_factor().get_knot_info()[0][1]

    def get_variable(self) -> int | None:
        """The position of the last factor's column; None for the intercept."""
        return next(iter(self._last_factor().variables), None)

    def _last_factor(self) -> BasisFunction:
        return BasisFunction(self.function.hinges[-1:])

    def __repr__(self) -> str:
        return self.name


class Basis(list[Term]):
    """Every term of the forward pass, in the order of entry."""

    @classmethod
    def of(cls, model: Model, labels: Sequence[str]) -> "Basis":
        path = model.path
        assert path is not None
        subset = path.subsets[len(model.terms) - 1]
        kept = dict(zip(subset.selected, model.terms, strict=True))  # which may have been smoothed
        basis = cls()
        for position, grown in enumerate(path.pool[: len(path.subsets)]):
            function = kept.get(position, grown)
            basis.append(Term(function, _name(function, labels), position not in kept))
        return basis

    def piter(self) -> Iterator[Term]:
        """The terms that were kept, in the order of `coef_`."""
        return (term for term in self if not term.pruned)

    def plen(self) -> int:
        """How many terms were kept."""
        return len(list(self.piter()))


def _name(term: BasisFunction, labels: Sequence[str]) -> str:
    names = [_factor_name(factor, labels[factor.variable]) for factor in reversed(term.hinges)]
    return "*".join(names) or "(Intercept)"


def _factor_name(factor: Factor, label: str) -> str:
    match factor:
        case HingeFunction() if factor.direction > 0:
            return f"h({label}{-factor.knot:+g})"
        case HingeFunction():
            return f"h({factor.knot:g}-{label})"
        case CubicHinge(_, knot, direction, lower, upper):
            return f"C({label}|s={direction:+d},{lower:g},{knot:g},{upper:g})"
        case Withheld():
            return f"withheld({label})"
        case Linear(_, origin):
            return f"({label}{-origin:+g})" if origin else label
    return f"missing({label})" if isinstance(factor, IsMissing) else f"present({label})"


class Iteration(NamedTuple):
    term: str  # added or dropped
    size: int
    mse: float
    gcv: float

    def get_size(self) -> int:
        return self.size

    def get_mse(self) -> float:
        return self.mse


@dataclass(frozen=True, repr=False)
class Record:
    """The iterations of one pass. It prints as a table."""

    iterations: tuple[Iteration, ...]
    null: Iteration  # the constant model
    selected: int

    @classmethod
    def of(cls, history: pd.DataFrame, training: Training, n_terms: int) -> "Record":
        """From one of an estimator's histories, in which the model has `n_terms`."""
        n, null = training.n_samples, training.null
        steps = tuple(
            Iteration(t, size, rss / n, gcv) for _, t, size, rss, gcv in history.itertuples()
        )
        selected = [step.size for step in steps].index(n_terms)
        return cls(steps, Iteration("", 1, null.loss / n, null.gcv), selected)

    def __len__(self) -> int:
        return len(self.iterations)

    def __getitem__(self, iteration: int) -> Iteration:
        return self.iterations[iteration]

    def mse(self, iteration: int) -> float:
        return self[iteration].mse

    def gcv(self, iteration: int) -> float:
        return self[iteration].gcv

    def rsq(self, iteration: int) -> float:
        return gain(self.mse(iteration), self.null.mse)

    def grsq(self, iteration: int) -> float:
        return gain(self.gcv(iteration), self.null.gcv)

    def get_selected(self) -> int:
        """The iteration whose model the pass ended with."""
        return self.selected

    def __repr__(self) -> str:
        rows = [
            [k, term or "-", size, mse, gcv, f"{self.rsq(k):z.4f}", f"{self.grsq(k):z.4f}"]
            for k, (term, size, mse, gcv) in enumerate(self.iterations)
        ]
        return ruled_table(["iter", "term", "terms", "mse", "gcv", "rsq", "grsq"], rows)


def gain(error: float, null_error: float) -> float:
    """The share of a constant model's error that is gone; 1 if it had none."""
    return 1 - error / null_error if null_error else 1.0


def ruled_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Left-aligned columns, with rules around the header and below the last row."""
    cells = [[f"{c:g}" if isinstance(c, float) else str(c) for c in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    top, *body = ("  ".join(map(str.ljust, row, widths)) for row in cells)
    rule = "-" * len(top)
    return "\n".join(line.rstrip() for line in (rule, top, rule, *body, rule))
