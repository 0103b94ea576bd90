"""The parts of a fitted model besides its terms: how it was found, and how well it fits.

These fields are the file format, so a change to them needs a step in `_storage/migration.py`.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from pymars._model.equation import Bound
from pymars._model.responses import Response  # noqa: F401 (where pickles of format 1 look for it)
from pymars._model.terms import Terms
from pymars._numeric.arrays import Floats, Score, Scores
from pymars._numeric.criterion import NO_RELIEF, NO_SURCHARGE, Criterion, Relief, Surcharge

Table = dict[str, list[Any]]  # a small data frame, column by column


class Quality(NamedTuple):
    """How well one set of terms fits the training rows."""

    loss: Score  # the RSS, or the deviance under another loss
    dispersion: Score  # the noise in the loss's units: RSS / N for squared error
    gcv: Score  # or whichever criterion was asked for
    penalty: float  # the d that went into `gcv`
    converged: bool = True
    shape: tuple[float, ...] = ()  # for each output, any parameter of the loss that was fitted
    relief: Relief = NO_RELIEF


class Step(NamedTuple):
    """One step of the forward pass."""

    terms: Terms  # those added
    loss: Score
    gcv: Score


class Constraints(NamedTuple):
    """What the fit was held to, with inputs as positions."""

    shapes: dict[str, tuple[int, ...]]  # by a word such as "increasing"
    linear: tuple[int, ...] = ()
    groups: tuple[tuple[int, ...], ...] = ()  # within which inputs may interact


@dataclass(frozen=True)
class Training:
    """The facts of the fit."""

    n_rows: int  # those with weight
    weight_type: Literal["none", "frequency", "relative"]
    criterion: Criterion
    null: Quality  # of the intercept alone
    constraints: Constraints
    steps: tuple[Step, ...]  # the first is the intercept; in boosting, one a round
    stop_reason: str
    timings: dict[str, float]
    edits: tuple[tuple[str, str], ...] = ()  # labelled notes of a `refit`, or of a sample
    edited_inputs: tuple[int, ...] = ()  # those whose terms a `refit` dropped, added or moved
    has_groups: bool = False  # whether `fit` was given them
    asked_size: int | None = None  # the terms that `prune` was told to keep
    n_overrides: int = 0  # the last terms, whose coefficients were set and not fitted

    @property
    def n_samples(self) -> float:
        """N in GCV."""
        return self.criterion.n_samples


@dataclass(frozen=True, eq=False)
class Moments:
    """Sums over the training rows that stand in for them when a model is described."""

    means: Floats  # (n_terms,)
    covariance: Floats  # (n_terms, n_terms)
    information: Floats | None  # the same, weighted by the loss's curvature if that varies
    curvatures: Floats  # (n_outputs,) a change c in output k costs curvatures[k] c' information c
    pieces: Floats | None = None  # the mean products that `Pieces.stored` marks

    def restricted(self, members: tuple[int, ...]) -> "Moments":
        """The moments of some of the terms."""
        square = np.ix_(members, members)
        return replace(
            self,
            means=self.means[list(members)],
            covariance=self.covariance[square],
            pieces=None,  # the pool's serve for any of its terms
            information=None if self.information is None else self.information[square],
        )


@dataclass(frozen=True, eq=False)
class Subset:
    """The best terms of one size."""

    members: tuple[int, ...]  # positions in `PruningPath.pool`
    coefficients: Floats
    quality: Quality
    selected: tuple[int, ...]  # `members` before any smoothing
    selection: Quality  # and their `quality`, by which the size is chosen
    moments: Moments | None = None  # where the path has none for the whole pool
    bound: Bound | None = None


@dataclass(frozen=True, eq=False)
class PruningPath:
    """Equations of many sizes, so that another can be chosen without data."""

    pool: Terms  # any forward pass's terms in order, then any others that a subset has
    subsets: tuple[Subset, ...]  # by rising size, from the constant
    moments: Moments | None  # of the pool, unless the subsets share too few of its terms
    surcharge: Surcharge = NO_SURCHARGE  # on each subset's `selection`
    n_fixed: int = 1  # the first terms, which pruning must keep
    precisions: Floats | None = None  # of the pool, if it was shrunk: each adds that times c^2
    weak: tuple[int, ...] = ()  # positions of the terms that no search chose

    @property
    def sizes(self) -> list[int]:
        return [len(subset.members) for subset in self.subsets]

    def of_size(self, n_terms: int) -> Subset:
        return self.subsets[self.sizes.index(n_terms)]

    def moments_of(self, subset: Subset) -> Moments | None:
        return self.moments.restricted(subset.members) if self.moments else subset.moments


class AnovaFunction(NamedTuple):
    """The sum of the terms that share a set of inputs, which may be none."""

    variables: tuple[int, ...]
    spread: Score  # its standard deviation over the training rows, on the link scale
    gcv_without: Score  # with these terms, or else all that hold the inputs, dropped


@dataclass(frozen=True, eq=False)
class Effects:
    """How much each part of the model matters."""

    term_means: Floats  # (n_terms,) over the training rows
    functions: tuple[AnovaFunction, ...]
    # One value an input, from dropping the model's terms one at a time, the cheapest first:
    rss_importance: Scores  # the rise in loss when a term goes, shared among its inputs
    gcv_importance: Scores  # the same for GCV, at least 0
    subset_counts: Floats  # how many of the shrinking models use the input
    condition_number: Score  # of B'B, with B's columns scaled to unit length
    pieces: Floats | None = None  # as in `Moments`

    @property
    def shares(self) -> Floats:
        """Each input's share of `rss_importance`; all 0 for a constant model."""
        return self.rss_importance / (self.rss_importance.sum() or 1.0)


@dataclass(frozen=True, eq=False)
class Stage:
    """What one round of boosting adds to the coefficients. The first is the starting constant."""

    members: tuple[int, ...]  # positions in the model's terms
    coefficients: Floats
    validation_loss: Score | None = None  # mean loss on the held-out rows after this round
    bound: Bound | None = None  # of the sum so far


@dataclass(frozen=True, eq=False)
class Exposure:
    """The training rows' weight, times any offset's exponential, in the cells of some inputs.

    A category has a cell for each code. A number has one before, between and after its edges, then
    one for each special value, and one for gaps.
    """

    inputs: tuple[int, ...]
    edges: tuple[tuple[float, ...], ...]  # for each input; each begins a cell
    totals: Floats  # (n_cells,), with the last input's changing fastest


@dataclass(frozen=True)
class Tuning:
    """What an estimator chose for itself, and the evidence."""

    chosen: dict[str, int | Score]
    results: Table  # a row for each setting tried
    stability: Table  # a row for each input or pair that any fold chose; empty without folds
    frontier: Table = field(default_factory=dict)  # a row for each size on the pruning path
