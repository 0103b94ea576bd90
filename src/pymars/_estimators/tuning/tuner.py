"""Tune by cross-validation, and return one equation with its alternatives of other sizes.

1. Each fold fits every degree, shrinkage and size.
2. Their held-out predictions say how to average those settings, which makes a teacher.
3. Each fold distils its own teacher, and scores its students. That is the frontier.
4. The teacher of all the parts together is distilled once more, for the result.
"""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, compress

import numpy as np

from pymars._data.columns import quoted
from pymars._data.rows import Sample
from pymars._estimators.tuning.conformal import OutOfFold
from pymars._estimators.tuning.ensemble import Ensemble
from pymars._estimators.tuning.folds import Fold
from pymars._estimators.tuning.members import ForwardPass, Part, sizes_to
from pymars._estimators.tuning.student import distil, recentred
from pymars._glm.constraints import ConstraintSet
from pymars._glm.objective import Fit
from pymars._mars.assembly import Outcome, assemble, measure_bounds
from pymars._mars.progress import Progress
from pymars._mars.settings import Settings
from pymars._model.encoding import Encoding
from pymars._model.equation import Equation, with_reach
from pymars._model.model import Model
from pymars._model.records import Table, Tuning
from pymars._model.selection import prune
from pymars._numeric.arrays import Floats
from pymars._numeric.threads import Threads

_THREAD_WORTHY = 10_000  # cells of the table; on fewer, threads would only queue for the GIL
_EVERY_SIZE, _SIZE_RATIO = 30, 1.11  # the frontier has every size to 30, and then steps of 11%
_COMPARED_ROWS = 4000  # on which the errors of all the sizes are kept


def tune(
    sample: Sample,
    folds: Sequence[Fold],
    encoding: Encoding,
    settings: Settings,
    threads: Threads,
    one_se: bool,
) -> tuple[Model, OutOfFold]:
    started, serial = time.perf_counter(), threads.serial()
    threads = threads if sample.table.size >= _THREAD_WORTHY else serial
    with Progress(settings.verbose, 1, "fit", if_slow=not settings.is_partial) as progress:
        ensemble = Ensemble(sample, folds, encoding, settings, threads, progress)
        results, teachers, searched = ensemble.search(), ensemble.weigh(), time.perf_counter()
        best = int(np.argmin(results["mean_loss"]))
        n_fixed = ensemble.objective.n_fixed
        sizes = frontier_sizes(min(settings.max_terms, ensemble.growth), n_fixed)

        def students(part: Part) -> list[Fit]:
            fits = [ensemble.objective.null]
            if part.objective is not None:
                fits = distil(teachers[part], part, sizes, results["mean_loss"][best], serial)
            progress.step("distilled")
            return fits

        final, *others = threads.map(students, list(teachers))
        final = threads.map(partial(recentred, ensemble.whole), final)
        frontier = _Frontier(ensemble, [len(fit.terms) for fit in final], others, settings)
        progress.finish()
    chosen = frontier.choose(one_se, first=int(n_fixed > 1))
    reason = _stop_reason(frontier.table, settings.max_terms)
    steps = ensemble.whole.steps[ForwardPass(results["max_degree"][best], results["search"][best])]
    outcome = Outcome(ensemble.objective, final[chosen], final[0], steps, reason, final)
    tuning = Tuning(
        {name: results[name][best] for name in ("max_degree", "max_terms", "shrinkage")},
        _all_results(results, best, final, frontier.table, settings.max_terms),
        _stability([by_size[chosen] for by_size in frontier.equations]),
        frontier.table,
    )
    model = replace(assemble(ensemble.whole.data, settings, outcome), tuning=tuning)
    timings = {"folds": searched - started, "refit": time.perf_counter() - searched}
    model = prune(model, None, len(model.terms))  # which describes the choice in `tuning`
    return model.with_timings(timings), frontier.out_of_fold(chosen)


def frontier_sizes(largest: int, n_fixed: int) -> list[int]:
    sizes = sizes_to(largest, _EVERY_SIZE, _SIZE_RATIO)
    return sorted({1, n_fixed, *(size for size in sizes if size > n_fixed)})


class _Frontier:
    """Each fold's students of each size, and their loss on its held-out rows."""

    def __init__(
        self, ensemble: Ensemble, sizes: list[int], students: list[list[Fit]], settings: Settings
    ) -> None:
        self._judge = ensemble.judge
        self._held_out = [fold.held_out for fold in ensemble.folds]
        self._rows = np.concatenate(self._held_out)
        self.equations = [
            _equations(fold, fits, sizes, settings)
            for fold, fits in zip(ensemble.folds, students, strict=True)
        ]
        self._losses = np.vstack(
            [
                self._judge.row_losses(partial(_linear, equations), rows, len(sizes))
                for equations, rows in zip(self.equations, self._held_out, strict=True)
            ]
        )
        self._judge.discount_lone_rows(self._losses, self._rows)
        by_fold = np.split(self._losses, np.cumsum([len(rows) for rows in self._held_out])[:-1])
        losses = [
            np.average(in_fold, axis=0, weights=self._judge.weights[rows])
            for in_fold, rows in zip(by_fold, self._held_out, strict=True)
        ]
        self.table: Table = {"n_terms": sizes} | self._judge.summary(np.array(losses))

    def choose(self, one_se: bool, first: int) -> int:
        """A position among the sizes, from `first` on."""
        means = np.array(self.table["mean_loss"])
        means[:first] = np.inf
        best = int((means <= means.min() + 1e-9 * abs(means.min())).argmax())
        if not self._judge.is_better(self._losses[:, best], self._losses[:, first], self._rows):
            return first
        return int((means <= means[best] + one_se * self.table["std_error"][best]).argmax())

    def out_of_fold(self, chosen: int) -> OutOfFold:
        step = 1 + len(self._rows) // _COMPARED_ROWS
        some = np.concatenate([rows[::step] for rows in self._held_out])
        every_size = self._linear(range(len(self.table["n_terms"])), step)
        return OutOfFold(self._rows, self._linear([chosen])[:, 0], some, every_size, chosen)

    def _linear(self, positions: Sequence[int], step: int = 1) -> Floats:
        return np.concatenate(
            [
                self._judge.linear(partial(_linear, [by_size[k] for k in positions]), rows[::step])
                for by_size, rows in zip(self.equations, self._held_out, strict=True)
            ]
        )


def _equations(fold: Part, fits: list[Fit], sizes: list[int], settings: Settings) -> list[Equation]:
    """For each size, the fold's largest student that is no larger."""
    pool = tuple(term for fit in fits for term in fit.terms)
    columns = ConstraintSet(settings.constraints).clip(fold.data.columns, pool)
    pairs = [(fit.terms, fit.coefficients) for fit in fits]
    bounds = measure_bounds(fold.objective, settings, pairs) if fold.objective else [None]
    equations = [
        Equation(with_reach(columns, terms), terms, coefficients, bound=bound)
        for (terms, coefficients), bound in zip(pairs, bounds, strict=True)
    ]
    return [[fit for fit in equations if len(fit.terms) <= size][-1] for size in sizes]


def _linear(equations: list[Equation], table: Floats) -> Floats:
    return np.stack(
        [equation.linear(equation.prepare(table, warn=False)) for equation in equations], axis=1
    )


def _stop_reason(frontier: Table, max_terms: int) -> str:
    sizes, losses = frontier["n_terms"], frontier["mean_loss"]
    if sizes[-1] < max_terms:
        return f"nothing helps: the folds found no use for a size above {sizes[-1]}"
    was_helping = np.argmin(losses) >= len(sizes) - 2
    advice = "; raise max_terms to go on" if was_helping else ", but more terms had stopped helping"
    return f"max_terms reached: the limit is max_terms={max_terms}{advice}"


def _all_results(
    members: Table, best: int, students: list[Fit], frontier: Table, max_terms: int
) -> Table:
    """The settings that are within `max_terms`, and then a row for each size on the frontier."""
    is_allowed = [size <= max_terms for size in members["max_terms"]]
    distilled = frontier | {
        "max_degree": [max(1, *(term.degree for term in fit.terms)) for fit in students],
        "max_terms": frontier["n_terms"],
        "shrinkage": [members["shrinkage"][best]] * len(students),
        "search": ["distilled"] * len(students),
    }
    return {
        name: [*compress(column, is_allowed), *distilled[name]] for name, column in members.items()
    }


def _stability(equations: list[Equation]) -> Table:
    """The share of the folds' models that use each input, and each pair within one term."""
    counts: Counter[tuple[int, ...]] = Counter()
    for equation in equations:
        inputs = (sorted(term.variables) for term in equation.terms)
        counts.update({group for used in inputs for n in (1, 2) for group in combinations(used, n)})
    ranked = sorted(counts, key=lambda inputs: (len(inputs), -counts[inputs], inputs))
    names = [quoted(column.name) for column in equations[0].columns]
    return {
        "inputs": [" * ".join(names[j] for j in inputs) for inputs in ranked],
        "order": [len(inputs) for inputs in ranked],
        "frequency": [counts[inputs] / len(equations) for inputs in ranked],
    }
