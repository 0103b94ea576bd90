"""Repeat an estimator's whole search on halves of the rows.

A half varies about the whole as the whole does about the truth. Rows drawn with replacement would
too, but their repeats look like evidence: the search overfits them, and folds leak.
"""

import sys
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.utils import check_random_state

from pymars._data.inputs import read_inputs
from pymars._data.parts import Given
from pymars._estimators import options
from pymars._estimators.base import BaseMARS
from pymars._estimators.edits import kept_terms
from pymars._estimators.fitted import model_of
from pymars._estimators.job import Job
from pymars._estimators.tuning.dependence import find_units
from pymars._estimators.unselected import unselected
from pymars._glm.losses.likelihoods import NoEventsError
from pymars._inspection.bands import Bootstrap, Replicate
from pymars._mars.progress import Progress
from pymars._mars.settings import Settings
from pymars._model.model import Model
from pymars._model.selection import prune
from pymars._model.withholding import described_anew
from pymars._numeric.arrays import Floats
from pymars._numeric.threads import single_threaded_blas, thread_count
from pymars.exceptions import ApproximationWarning, ExtrapolationWarning

_FEWEST_UNITS = 10
_BATCH = 8  # resamples for each worker between reports of progress
_PROCESS_WORTHY = 10.0  # seconds of work, which pay for starting other processes
_THREAD_WORTHY = 50_000  # cells of the table; on fewer, threads would only queue for the GIL


def bootstrap(
    model: Any,
    X: Any,
    y: Any,
    n_resamples: int = 200,
    random_state: Any = 0,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    groups: Any = None,
) -> Bootstrap:
    """The uncertainty of a model's effects, knots and means, with the search as part of it.

    The search that the model's options describe is repeated on random halves of the rows, and
    each is refitted with a line for every input, so that one which the model lacks has an interval
    too. An input whose terms a `refit` dropped, added or moved keeps exactly its edited terms.
    It runs on the model's `n_jobs`, and shows progress on a terminal or if the model is `verbose`.

    Parameters
    ----------
    model : fitted estimator
    X, y, sample_weight, offset
        As they were given to `fit`. Weights and an offset are required if it had them.
    n_resamples : int, default=200
    random_state : int, RandomState or None, default=0
    groups : array of shape (n_samples,), optional
        Rows with the same label stay together. Required if `fit` had them. Without them,
        repeated rows and repeated measures stay together, as in `MARSCV`'s folds.

    Returns
    -------
    Bootstrap
        With the methods `band`, `contrast`, `knots` and `mean_interval`.
    """
    fitted = model_of(estimator := model)
    if not isinstance(n_resamples, Integral) or n_resamples < 2:
        raise ValueError(f"n_resamples must be a whole number of at least 2; got {n_resamples!r}.")
    options.check_options(vars(estimator))
    if fitted.overrides:
        raise ValueError(
            "This model has coefficients that were fixed and not fitted, so they have no "
            "uncertainty. Bootstrap the model that it was made from."
        )
    if groups is None and fitted.training.has_groups:
        raise ValueError("This model was fitted with groups; pass groups, as fit had them.")
    given = Given(read_inputs(X), y, sample_weight, offset, groups)
    with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
        job = estimator._job_like(fitted, given)
    settings = replace(_as_edited(job.settings, fitted), verbose=0, is_partial=True)
    settings = replace(settings, has_groups=fitted.training.has_groups)
    if any(column.withheld for column in fitted.columns):  # a resample may use them
        with job.dataset() as data:
            fitted = described_anew(fitted, data.columns)
    job = replace(job, settings=settings, n_jobs=1)
    halves = _halves(job, n_resamples, check_random_state(random_state))
    found = []
    with Progress(int(estimator.verbose) or sys.stderr.isatty(), n_resamples, "fit") as progress:
        for replicate in _replicates(estimator, job, halves, n_resamples):
            found.append(replicate)
            progress.step("resampled")
    pairs = (found[start : start + 2] for start in range(0, n_resamples, 2))
    replicates = [half for pair in pairs if None not in pair for half in pair if half]
    if len(replicates) < n_resamples:
        message = (
            f"{n_resamples - len(replicates)} of the {n_resamples} resamples split off every event"
        )
        if len(replicates) < 2:
            raise ValueError(f"{message}; there are too few to judge.")
        warnings.warn(
            f"{message} and were left out, so the intervals are too narrow.",
            ApproximationWarning,
            stacklevel=2,
        )
    return Bootstrap(fitted, replicates, type(estimator).__name__)


def _as_edited(settings: Settings, model: Model) -> Settings:
    """Settings that give each edited input just the terms that it has in the model."""
    edited = frozenset(model.training.edited_inputs)
    if not edited:
        return settings
    given = [term for term in model.terms if edited.intersection(term.variables)]
    return replace(
        settings,
        rules=replace(settings.rules, frozen=edited),
        kept=tuple(dict.fromkeys([*kept_terms(model), *given])),
        max_terms=max(settings.max_terms, len(model.terms)),
    )


def _halves(job: Job, count: int, rng: np.random.RandomState) -> Iterator[Floats]:
    """How much of each row is in each half. The halves come in complementary pairs."""
    whole = job.in_memory("A bootstrap")
    sample, groups = whole.sample, whole.groups
    if groups is None:
        units = find_units(sample, job.encoding, job.settings).units(sample)
    else:
        units = whole.units
    # A count stands for so many rows, which go their separate ways.
    is_counted = groups is None and not job.settings.loss.weighs_trials
    counts = sample.counts if is_counted else None
    n_units = units.max() + 1 if counts is None else counts.sum()
    if n_units < _FEWEST_UNITS:
        raise ValueError(
            f"A bootstrap needs {_FEWEST_UNITS} rows or groups, and repeats of one subject "
            f"count as one; got {n_units:g}."
        )
    shares = np.empty(0)
    for k in range(count):
        if k % 2:
            shares = 1 - shares
        elif counts is None:
            shares = (rng.permutation(n_units) < n_units // 2)[units].astype(np.float64)
        else:
            trials = np.ceil(counts).astype(np.int64)
            shares = rng.binomial(trials, 0.5) / trials
        yield shares


def _replicates(
    estimator: BaseMARS, job: Job, halves: Iterator[Floats], count: int
) -> Iterator[Replicate | None]:
    yield _replicate(estimator, job, next(halves))  # which may have to load the kernels
    started = time.perf_counter()
    yield _replicate(estimator, job, next(halves))
    n_jobs = thread_count(estimator.n_jobs)
    seconds = count * (time.perf_counter() - started)
    is_large = job.in_memory("A bootstrap").sample.table.size >= _THREAD_WORTHY
    if not is_large and seconds < _PROCESS_WORTHY:
        n_jobs = 1
    # In batches, since not every back end of joblib can yield its results as they come.
    batch_size = _BATCH * n_jobs if n_jobs > 1 else 1
    with Parallel(n_jobs, prefer="threads" if is_large else None) as parallel:
        while batch := list(islice(halves, batch_size)):
            yield from parallel(delayed(_replicate)(estimator, job, half) for half in batch)


def _of_size(model: Model, n_terms: int | None) -> Model:
    """Pruned to the nearest size that it has, if one was asked for."""
    if n_terms is None or model.path is None:
        return model
    sizes = [size for size in model.path.sizes if size >= model.path.n_fixed]
    return prune(model, None, min(sizes, key=lambda size: abs(size - n_terms)))


def _replicate(estimator: BaseMARS, job: Job, shares: Floats) -> Replicate | None:
    whole = job.in_memory("A bootstrap")
    sample, is_in = whole.sample, shares > 0
    if sample.counts is not None and sample.weights is not None:
        sample = replace(sample, weights=sample.weights * shares, counts=sample.counts * shares)
    kept = whole.kept.copy()
    kept[whole.kept] = is_in
    job = job.on(whole._replace(sample=sample.take(np.flatnonzero(is_in)), kept=kept))
    try:
        with single_threaded_blas():
            model = _of_size(estimator._fit_job(job), estimator._model.training.asked_size)
            return unselected(model, job.in_memory("A bootstrap").sample, job.settings)
    except NoEventsError:
        return None
