"""Choose one size from the pruning path."""

import math
from dataclasses import replace

from pymars._core.criterion import Criterion, Penalty, Size, charge_per_knot
from pymars._model.effects import measure_effects, restrict
from pymars._model.model import Model
from pymars._model.records import PruningPath, Quality, Subset
from pymars._model.terms import size_of


def judge(criterion: Criterion, loss: float, dispersion: float, size: Size) -> Quality:
    """The quality of a fit under this criterion."""
    penalty = charge_per_knot(criterion.penalty, size)
    if callable(criterion.penalty):  # ask it only once
        criterion = replace(criterion, penalty=penalty)
    return Quality(loss, dispersion, criterion(loss, dispersion, size), penalty)


def best_size(scores: list[float]) -> int:
    """The number of terms whose score is least, given scores for 1, 2, ... terms; ties go small."""
    least = min(scores)
    return 1 + next(
        k for k, score in enumerate(scores) if math.isclose(score, least, rel_tol=1e-12)
    )


def prune(model: Model, penalty: Penalty | None, n_terms: int | None) -> Model:
    """The model with the size that another penalty prefers, or with a given size."""
    path = model.path
    assert path is not None
    if penalty is not None:
        path = _repriced(path, replace(model.criterion, penalty=penalty))
    if n_terms is None:
        n_terms = best_size([subset.selection.gcv for subset in path.subsets])
    subset = path.subsets[n_terms - 1]
    terms = tuple(path.pool[m] for m in subset.members)
    effects = measure_effects(
        terms,
        subset.coefficients,
        restrict(path.moments, subset.members),
        subset.quality,
        model.criterion,
        len(model.columns),
    )
    return replace(
        model,
        terms=terms,
        coefficients=subset.coefficients,
        quality=subset.quality,
        effects=effects,
        path=path,
    )


def _repriced(path: PruningPath, criterion: Criterion) -> PruningPath:
    def reprice(subset: Subset) -> Subset:
        size = size_of([path.pool[m] for m in subset.members])
        quality, selection = (
            judge(criterion, old.loss, old.dispersion, size)
            for old in (subset.quality, subset.selection)
        )
        return replace(subset, quality=quality, selection=selection)

    return replace(path, subsets=tuple(map(reprice, path.subsets)))
