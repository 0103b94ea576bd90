"""Tune by cross-validation, and return one equation with its alternatives of other sizes.

1. Each fold fits many degrees, shrinkages and sizes.
2. Their held-out predictions say how to average those settings, which makes a teacher.
3. The teacher is distilled into an equation of each size.
4. The size is the one at which a further term no longer earns its place.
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
from pymars._estimators.tuning.frontier import Frontier
from pymars._estimators.tuning.lessons import Lessons
from pymars._estimators.tuning.members import ForwardPass, Part, sizes_to
from pymars._estimators.tuning.student import distil, recentred
from pymars._glm.objective import Fit
from pymars._mars.assembly import Outcome, assemble, measure_bounds
from pymars._mars.progress import Progress
from pymars._mars.settings import Settings
from pymars._model.encoding import Encoding
from pymars._model.equation import Equation
from pymars._model.model import Model
from pymars._model.records import Table, Tuning
from pymars._model.selection import prune
from pymars._numeric.threads import Threads

_THREAD_WORTHY = 10_000  # cells of the table; on fewer, threads would only queue for the GIL
_EVERY_SIZE, _SIZE_RATIO = 30, 1.11  # the frontier has every size to 30, and then steps of 11%


def tune(
    sample: Sample,
    folds: Sequence[Fold],
    encoding: Encoding,
    settings: Settings,
    threads: Threads,
    one_se: bool,
) -> tuple[Model, OutOfFold]:
    started = time.perf_counter()
    threads = threads if sample.table.size >= _THREAD_WORTHY else threads.serial()
    with Progress(settings.verbose, 1, "fit", if_slow=not settings.is_partial) as progress:
        ensemble = Ensemble(sample, folds, encoding, settings, threads, progress)
        results, teachers, searched = ensemble.search(), ensemble.weigh(), time.perf_counter()
        whole, objective = ensemble.whole, ensemble.objective
        lessons = Lessons.of(teachers[whole], sample, objective)
        frontier = Frontier(ensemble, teachers, lessons)
        sizes = frontier_sizes(min(settings.max_terms, ensemble.growth), objective.n_fixed)
        fits = distil(teachers[whole], whole, lessons, sizes, frontier.noise, frontier.price)
        fits = threads.map(partial(recentred, whole), fits)
        progress.step("distilled")
        progress.finish()
    equations = _equations(whole, fits)
    table, best = frontier.table(equations), int(np.argmin(results["mean_loss"]))
    chosen = frontier.choose(table, one_se, first=int(objective.n_fixed > 1))
    reason = _stop_reason(table["n_terms"], chosen, settings.max_terms)
    steps = ensemble.steps(ForwardPass(results["max_degree"][best], results["search"][best]))
    outcome = Outcome(objective, fits[chosen], fits[0], steps, reason, fits)
    tuning = Tuning(
        {name: results[name][best] for name in ("max_degree", "max_terms", "shrinkage")},
        _all_results(results, best, fits, table, settings.max_terms),
        _stability([fold.equation(best) for fold in ensemble.folds]),
        table,
    )
    model = replace(assemble(whole.data, settings, outcome), tuning=tuning)
    timings = {"folds": searched - started, "refit": time.perf_counter() - searched}
    model = prune(model, None, len(model.terms))  # which describes the choice in `tuning`
    return model.with_timings(timings), frontier.out_of_fold(equations, chosen)


def frontier_sizes(largest: int, n_fixed: int) -> list[int]:
    sizes = sizes_to(largest, _EVERY_SIZE, _SIZE_RATIO)
    return sorted({1, n_fixed, *(size for size in sizes if size > n_fixed)})


def _equations(part: Part, fits: list[Fit]) -> list[Equation]:
    assert part.objective is not None
    pairs = [(fit.terms, fit.coefficients) for fit in fits]
    bounds = measure_bounds(part.objective, part.settings, pairs)
    return [
        Equation(part.data.columns, *pair, bound=bound)
        for pair, bound in zip(pairs, bounds, strict=True)
    ]


def _stop_reason(sizes: list[int], chosen: int, max_terms: int) -> str:
    if sizes[-1] < max_terms:
        return f"nothing helps: the folds found no use for a size above {sizes[-1]}"
    was_helping = chosen >= len(sizes) - 2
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
