"""Choose degree, size and shrinkage by cross-validation.

Each fold repeats the search from its own rows, knots included. A fold is prepared once for all
degrees, and one forward pass serves every size and shrinkage.
"""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from pymars._core.arrays import Floats, Integers
from pymars._core.threads import Threads
from pymars._model.equation import Equation
from pymars._model.model import Model
from pymars._model.notation import quoted
from pymars._model.records import Table, Tuning
from pymars._optimisers.monotone import clip_partners
from pymars._passes.dataset import Dataset, load_rows, prepare
from pymars._passes.forward import Grown, grow
from pymars._passes.progress import Progress
from pymars._passes.settings import Settings
from pymars._strategies.assembly import Outcome, assemble
from pymars._strategies.conformal import OutOfFold
from pymars._strategies.ridge import RidgePaths
from pymars._table.encoding import Encoding, Sample

Fold = tuple[Integers, Integers]

_SHRINKAGES = (1e-6, 0.03, 0.3, 2.0, 10.0)
_NEXT_DEGREE = 0.97  # degree 3 and above are tried only after the last degree cut the loss so far
_MAX_ITERATIVE_TERMS = 45  # under other losses every step is a Newton fit, whose cost grows fast
_EVIDENCE = 1.5  # standard errors by which a model must beat the constant


class _FoldModels(NamedTuple):
    """One fold's models of one degree."""

    equation: Equation  # its coefficients are (n_terms, n_settings * n_outputs)
    rows: Integers

    def linear(self, sample: Sample) -> Floats:
        """Predictions for the held-out rows, (n_rows, n_settings, n_outputs)."""
        design = self.equation.design(self.equation.prepare(sample.table[self.rows], warn=False))
        linear = (design @ self.equation.coefficients).reshape(len(design), -1, sample.y.shape[1])
        return linear if sample.offset is None else linear + sample.offset[self.rows, None]

    def sizes(self, n_settings: int) -> Integers:
        """The number of terms under each setting."""
        slopes = self.equation.coefficients.reshape(len(self.equation.terms), n_settings, -1)[1:]
        return np.asarray(1 + np.count_nonzero(slopes.any(axis=2), axis=0))

    def only(self, setting: int, n_outputs: int) -> "_FoldModels":
        own = self.equation.coefficients[:, setting * n_outputs : (setting + 1) * n_outputs]
        return self._replace(equation=replace(self.equation, coefficients=own))


class Tuner:
    def __init__(
        self, sample: Sample, encoding: Encoding, settings: Settings, threads: Threads
    ) -> None:
        self._sample, self._encoding, self._threads = sample, encoding, threads
        self._verbose, self._settings = settings.verbose, replace(settings, verbose=0)
        self._data = self._dataset(sample)
        self._judge = self._data.objective(settings)
        self._judge = replace(self._judge, loss=self._judge.loss.sharpened(1e9))
        self._weights = np.ones(len(sample.y)) if sample.weights is None else sample.weights
        self._limit = min(settings.max_terms, max(21, int(3 * math.sqrt(sample.size))))
        if not self._judge.loss.is_quadratic:
            self._limit = min(self._limit, _MAX_ITERATIVE_TERMS)
        sizes = {*range(1, 13), *np.geomspace(13, max(13, self._limit), 16).round().astype(int)}
        self._sizes = sorted(int(size) for size in sizes if size <= self._limit)
        self._grid = list(product(_SHRINKAGES, self._sizes))

    def run(self, folds: Sequence[Fold]) -> tuple[Model, OutOfFold]:
        started = time.perf_counter()
        models, limits, losses = self._cross_validate(folds)
        shares = np.array([self._weights[test].sum() for _, test in folds])
        means = np.einsum("gfs,f->gs", losses, shares / shares.sum())
        # Ties go to the lowest degree, the least shrinkage and the fewest terms.
        degree, setting = divmod(
            int((means <= means.min() + 1e-9 * abs(means.min())).argmax()), len(self._grid)
        )
        if not self._beats_constant(models[degree], setting):
            degree, setting = 0, 0
        shrinkage, size = self._grid[setting]
        chosen = [fold.only(setting, self._sample.y.shape[1]) for fold in models[degree]]
        tuning = Tuning(
            {"max_degree": degree + 1, "max_terms": size, "shrinkage": shrinkage},
            self._results(models, losses, means),
            _stability(chosen),
        )
        searched = time.perf_counter()
        model = self._refit(degree + 1, limits[degree], shrinkage, size)
        timings = {"folds": searched - started, "refit": time.perf_counter() - searched}
        held_out = OutOfFold(
            np.concatenate([fold.rows for fold in chosen]),
            np.concatenate([fold.linear(self._sample)[:, 0] for fold in chosen]),
        )
        return replace(model, tuning=tuning).with_timings(timings), held_out

    def _cross_validate(
        self, folds: Sequence[Fold]
    ) -> tuple[list[list[_FoldModels]], list[int], Floats]:
        """For each degree tried: the folds' models, the forward size, losses (fold, setting)."""
        parts = [
            (self._dataset(part), _spreads(part))
            for part in (self._sample.take(train) for train, _ in folds)
        ]
        max_degree = min(self._settings.rules.max_degree, len(self._data.columns))
        models: list[list[_FoldModels]] = []
        limits: list[int] = []
        losses: list[list[Floats]] = []
        with Progress(self._verbose, max_degree * len(folds), "fold") as progress:
            for degree in range(1, max_degree + 1):
                best = [np.mean(own, axis=0).min() for own in losses]
                if degree > 2 and best[-1] >= best[-2] - (1 - _NEXT_DEGREE) * abs(best[-2]):
                    break
                limit = self._limit
                models.append([])
                losses.append([])
                for (data, spreads), (_, test) in zip(parts, folds, strict=True):
                    fold = self._fold_models(data, spreads, degree, limit, test)
                    models[-1].append(fold)
                    losses[-1].append(np.average(self._losses(fold), 0, self._weights[test]))
                    # Later folds grow only well past the size that the folds so far prefer.
                    preferred = self._grid[int(np.mean(losses[-1], axis=0).argmin())][1]
                    limit = min(self._limit, 3 * preferred + 15)
                    describe = partial("degree {}: {} terms lead".format, degree, preferred)
                    progress.advance(sum(map(len, models)), describe)
                limits.append(limit)
        return models, limits, np.array(losses)

    def _dataset(self, sample: Sample) -> Dataset:
        return prepare(load_rows(sample, self._threads), self._encoding, self._settings)

    def _grow(
        self, data: Dataset, spreads: Floats, degree: int, limit: int
    ) -> tuple[Grown, RidgePaths]:
        rules = replace(self._settings.rules, max_degree=degree)
        settings = replace(self._settings, rules=rules, max_terms=limit)
        grown = grow(data, data.objective(settings), settings)
        return grown, RidgePaths(data, grown, settings, spreads)

    def _fold_models(
        self, data: Dataset, spreads: Floats, degree: int, limit: int, test: Integers
    ) -> _FoldModels:
        paths = self._grow(data, spreads, degree, limit)[1]
        coefficients = np.concatenate([paths.path(s, self._sizes) for s in _SHRINKAGES])
        coefficients[:: len(self._sizes), 0] = paths.objective.null.coefficients[0]
        columns = clip_partners(data.columns, self._settings.monotone, paths.pool)
        return _FoldModels(Equation(columns, paths.pool, np.hstack(list(coefficients))), test)

    def _losses(self, fold: _FoldModels) -> Floats:
        """Each held-out row's loss under each setting, (n_rows, n_settings)."""
        linear = fold.linear(self._sample)
        n_rows, n_settings, n_outputs = linear.shape
        y = self._sample.y[fold.rows].repeat(n_settings, axis=0).T
        with np.errstate(all="ignore"):
            deviance = self._judge.loss.derivatives(y, linear.reshape(-1, n_outputs).T).deviance
            losses = (self._judge.output_weights @ deviance).reshape(n_rows, n_settings)
        return np.where(losses < 1e100, losses, 1e100)  # a model that overflows simply loses

    def _beats_constant(self, folds: list[_FoldModels], setting: int) -> bool:
        """The best of many settings looks a little better than the constant even on pure noise."""
        n_outputs = self._sample.y.shape[1]
        constant, model = (
            np.concatenate([self._losses(fold.only(k, n_outputs))[:, 0] for fold in folds])
            for k in (0, setting)
        )
        weights = self._weights[np.concatenate([fold.rows for fold in folds])]
        gain = np.average(constant - model, weights=weights)
        variance = np.average((constant - model - gain) ** 2, weights=weights)
        # A few huge values can make even a near-perfect fit look insignificant.
        halved = model.min() >= 0 and gain > 0.5 * np.average(constant, weights=weights)
        return bool(
            halved or gain > _EVIDENCE * math.sqrt(variance / min(weights.sum(), self._sample.size))
        )

    def _results(self, models: list[list[_FoldModels]], losses: Floats, means: Floats) -> Table:
        n_degrees, n_folds, n_settings = losses.shape
        counts = [[fold.sizes(n_settings) for fold in folds] for folds in models]
        shrinkages, sizes = zip(*self._grid, strict=True)
        return {
            "max_degree": np.repeat(np.arange(n_degrees) + 1, n_settings).tolist(),
            "max_terms": list(sizes) * n_degrees,
            "shrinkage": list(shrinkages) * n_degrees,
            "n_terms": np.mean(counts, axis=1).round().astype(int).ravel().tolist(),
            "mean_loss": means.ravel().tolist(),
            "std_error": (losses.std(axis=1) / math.sqrt(max(1, n_folds - 1))).ravel().tolist(),
        }

    def _refit(self, degree: int, limit: int, shrinkage: float, size: int) -> Model:
        grown, paths = self._grow(self._data, _spreads(self._sample), degree, limit)
        fit, null = paths.fit(shrinkage, size), paths.fit(shrinkage, 1)
        outcome = Outcome(paths.objective, fit, null, grown.steps, grown.stop_reason)
        return assemble(self._data, self._settings, outcome)


def _spreads(sample: Sample) -> Floats:
    """The standard deviation of each input where it is present."""
    present = ~np.isnan(sample.table)
    weights = present * (1.0 if sample.weights is None else sample.weights[:, None])
    shares = weights / np.maximum(weights.sum(axis=0), 1e-300)
    values = np.where(present, sample.table, 0.0)
    return np.sqrt((shares * (values - (shares * values).sum(axis=0)) ** 2).sum(axis=0))


def _stability(folds: list[_FoldModels]) -> Table:
    """The share of the folds' models that use each input, and each pair within one term."""
    counts: Counter[tuple[int, ...]] = Counter()
    for equation, _ in folds:
        kept = [t for t, c in zip(equation.terms, equation.coefficients, strict=True) if c.any()]
        counts.update(
            {s for t in kept for n in (1, 2) for s in combinations(sorted(t.variables), n)}
        )
    ranked = sorted(counts, key=lambda inputs: (len(inputs), -counts[inputs], inputs))
    names = [quoted(column.name) for column in folds[0].equation.columns]
    return {
        "inputs": [" * ".join(names[j] for j in inputs) for inputs in ranked],
        "order": [len(inputs) for inputs in ranked],
        "frequency": [counts[inputs] / len(folds) for inputs in ranked],
    }
