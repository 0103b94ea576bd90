"""Choose one size from the pruning path."""

import math
from dataclasses import replace
from numbers import Integral

from pymars._core.criterion import Criterion, Penalty, Size, charge_per_knot
from pymars._model.model import Model
from pymars._model.reach import with_reach
from pymars._model.records import Quality, Subset
from pymars._model.terms import size_of


def priced(quality: Quality, criterion: Criterion, size: Size, penalty: Penalty) -> Quality:
    """The quality with its criterion worked out at this penalty."""
    charge = charge_per_knot(penalty, size)
    gcv = criterion(quality.loss, quality.dispersion, size, charge)
    return Quality(quality.loss, quality.dispersion, gcv, charge, quality.converged, quality.shape)


def best_size(scores: list[float], fewest: int = 1) -> int:
    """The number of terms whose score is least, given scores for 1, 2, ... terms; ties go small."""
    least = min(scores := scores[fewest - 1 :])
    return fewest + next(
        k for k, score in enumerate(scores) if math.isclose(score, least, rel_tol=1e-12)
    )


def prune(model: Model, penalty: Penalty | None, n_terms: int | None) -> Model:
    """The model with the size that another penalty prefers, or with a given size."""
    path, criterion = model.path, model.training.criterion
    assert path is not None
    pool, sizes, knot_freedom = path.pool, path.sizes, path.knot_freedom
    if n_terms is not None and not (isinstance(n_terms, Integral) and n_terms in sizes):
        run = sum(size == k for k, size in enumerate(sizes, 1))
        others = f", or one of {sizes[run:]}" if sizes[run:] else ""
        raise ValueError(f"n_terms must be from 1 to {run}{others}; got {n_terms!r}.")
    if n_terms is not None and n_terms < path.n_fixed:
        raise ValueError(f"n_terms must be at least {path.n_fixed}, to hold keep_terms.")

    def repriced(subset: Subset, penalty: Penalty) -> Subset:
        terms = [pool[m] for m in subset.members]
        quality = priced(subset.quality, criterion, size_of(terms), penalty)
        selection = priced(subset.selection, criterion, size_of(terms, knot_freedom), penalty)
        return replace(subset, quality=quality, selection=selection)

    if penalty is not None:
        path = replace(path, subsets=tuple(repriced(own, penalty) for own in path.subsets))
    if n_terms is None:
        n_terms = sizes[
            best_size([subset.selection.gcv for subset in path.subsets], path.n_fixed) - 1
        ]
    subset, n_terms = path.of_size(n_terms), int(n_terms)
    terms = tuple(pool[m] for m in subset.members)
    tuning, intervals = model.tuning, model.intervals
    if tuning is not None:
        degree = max(1, *(term.degree for term in terms))
        tuning = replace(
            tuning, chosen=tuning.chosen | {"max_degree": degree, "max_terms": n_terms}
        )
    return replace(
        model,
        tuning=tuning,
        intervals=intervals and replace(intervals, size=sizes.index(n_terms)),
        columns=with_reach(model.columns, terms),
        terms=terms,
        coefficients=subset.coefficients,
        quality=subset.quality,
        moments=path.moments_of(subset),
        path=path,
    )
