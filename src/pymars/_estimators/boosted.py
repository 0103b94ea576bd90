"""`BoostedMARS`: add up many small, shrunken models, each fitted to what the others left."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split

from pymars._addresses import public
from pymars._data.rows import Rows, Shard, load_rows
from pymars._estimators.base import BaseMARS
from pymars._estimators.job import Encoded, Job
from pymars._estimators.mars import plain_copy
from pymars._estimators.options import DEFAULT_POWER, DEFAULT_QUANTILE
from pymars._estimators.tasks import Regressor
from pymars._estimators.tuning.dependence import Dependence, find_dependence
from pymars._estimators.tuning.folds import Fold
from pymars._glm.losses.base import Profiled
from pymars._glm.losses.custom import CustomLoss
from pymars._glm.objective import Fit, Objective, polish
from pymars._mars.assembly import Outcome, assemble, measure_bounds, without_moments
from pymars._mars.backward import prune
from pymars._mars.clustered import grow_in_groups
from pymars._mars.dataset import Dataset
from pymars._mars.forward import starting_fit
from pymars._mars.progress import Progress
from pymars._mars.settings import Settings
from pymars._mars.smoothing import smooth_fit
from pymars._model.equation import Equation, Program
from pymars._model.model import Model
from pymars._model.records import Stage, Step
from pymars._model.selection import best_size
from pymars._model.terms import INTERCEPT, Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import Penalty
from pymars._numeric.threads import Threads


@public("pymars")
class BoostedMARS(Regressor):
    """A sum of small MARS models, each fitted to what the earlier ones left.

    The result is one merged list of terms, which is read, saved and exported like any other. The
    options are those of `MARS`, without `pruning`, and apply to each small model.

    Parameters
    ----------
    n_boosters : int, default=100
        The number of rounds.
    learning_rate : float, default=0.1
        The share of each small model that is added.
    max_terms : int, default=10
        The most terms in each small model.
    early_stopping : bool, default=False
        Hold out some rows, and keep the rounds up to the one with the least loss on them.
    validation_fraction : float, default=0.1
        The share held out, with `early_stopping`.
    n_iter_no_change : int, default=10
        The rounds to wait for a better held-out loss, with `early_stopping`.
    random_state : int, RandomState or None, default=0
        Chooses the held-out rows.
    """

    def __init__(
        self,
        n_boosters: int = 100,
        learning_rate: float = 0.1,
        max_terms: int = 10,
        max_degree: int = 1,
        penalty: Penalty = 3.0,
        minspan: int | str = "auto",
        endspan: int | str = "auto",
        alpha: float = 0.05,
        standardize: bool = True,
        smooth: bool = False,
        verbose: bool | int = False,
        *,
        threshold: float = 1e-5,
        knots: Any = "auto",
        interaction_cst: Any = None,
        monotonic_cst: Any = None,
        linear_features: Any = None,
        hinge_types: Any = None,
        extrapolation: str = "linear",
        categorical_features: Any = None,
        weight_type: str = "auto",
        n_jobs: int | None = None,
        criterion: str = "auto",
        keep_terms: Any = None,
        periodic_features: Any = None,
        step_features: Any = "auto",
        special_values: Any = "auto",
        keep_features: Any = None,
        convex_cst: Any = None,
        loss: str | CustomLoss = "squared_error",
        quantile: Any = DEFAULT_QUANTILE,
        power: float = DEFAULT_POWER,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        random_state: Any = 0,
    ) -> None:
        self.n_boosters = n_boosters
        self.learning_rate = learning_rate
        self.max_terms = max_terms
        self.max_degree = max_degree
        self.penalty = penalty
        self.minspan = minspan
        self.endspan = endspan
        self.alpha = alpha
        self.standardize = standardize
        self.smooth = smooth
        self.verbose = verbose
        self.threshold = threshold
        self.knots = knots
        self.interaction_cst = interaction_cst
        self.monotonic_cst = monotonic_cst
        self.linear_features = linear_features
        self.hinge_types = hinge_types
        self.extrapolation = extrapolation
        self.categorical_features = categorical_features
        self.weight_type = weight_type
        self.n_jobs = n_jobs
        self.criterion = criterion
        self.keep_terms = keep_terms
        self.periodic_features = periodic_features
        self.step_features = step_features
        self.special_values = special_values
        self.keep_features = keep_features
        self.convex_cst = convex_cst
        self.loss = loss
        self.quantile = quantile
        self.power = power
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.random_state = random_state

    @property
    def n_boosters_(self) -> int:
        """The number of rounds that were kept."""
        return len(self._model.stages) - 1

    @property
    def validation_loss_(self) -> Floats:
        """The mean held-out loss at the start and after each round, with early stopping."""
        losses = [stage.validation_loss for stage in self._model.stages]
        return np.array([loss for loss in losses if loss is not None])

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Floats]:
        """Yield the prediction after each round."""
        model = self._model
        prepared = model.prepare(model.encode(X, owner=self))
        shift = model.read_offset(offset, len(prepared))
        total = np.zeros_like(model.coefficients)
        for number, stage in enumerate(model.stages):
            total[list(stage.members)] += stage.coefficients
            if number:
                so_far = Equation(model.columns, model.terms, total, bound=stage.bound)
                linear = so_far.linear(prepared) + (0.0 if shift is None else shift)
                yield model.response.predict(linear)

    def prune(self, penalty: Any = None, n_terms: Any = None) -> None:
        """Refuse, since the terms were never fitted together."""
        raise ValueError("BoostedMARS cannot be pruned; lower n_boosters or use early_stopping.")

    def _plain_copy(self) -> BaseMARS:
        return plain_copy(self)

    def _split(self, whole: Encoded, job: Job) -> Fold:
        """For early stopping: whole groups, or the latest rows in time, or else random units."""
        sample, groups, dependence = whole.sample, whole.groups, Dependence()
        if groups is None:
            dependence = find_dependence(sample, job.encoding, job.settings)
        if (times := dependence.times(sample)) is not None:
            start = np.nanquantile(times, 1 - self.validation_fraction, method="higher")
            is_tested = (times >= start) & (times > np.nanmin(times))
        else:
            units = dependence.units(sample)
            if groups is not None:
                units = whole.units
            _, tested = train_test_split(
                np.arange(units.max() + 1),
                test_size=self.validation_fraction,
                random_state=self.random_state,
            )
            is_tested = np.isin(units, tested)
        return np.flatnonzero(~is_tested), np.flatnonzero(is_tested)

    def _fit_job(self, job: Job) -> Model:
        if isinstance(job.settings.loss, Profiled):
            raise ValueError("loss='cox' cannot be combined with BoostedMARS; use MARS or MARSCV.")
        whole = job.in_memory(type(self).__name__)
        schedule = Schedule(self.n_boosters, self.learning_rate)
        if self.early_stopping:
            train, test = self._split(whole, job)
            validation = load_rows(whole.sample.take(test), Threads())
            schedule = schedule._replace(validation=validation, patience=self.n_iter_no_change)
            job = job.on(whole._replace(sample=whole.sample.take(train)))
        elif (self.validation_fraction, self.n_iter_no_change) != (0.1, 10):
            raise ValueError("validation_fraction and n_iter_no_change need early_stopping=True.")
        with job.dataset() as data:
            return fit_boosted(data, job.settings, schedule)


class Schedule(NamedTuple):
    n_rounds: int
    learning_rate: float
    validation: Rows | None = None  # held-out rows, for early stopping
    patience: int = 0


class _Round(NamedTuple):
    terms: Terms
    coefficients: Floats  # already shrunken
    validation_loss: float | None
    fit: Fit  # before shrinking


def fit_boosted(data: Dataset, settings: Settings, schedule: Schedule) -> Model:
    started = time.perf_counter()
    objective = data.objective(settings)
    null = polish(objective, objective.null)
    start = null
    if data.kept:
        calibrated, start = starting_fit(data, objective)
        start = polish(calibrated, start)
    free = replace(data, kept=()), replace(objective, n_fixed=1)
    rounds, reason = _boost(*free, settings, schedule, start)

    positions, stages = {INTERCEPT: 0}, []
    for terms, coefficients, validation_loss, _ in rounds:
        members = tuple(positions.setdefault(term, len(positions)) for term in terms)
        stages.append(Stage(members, np.ascontiguousarray(coefficients), validation_loss))
    total = np.zeros((len(positions), null.coefficients.shape[1]))
    so_far, n_terms = [], 1
    for stage in stages:
        total[list(stage.members)] += stage.coefficients
        n_terms = max(n_terms, max(stage.members) + 1)
        so_far.append((tuple(positions)[:n_terms], total[:n_terms].copy()))
    bounds = measure_bounds(objective, settings, so_far)
    stages = [replace(stage, bound=bound) for stage, bound in zip(stages, bounds, strict=True)]
    fit = objective.evaluated(null._replace(terms=tuple(positions), coefficients=total))
    steps = tuple(
        Step(
            round_.terms[1:] or round_.terms,
            round_.fit.loss,
            objective.quality(round_.fit, settings.penalty).gcv,
        )
        for round_ in rounds
    )
    model = without_moments(assemble(data, settings, Outcome(objective, fit, null, steps, reason)))
    return replace(model, stages=tuple(stages)).with_timings(
        {"boosting": time.perf_counter() - started}
    )


def _boost(
    data: Dataset, objective: Objective, settings: Settings, schedule: Schedule, start: Fit
) -> tuple[list[_Round], str]:
    """The starting fit and the rounds that are kept, and why there were no more."""
    rows, validation = data.rows, schedule.validation
    rounds: list[_Round] = []
    fit: Fit | None = start
    nothing = start._replace(coefficients=np.zeros_like(start.coefficients))
    with Progress(settings.verbose, schedule.n_rounds, "round") as progress:
        while fit is not None:
            coefficients = fit.coefficients * (schedule.learning_rate if rounds else 1.0)
            step = (data.compile(fit.terms), coefficients)
            rows, validation_loss = rows.derive(_advanced, *step), None
            if validation is not None:
                validation = validation.derive(_advanced, *step)
                held_out = replace(objective, rows=validation)
                validation_loss = held_out.evaluated(nothing).loss / validation.n_samples
            rounds.append(_Round(fit.terms, coefficients, validation_loss, fit))
            if validation is not None:
                best = int(np.argmin([round_.validation_loss or 0.0 for round_ in rounds]))
                if len(rounds) - 1 - best >= schedule.patience:
                    return rounds[: best + 1], (
                        f"early stopping: the held-out loss has not fallen in n_iter_no_change="
                        f"{schedule.patience} rounds"
                    )
            progress.advance(len(rounds) - 1, partial(_describe, rounds))
            if len(rounds) > schedule.n_rounds:
                return rounds, f"n_boosters reached: raise n_boosters={schedule.n_rounds} to go on"
            fit = _small_model(replace(data, rows=rows), objective, replace(settings, verbose=0))
    return rounds, "nothing helps: a round found no term that passes threshold"


def _describe(rounds: list[_Round]) -> str:
    return f"round {len(rounds) - 1}: {len(rounds[-1].terms)} terms"


def _small_model(data: Dataset, whole: Objective, settings: Settings) -> Fit | None:
    """A pruned model of at least one term for rows whose offset holds the prediction so far."""
    origin = whole.null._replace(coefficients=np.zeros_like(whole.null.coefficients))
    prior = whole.prior and whole.prior._replace(centre=origin.coefficients[0])
    objective = replace(whole, rows=data.rows, prior=prior, null=origin).calibrated(origin)
    objective = replace(objective, null=objective.fit(origin.terms, origin.coefficients))
    if objective.total <= whole.negligible:
        return None
    # Knots stay on the coarse grid, so that rounds often share a term and the sum stays short.
    grown = grow_in_groups(data, objective, replace(settings, coarse=True))
    fits = prune(grown, exact=False)[1:]
    if not fits:
        return None
    fit = fits[best_size([objective.quality(fit, settings.penalty).gcv for fit in fits]) - 1]
    return smooth_fit(grown.objective, fit, data.columns) if settings.smooth else fit


def _advanced(shard: Shard, program: Program, coefficients: Floats) -> Shard:
    return replace(shard, offset=shard.shifted(program.predict(shard.x, coefficients)))
