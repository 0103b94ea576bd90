"""The parts of a fitted model besides its terms: what it predicts, and how it was found."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pymars._core.arrays import Floats
from pymars._core.levels import Level
from pymars._model.terms import Terms

Link = Literal["identity", "log", "logit", "softmax"]
Table = dict[str, list[Any]]  # a small data frame, column by column


@dataclass(frozen=True)
class Response:
    """What the model predicts.

    A model has one output for each response, one for two classes (the log-odds of the second),
    and one for each of three or more classes.
    """

    names: tuple[str, ...]
    loss: str
    link: Link
    is_matrix: bool = False  # results keep a last axis for the outputs
    needs_offset: bool = False
    classes: tuple[Level, ...] = ()
    class_dtype: str = ""  # NumPy's code for the labels' type


class Quality(NamedTuple):
    """How well one set of terms fits the training rows."""

    loss: float  # the RSS, or the deviance under another loss
    dispersion: float  # the noise in the loss's units: RSS / N for squared error
    gcv: float
    penalty: float  # the d that went into `gcv`


class Step(NamedTuple):
    """One step of the forward pass."""

    terms: Terms  # those added
    loss: float
    gcv: float


@dataclass(frozen=True)
class Training:
    """The facts of the fit."""

    n_rows: int  # those with weight
    n_samples: float  # N in GCV
    weight_type: Literal["none", "frequency", "relative"]
    null: Quality  # of the intercept alone
    gcv_width: int  # see `Criterion`
    gcv_strict: bool
    steps: tuple[Step, ...]  # the first is the intercept; in boosting, one a round
    stop_reason: str
    timings: dict[str, float]


@dataclass(frozen=True, eq=False)
class Moments:
    """Sums over the training rows that stand in for them when a model is described."""

    means: Floats  # (n_terms,)
    covariance: Floats  # (n_terms, n_terms)
    information: Floats  # the covariance again, with rows weighted by the loss's curvature
    stiffness: Floats  # (n_outputs,) a change c in output k costs stiffness[k] c' information c


@dataclass(frozen=True, eq=False)
class Subset:
    """The best terms of one size."""

    members: tuple[int, ...]  # positions in `PruningPath.pool`
    coefficients: Floats
    quality: Quality
    selection: Quality  # what the size is chosen by: `quality` before any smoothing


@dataclass(frozen=True, eq=False)
class PruningPath:
    """Every size that the backward pass visited, so that another can be chosen without data."""

    pool: Terms  # the forward pass's terms in order, then any smoothed versions of them
    dropped: tuple[int, ...]  # positions in the pool, in the order they left
    subsets: tuple[Subset, ...]  # subsets[k] has k + 1 terms
    moments: Moments  # of the pool


class AnovaFunction(NamedTuple):
    """The sum of the terms that share a set of inputs."""

    variables: tuple[int, ...]
    spread: float  # its standard deviation over the training rows, on the link scale
    gcv_without: float  # with these terms dropped and the rest refitted


@dataclass(frozen=True, eq=False)
class Effects:
    """How much each part of the model matters."""

    term_means: Floats  # (n_terms,) over the training rows
    functions: tuple[AnovaFunction, ...]
    # One value an input, from dropping the model's terms one at a time, the cheapest first:
    rss_importance: Floats  # the rise in loss when a term goes, shared among its inputs
    gcv_importance: Floats  # the same for GCV, at least 0
    subset_counts: Floats  # how many of the shrinking models use the input
    condition_number: float  # of B'B, with B's columns scaled to unit length


@dataclass(frozen=True, eq=False)
class Stage:
    """What one round of boosting adds to the coefficients. The first is the starting constant."""

    members: tuple[int, ...]  # positions in the model's terms
    coefficients: Floats
    validation_loss: float | None = None  # mean loss on the held-out rows after this round


@dataclass(frozen=True)
class Tuning:
    """What an estimator chose for itself, and the evidence."""

    chosen: dict[str, float | int]
    results: Table  # a row for each setting tried
    stability: Table  # a row for each input or pair that any fold chose; empty without folds
