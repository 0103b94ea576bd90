"""Repeat an estimator's whole search on halves of the rows.

A half varies about the whole as the whole does about the truth. Rows drawn with replacement would
too, but their repeats look like evidence: the search overfits them, and folds leak.
"""

import copy
import sys
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from pymars._core.arrays import Floats
from pymars._core.threads import Threads, single_threaded_blas, thread_count
from pymars._estimators import options
from pymars._estimators.base import BaseMARS, Job, require_fitted
from pymars._estimators.source import Origin
from pymars._judging.bands import Bootstrap, Replicate
from pymars._losses.tweedie import NoEventsError
from pymars._model.equation import Equation
from pymars._passes.progress import Progress
from pymars._table.survey import read_chunk

_FEWEST_UNITS = 10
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

    The search that the model's options describe is repeated on random halves of the rows. It runs
    on the model's `n_jobs`, and shows progress on a terminal or if the model is `verbose`.

    Parameters
    ----------
    model : fitted estimator
    X, y, sample_weight, offset
        As they were given to `fit`.
    n_resamples : int, default=200
    random_state : int, RandomState or None, default=0
    groups : array of shape (n_samples,), optional
        Rows with the same label stay together.

    Returns
    -------
    Bootstrap
        With the methods `band`, `knots` and `mean_interval`.
    """
    estimator = require_fitted(model, "model")
    if not isinstance(n_resamples, Integral) or n_resamples < 2:
        raise ValueError(f"n_resamples must be a whole number of at least 2; got {n_resamples!r}.")
    options.check_options(vars(estimator))
    estimator._offset(offset, len(estimator._encode(X, warn=False)))
    if sample_weight is None and estimator._model.training.weight_type != "none":
        warnings.warn("The model was fitted with sample_weight; pass it here too.", stacklevel=2)
    chunk = read_chunk(X, y, sample_weight, offset, is_classifier(estimator))
    job = estimator._job(chunk, Origin(y, groups, chunk.kept), Threads())
    job = job._replace(settings=replace(job.settings, verbose=0, is_partial=True))
    halves = _halves(job, n_resamples, check_random_state(random_state))
    found = []
    with Progress(int(estimator.verbose) or sys.stderr.isatty(), n_resamples, "fit") as progress:
        for replicate in _replicates(estimator, job, halves, n_resamples):
            found.append(replicate)
            progress.step("resampled")
    pairs = (found[start : start + 2] for start in range(0, n_resamples, 2))
    replicates = [own for pair in pairs if None not in pair for own in pair if own]
    if len(replicates) < n_resamples:
        message = (
            f"{n_resamples - len(replicates)} of the {n_resamples} resamples split off every event"
        )
        if len(replicates) < 2:
            raise ValueError(f"{message}; there are too few to judge.")
        warnings.warn(
            f"{message} and were left out, so the intervals are too narrow.", stacklevel=2
        )
    return Bootstrap(copy.copy(estimator), replicates)


def _halves(job: Job, count: int, rng: np.random.RandomState) -> Iterator[Floats]:
    """How much of each row is in each half. The halves come in complementary pairs."""
    sample, (_, groups, kept) = job.sample, job.origin
    units = np.arange(len(sample.y))
    if groups is not None:
        if np.shape(groups) != (len(units if kept is None else kept),):
            raise ValueError("groups must have one entry for each row of X.")
        labels = np.asarray(groups) if kept is None else np.asarray(groups)[kept]
        units = pd.factorize(labels, use_na_sentinel=False)[0]
    # A count stands for so many rows, which go their separate ways.
    counts = sample.counts if groups is None and not job.settings.loss.weighs_trials else None
    n_units = units.max() + 1 if counts is None else counts.sum()
    if n_units < _FEWEST_UNITS:
        raise ValueError(f"A bootstrap needs {_FEWEST_UNITS} rows or groups; got {n_units:g}.")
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
    n_jobs, seconds = thread_count(estimator.n_jobs), count * (time.perf_counter() - started)
    is_large = job.sample.table.size >= _THREAD_WORTHY
    if not is_large and seconds < _PROCESS_WORTHY:
        n_jobs = 1
    parallel = Parallel(n_jobs, prefer="threads" if is_large else None, return_as="generator")
    shipped = job._replace(threads=None)  # type: ignore[arg-type]
    yield from parallel(delayed(_replicate)(estimator, shipped, half) for half in halves)


def _replicate(estimator: BaseMARS, job: Job, shares: Floats) -> Replicate | None:
    sample, origin, is_in = job.sample, job.origin, shares > 0
    if sample.counts is not None and sample.weights is not None:
        sample = replace(sample, weights=sample.weights * shares, counts=sample.counts * shares)
    kept = is_in
    if origin.kept is not None:
        kept = origin.kept.copy()
        kept[origin.kept] = is_in
    half = sample.take(np.flatnonzero(is_in))
    job = job._replace(sample=half, origin=origin._replace(kept=kept), threads=Threads())
    try:
        with single_threaded_blas():
            model = estimator._fit_job(job)
            effects = {own[0]: f.equation for own, f in model.functions.items() if len(own) == 1}
    except NoEventsError:
        return None
    return Replicate(Equation(model.columns, model.terms, model.coefficients), effects)
